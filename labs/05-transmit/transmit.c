/* Lab 5: transmit. README.md has the task; `niclab grade 05-transmit --lang c` grades this file. */
#include "transmit.h"

#include <stdlib.h>
#include <string.h>

struct transmitter {
    struct virtqueue *queue;
    struct niclab_pool *pool;
    struct memory tables; /* for step 7: a table of MAX_PIECES descriptors for each one of the queue */
    uint16_t next_avail;
    uint16_t last_used;
    uint16_t free[MAX_QUEUE_SIZE]; /* the descriptors that the card does not have */
    size_t free_count;
    /* Add what else you need to remember. */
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

/* Call reclaim_sent. Then queue the first packets, as many as fit, and return how many. */
size_t tx_batch(struct transmitter *tx, struct niclab_packet *const *packets, size_t count) {
    todo("steps 1 and 2: describe each packet, publish, and ring the doorbell");
}

/* Free the packets that the card has sent, and return how many frames it still has. */
size_t reclaim_sent(struct transmitter *tx) {
    return 0; /* Write this in step 3. Steps 1 and 2 pass without it. */
}

/* Call reclaim_sent. Then queue these packets as one frame. If there is no room, return false. */
bool tx_chain(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count) {
    todo("step 5: one descriptor for each piece, linked into a chain");
}
