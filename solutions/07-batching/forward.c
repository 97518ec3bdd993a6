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
    // solution:
    uint64_t due[MAX_HELD]; /* for each of them, the round in which it has waited long enough */
    // starter: /* Add what else you need to remember. */
    // end solution
};

struct forwarder {
    struct lane lanes[2];
    struct niclab_pool *pool;
    struct settings settings;
    size_t drops;
    // solution:
    uint64_t round;
    // end solution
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

// solution:
static size_t smaller(size_t one, size_t other) { return one < other ? one : other; }

static void forget_oldest(struct lane *lane, size_t count) {
    lane->count -= count;
    for (size_t i = 0; i < lane->count; i++) {
        lane->held[i] = lane->held[i + count];
        lane->due[i] = lane->due[i + count];
    }
}

static void take_in(const struct forwarder *forwarder, struct lane *lane) {
    const struct settings *settings = &forwarder->settings;
    /* Without a backlog we take in only what we can keep. Then the source's ring fills, and that
     * holds back whoever sends to us. */
    size_t limit = settings->backlog ? settings->batch : settings->batch - lane->count;
    int arrived = niclab_rx_batch(lane->source, &lane->held[lane->count], (int)limit);
    for (; arrived > 0; arrived--) {
        lane->due[lane->count++] = forwarder->round + settings->patience;
    }
}

static size_t send_out(const struct forwarder *forwarder, struct lane *lane, size_t budget) {
    size_t ready = smaller(lane->count, forwarder->settings.batch);
    bool worth_a_doorbell = ready == forwarder->settings.batch || lane->due[0] <= forwarder->round;
    size_t offered = worth_a_doorbell ? smaller(ready, budget) : 0;
    /* Even with nothing to send: this call also brings the buffers of sent frames back to the pool. */
    size_t taken = (size_t)niclab_tx_batch(lane->destination, lane->held, (int)offered);
    forget_oldest(lane, taken);
    return taken;
}

/* The oldest go: they are the least use by now, and their sender learns of the jam soonest. */
static void trim(struct forwarder *forwarder, struct lane *lane) {
    size_t backlog = forwarder->settings.backlog;
    size_t excess = backlog ? lane->count - smaller(lane->count, backlog) : 0;
    for (size_t i = 0; i < excess; i++) {
        niclab_packet_free(lane->held[i]);
    }
    forget_oldest(lane, excess);
    forwarder->drops += excess;
}

// end solution
/* Do one round in both directions, without waiting. Return how many packets the ports took. */
size_t forward(struct forwarder *forwarder, size_t budget) {
    // solution: step 1: for each lane, send on what its source has received
    size_t sent = 0;
    for (size_t turn = 0; turn < 2; turn++) {
        /* Whoever had the first call on the budget has the last one next time. */
        struct lane *lane = &forwarder->lanes[(forwarder->round + turn) % 2];
        take_in(forwarder, lane);
        sent += send_out(forwarder, lane, budget - sent);
        trim(forwarder, lane);
    }
    forwarder->round++;
    return sent;
    // end solution
}
