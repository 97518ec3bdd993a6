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
    /* Add what else you need to remember. */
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

/* Call reclaim_sent. Then queue the first packets, as many as fit, and return how many. */
size_t tx_batch(struct transmitter *tx, struct niclab_packet *const *packets, size_t count) {
    todo("steps 1 and 2: describe each packet, and move the tail");
}

/* Free the packets that the card has reported as sent, and return how many packets it still has. */
size_t reclaim_sent(struct transmitter *tx) {
    return 0; /* Write this in step 3. Steps 1 and 2 pass without it. */
}

/* Call reclaim_sent. Then queue these packets as one frame. If there is no room, return false. */
bool tx_chain(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count) {
    todo("step 6: one descriptor for each piece");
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
    /* Add what else you need to remember. */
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
    todo("step 4: describe empty buffers, and move the tail");
}

/* Take up to `limit` frames that have arrived, refill, and return how many. Every frame fits one buffer. */
size_t rx_batch(struct receiver *rx, struct niclab_packet **packets, size_t limit) {
    todo("step 4: take the descriptors that have DD, and refill");
}

/* Take the pieces of the next frame, refill, and return how many: 0 if it has not arrived whole. */
size_t rx_chain(struct receiver *rx, struct niclab_packet **pieces) {
    todo("step 7: gather descriptors up to EOP, and refill");
}
