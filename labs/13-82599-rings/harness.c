/* Turns the grader's calls into calls of ixgbe_rings.c. There is nothing to change here. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ixgbe_rings.h"
#include "judge.h"

void tail_write(struct tail *tail, uint32_t slot) { judge_ask(tail, "write", "%" PRIu32, slot); }

static void make(bool transmitter) {
    struct memory ring = judge_memory();
    struct tail *tail = judge_supplied();
    struct niclab_pool *pool = judge_pool();
    judge_keep(transmitter ? (void *)transmitter_new(ring, tail, pool) : receiver_new(ring, tail, pool));
}

static void transmit(struct transmitter *tx, bool batch) {
    size_t count = 0;
    struct niclab_packet **packets = judge_packets(&count);
    judge_result("%zu", batch ? tx_batch(tx, packets, count) : tx_chain(tx, packets, count));
    free((void *)packets);
}

static void receive(struct receiver *rx, bool batch) {
    size_t limit = batch ? judge_word() : MAX_PIECES;
    struct niclab_packet **packets =
        (struct niclab_packet **)judge_allocate(limit * sizeof(struct niclab_packet *));
    judge_result_packets(packets, batch ? rx_batch(rx, packets, limit) : rx_chain(rx, packets), limit);
    free((void *)packets);
}

void harness_call(const char *name, void *self) {
    if (strcmp(name, "Transmitter") == 0 || strcmp(name, "Receiver") == 0) {
        make(name[0] == 'T');
    } else if (strcmp(name, "reclaim_sent") == 0) {
        judge_result("%zu", reclaim_sent(self));
    } else if (strcmp(name, "use_head_write_back") == 0) {
        use_head_write_back(self, judge_memory());
    } else if (strcmp(name, "refill") == 0) {
        refill(self);
    } else if (name[0] == 't') {
        transmit(self, strcmp(name, "tx_batch") == 0);
    } else {
        receive(self, strcmp(name, "rx_batch") == 0);
    }
}
