/* Lab 6: receive. README.md has the task; `niclab grade 06-receive --lang c` grades this file. */
#include "receive.h"

#include <stdlib.h>
#include <string.h>

struct receiver {
    struct virtqueue *queue;
    struct niclab_pool *pool;
    size_t threshold; /* for step 5 */
    uint32_t span;    /* the bytes that one descriptor covers: FULL_SPAN until step 6 */
    uint16_t next_avail;
    uint16_t last_used;
    uint16_t free[MAX_QUEUE_SIZE]; /* the descriptors that the card does not have */
    size_t free_count;
    /* Add what else you need to remember. */
};

/* The card has no buffers until the first refill(). */
struct receiver *receiver_new(struct virtqueue *queue, struct niclab_pool *pool, size_t threshold,
                              uint32_t span) {
    struct receiver *rx = calloc(1, sizeof *rx);
    if (rx == NULL) {
        abort();
    }
    rx->queue = queue;
    rx->pool = pool;
    rx->threshold = threshold;
    rx->span = span;
    /* The queue is empty, but it may have been used before: its indices may not be 0. */
    rx->next_avail = queue->avail->idx;
    rx->last_used = queue->used->idx;
    for (uint16_t number = 0; number < queue->size; number++) {
        rx->free[rx->free_count++] = number;
    }
    return rx;
}

/* The index of the next used element to be read. */
uint16_t rx_position(const struct receiver *rx) { return rx->last_used; }

/* Give the card empty buffers, and return how many. */
size_t refill(struct receiver *rx) {
    todo("step 1: give each free descriptor a buffer, publish, and notify the card");
}

/* Put up to `limit` packets that have arrived into `packets`, refill, and return how many. Never wait. */
size_t rx_batch(struct receiver *rx, struct niclab_packet **packets, size_t limit) {
    todo("step 2: take the used buffers, set their lengths, and refill");
}
