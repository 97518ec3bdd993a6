/* Lab 7: batching. README.md has the task; `niclab grade 07-batching --lang c` grades this file. */
#include "forward.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_HELD = MAX_BACKLOG + MAX_BATCH };

/* One direction of the forwarder. */
struct lane {
    struct niclab_nic *source, *destination;
    struct niclab_packet *held[MAX_HELD]; /* received, and not yet taken by the destination; oldest first */
    size_t count;
    /* Add what else you need to remember. */
};

struct forwarder {
    struct lane lanes[2];
    struct niclab_pool *pool;
    struct settings settings;
    size_t drops;
};

struct forwarder *forwarder_new(struct niclab_nic *left, struct niclab_nic *right, struct niclab_pool *pool,
                                struct settings settings) {
    struct forwarder *forwarder = calloc(1, sizeof *forwarder);
    if (forwarder == NULL) {
        abort();
    }
    forwarder->lanes[0].source = forwarder->lanes[1].destination = left;
    forwarder->lanes[1].source = forwarder->lanes[0].destination = right;
    forwarder->pool = pool;
    forwarder->settings = settings;
    return forwarder;
}

/* How many packets it has dropped so far. */
size_t dropped(const struct forwarder *forwarder) { return forwarder->drops; }

/* Do one round in both directions, without waiting. Return how many packets the ports took. */
size_t forward(struct forwarder *forwarder, size_t budget) {
    todo("step 1: for each lane, send on what its source has received");
}
