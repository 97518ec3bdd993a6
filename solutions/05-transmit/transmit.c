/* Lab 5: transmit. README.md has the task; `niclab grade 05-transmit --lang c` grades this file. */
#include "transmit.h"

#include <stdlib.h>
#include <string.h>

// solution:
/* What was lent to the card with one frame. The caller's array is gone by the time it comes back. */
struct frame {
    struct niclab_packet *pieces[MAX_PIECES];
    uint16_t descriptors[MAX_PIECES];
    size_t piece_count, descriptor_count;
};

// end solution
struct transmitter {
    struct virtqueue *queue;
    struct niclab_pool *pool;
    struct memory tables; /* for step 7: a table of MAX_PIECES descriptors for each one of the queue */
    uint16_t next_avail;
    uint16_t last_used;
    uint16_t free[MAX_QUEUE_SIZE]; /* the descriptors that the card does not have */
    size_t free_count;
    // solution:
    struct frame in_flight[MAX_QUEUE_SIZE]; /* by the first descriptor */
    // starter: /* Add what else you need to remember. */
    // end solution
};

struct transmitter *transmitter_new(struct virtqueue *queue, struct niclab_pool *pool, struct memory tables) {
    struct transmitter *tx = calloc(1, sizeof *tx);
    if (tx == NULL) {
        abort();
    }
    tx->queue = queue;
    tx->pool = pool;
    tx->tables = tables;
    /* The queue is empty, but it may have been used before: its indices may not be 0. */
    tx->next_avail = queue->avail->idx;
    tx->last_used = queue->used->idx;
    for (uint16_t number = 0; number < queue->size; number++) {
        tx->free[tx->free_count++] = number;
    }
    return tx;
}

// solution:
static void describe(const struct frame *frame, volatile struct descriptor *table, const uint16_t *numbers) {
    memset(frame->pieces[0]->data - HEADER_SIZE, 0, HEADER_SIZE);
    for (size_t i = 0; i < frame->piece_count; i++) {
        uint32_t header = i == 0 ? HEADER_SIZE : 0; /* one for the frame, not one for each piece */
        volatile struct descriptor *descriptor = &table[numbers[i]];
        descriptor->addr = frame->pieces[i]->device_address - header;
        descriptor->len = frame->pieces[i]->length + header;
        descriptor->flags = 0;
        if (i + 1 < frame->piece_count) {
            descriptor->flags = DESCRIPTOR_NEXT;
            descriptor->next = numbers[i + 1];
        }
    }
}

static void offer(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count, bool indirect) {
    static const uint16_t in_order[MAX_PIECES] = {0, 1, 2, 3, 4, 5, 6, 7};
    struct virtqueue *queue = tx->queue;
    uint16_t head = tx->free[tx->free_count - 1];
    struct frame *frame = &tx->in_flight[head];
    frame->piece_count = count;
    frame->descriptor_count = indirect ? 1 : count;
    for (size_t i = 0; i < count; i++) {
        frame->pieces[i] = pieces[i];
    }
    for (size_t i = 0; i < frame->descriptor_count; i++) {
        frame->descriptors[i] = tx->free[--tx->free_count];
    }
    if (indirect) { /* 2.7.5.3: the chain lies in a table of its own, and one descriptor points to that */
        size_t offset = sizeof(struct descriptor) * MAX_PIECES * head;
        describe(frame, (struct descriptor *)(tx->tables.start + offset), in_order);
        queue->desc[head].addr = tx->tables.device_address + offset;
        queue->desc[head].len = (uint32_t)(sizeof(struct descriptor) * count);
        queue->desc[head].flags = DESCRIPTOR_INDIRECT;
    } else {
        describe(frame, queue->desc, frame->descriptors);
    }
    queue->avail->ring[tx->next_avail % queue->size] = head;
    tx->next_avail++;
}

static void publish(struct transmitter *tx) {
    struct virtqueue *queue = tx->queue;
    uint16_t old = queue->avail->idx;
    write_barrier();
    queue->avail->idx = tx->next_avail;
    full_barrier();
    /* 2.7.10: is avail_event among the indices just filled? The casts undo C's promotion to int. */
    bool reached = (uint16_t)(*queue->avail_event - old) < (uint16_t)(tx->next_avail - old);
    if (queue->features & FEATURE_EVENT_IDX ? reached : !(queue->used->flags & USED_NO_NOTIFY)) {
        virtqueue_notify(queue);
    }
}

// end solution
/* Call reclaim_sent. Then queue the first packets, as many as fit, and return how many. */
size_t tx_batch(struct transmitter *tx, struct niclab_packet *const *packets, size_t count) {
    // solution: steps 1 and 2: describe each packet, publish, and ring the doorbell
    reclaim_sent(tx);
    size_t queued = 0;
    for (; queued < count && tx->free_count > 0; queued++) {
        offer(tx, &packets[queued], 1, false);
    }
    if (queued > 0) {
        publish(tx);
    }
    return queued;
    // end solution
}

/* Free the packets that the card has sent, and return how many frames it still has. */
size_t reclaim_sent(struct transmitter *tx) {
    // solution:
    uint16_t count = (uint16_t)(tx->queue->used->idx - tx->last_used);
    read_barrier();
    for (uint16_t done = 0; done < count; done++) {
        const struct frame *frame = &tx->in_flight[tx->queue->used->ring[tx->last_used % tx->queue->size].id];
        for (size_t i = 0; i < frame->descriptor_count; i++) {
            tx->free[tx->free_count++] = frame->descriptors[i];
        }
        for (size_t i = 0; i < frame->piece_count; i++) {
            niclab_packet_free(frame->pieces[i]);
        }
        tx->last_used++;
    }
    return (uint16_t)(tx->next_avail - tx->last_used);
    // starter: return 0; /* Write this in step 3. Steps 1 and 2 pass without it. */
    // end solution
}

/* Call reclaim_sent. Then queue these packets as one frame. If there is no room, return false. */
bool tx_chain(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count) {
    // solution: step 5: one descriptor for each piece, linked into a chain
    reclaim_sent(tx);
    bool indirect = tx->queue->features & FEATURE_INDIRECT_DESC;
    if (tx->free_count < (indirect ? 1 : count)) {
        return false;
    }
    offer(tx, pieces, count, indirect);
    publish(tx);
    return true;
    // end solution
}
