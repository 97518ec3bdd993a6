/* Turns the grader's calls into calls of transmit.c. There is nothing to change here. */
#include <stdlib.h>
#include <string.h>

#include "judge.h"
#include "transmit.h"

void harness_call(const char *name, void *self) {
    if (strcmp(name, "Transmitter") == 0) {
        struct virtqueue *queue = judge_queue();
        struct niclab_pool *pool = judge_pool();
        judge_keep(transmitter_new(queue, pool, judge_memory()));
    } else if (strcmp(name, "reclaim_sent") == 0) {
        judge_result("%zu", reclaim_sent(self));
    } else {
        size_t count = 0;
        struct niclab_packet **packets = judge_packets(&count);
        bool batch = strcmp(name, "tx_batch") == 0;
        judge_result("%zu", batch ? tx_batch(self, packets, count) : tx_chain(self, packets, count));
        free((void *)packets);
    }
}
