/* Lab 13: the 82599's rings. README.md has the task; `niclab grade 13 --lang c` grades this file. */
#include "ixgbe_rings.h"

#include <stdlib.h>

/* Transmit */

struct transmitter {
    volatile struct tx_descriptor *desc;
    uint32_t size;
    struct tail *tdt;
    struct niclab_pool *pool;
    uint32_t tail;                 /* the next slot to fill */
    uint32_t clean;                /* the oldest slot that the card has */
    const volatile uint32_t *head; /* for step 8; NULL otherwise */
    // solution:
    struct niclab_packet *packets[MAX_RING_SIZE]; /* by slot */
    // starter: /* Add what else you need to remember. */
    // end solution
};

/* The ring is empty, with head and tail at 0. */
struct transmitter *transmitter_new(struct memory ring, struct tail *tdt, struct niclab_pool *pool) {
    struct transmitter *tx = calloc(1, sizeof *tx);
    if (tx == NULL) {
        abort();
    }
    tx->desc = (struct tx_descriptor *)ring.start;
    tx->size = (uint32_t)(ring.size / sizeof *tx->desc);
    tx->tdt = tdt;
    tx->pool = pool;
    return tx;
}

// solution:
/* One slot stays unused: with the tail on the head, a full ring would look like an empty one. */
static size_t room(const struct transmitter *tx) { return (tx->clean + tx->size - tx->tail - 1) % tx->size; }

static void describe(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count) {
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += pieces[i]->length;
    }
    uint64_t command = TX_DEXT | TX_DTYP(3) | TX_IFCS | total << TX_PAYLEN_SHIFT;
    for (size_t i = 0; i < count; i++) {
        tx->desc[tx->tail].addr = pieces[i]->device_address;
        tx->desc[tx->tail].command = command | pieces[i]->length | (i + 1 == count ? TX_EOP : 0);
        tx->packets[tx->tail] = pieces[i];
        tx->tail = (tx->tail + 1) % tx->size;
    }
}

static void publish(struct transmitter *tx) {
    tx->desc[(tx->tail + tx->size - 1) % tx->size].command |= TX_RS;
    write_barrier();
    tail_write(tx->tdt, tx->tail);
}

/* The slot after the last one that the card has reported. One DD speaks for all before it too. */
static uint32_t reported(const struct transmitter *tx) {
    if (tx->head != NULL) {
        return *tx->head;
    }
    uint32_t end = tx->clean;
    for (uint32_t slot = tx->clean; slot != tx->tail; slot = (slot + 1) % tx->size) {
        if (tx->desc[slot].command & TX_DD) {
            end = (slot + 1) % tx->size;
        }
    }
    return end;
}

// end solution
/* Call reclaim_sent. Then queue the first packets, as many as fit, and return how many. */
size_t tx_batch(struct transmitter *tx, struct niclab_packet *const *packets, size_t count) {
    // solution: steps 1 and 2: describe each packet, and move the tail
    reclaim_sent(tx);
    size_t queued = 0;
    for (; queued < count && room(tx) > 0; queued++) {
        describe(tx, &packets[queued], 1);
    }
    if (queued > 0) {
        publish(tx);
    }
    return queued;
    // end solution
}

/* Free the packets that the card has reported as sent, and return how many packets it still has. */
size_t reclaim_sent(struct transmitter *tx) {
    // solution:
    uint32_t end = reported(tx);
    while (tx->clean != end) {
        niclab_packet_free(tx->packets[tx->clean]);
        tx->clean = (tx->clean + 1) % tx->size;
    }
    return tx->size - 1 - room(tx);
    // starter: return 0; /* Write this in step 3. Steps 1 and 2 pass without it. */
    // end solution
}

/* Call reclaim_sent. Then queue these packets as one frame. If there is no room, return false. */
bool tx_chain(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count) {
    // solution: step 6: one descriptor for each piece
    reclaim_sent(tx);
    if (count > room(tx)) {
        return false;
    }
    describe(tx, pieces, count);
    publish(tx);
    return true;
    // end solution
}

/* Called before the first frame, if the card reports into these 4 bytes and sets no DD. */
void use_head_write_back(struct transmitter *tx, struct memory head) { tx->head = (uint32_t *)head.start; }

/* Receive */

struct receiver {
    volatile struct rx_descriptor *desc;
    uint32_t size;
    struct tail *rdt;
    struct niclab_pool *pool;
    uint32_t tail;  /* the next slot to fill */
    uint32_t clean; /* the oldest slot that the card has */
    // solution:
    struct niclab_packet *packets[MAX_RING_SIZE]; /* write-back destroys the address, so only this knows it */
    // starter: /* Add what else you need to remember. */
    // end solution
};

/* The ring is empty, with head and tail at 0. */
struct receiver *receiver_new(struct memory ring, struct tail *rdt, struct niclab_pool *pool) {
    struct receiver *rx = calloc(1, sizeof *rx);
    if (rx == NULL) {
        abort();
    }
    rx->desc = (struct rx_descriptor *)ring.start;
    rx->size = (uint32_t)(ring.size / sizeof *rx->desc);
    rx->rdt = rdt;
    rx->pool = pool;
    return rx;
}

/* Give the card as many buffers as the ring takes and the pool has. */
void refill(struct receiver *rx) {
    // solution: step 4: describe empty buffers, and move the tail
    uint32_t before = rx->tail;
    while ((rx->tail + 1) % rx->size != rx->clean) {
        struct niclab_packet *packet = pool_take(rx->pool);
        if (packet == NULL) {
            break;
        }
        rx->desc[rx->tail].addr = packet->device_address;
        rx->desc[rx->tail].status = 0; /* or the DD of the last lap would pass for a new frame */
        rx->packets[rx->tail] = packet;
        rx->tail = (rx->tail + 1) % rx->size;
    }
    if (rx->tail != before) {
        write_barrier();
        tail_write(rx->rdt, rx->tail);
    }
    // end solution
}

// solution:
/* The next sound frame's pieces. One whose end has not come yet stays in the ring. */
static size_t next_frame(struct receiver *rx, struct niclab_packet **pieces) {
    size_t count = 0;
    /* A slot that is not lent may still hold the DD of the last lap. */
    for (uint32_t slot = rx->clean; slot != rx->tail; slot = (slot + 1) % rx->size) {
        uint64_t status = rx->desc[slot].status;
        if (!(status & RX_DD)) {
            break;
        }
        pieces[count] = rx->packets[slot];
        pieces[count++]->length = RX_PKT_LEN(status);
        if (status & RX_EOP) { /* only this descriptor says whether the frame is sound */
            read_barrier();
            rx->clean = (slot + 1) % rx->size;
            if (!(status & RX_RXE)) {
                return count;
            }
            while (count > 0) {
                niclab_packet_free(pieces[--count]);
            }
        }
    }
    return 0;
}

// end solution
/* Take up to `limit` frames that have arrived, refill, and return how many. Every frame fits one buffer. */
size_t rx_batch(struct receiver *rx, struct niclab_packet **packets, size_t limit) {
    // solution: step 4: take the descriptors that have DD, and refill
    size_t count = 0;
    while (count < limit && next_frame(rx, &packets[count]) > 0) {
        count++;
    }
    refill(rx);
    return count;
    // end solution
}

/* Take the pieces of the next frame, refill, and return how many: 0 if it has not arrived whole. */
size_t rx_chain(struct receiver *rx, struct niclab_packet **pieces) {
    // solution: step 7: gather descriptors up to EOP, and refill
    size_t count = next_frame(rx, pieces);
    refill(rx);
    return count;
    // end solution
}
