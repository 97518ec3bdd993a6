/* Turns the grader's calls into calls of receive.c. There is nothing to change here. */
#include <stdlib.h>
#include <string.h>

#include "judge.h"
#include "receive.h"

void harness_call(const char *name, void *self) {
    if (strcmp(name, "Receiver") == 0) {
        struct virtqueue *queue = judge_queue();
        struct niclab_pool *pool = judge_pool();
        size_t threshold = judge_word();
        judge_keep(receiver_new(queue, pool, threshold, (uint32_t)judge_word()));
    } else if (strcmp(name, "rx_position") == 0) {
        judge_result("%u", rx_position(self));
    } else if (strcmp(name, "refill") == 0) {
        judge_result("%zu", refill(self));
    } else {
        size_t limit = judge_word();
        struct niclab_packet **packets =
            (struct niclab_packet **)judge_allocate(limit * sizeof(struct niclab_packet *));
        judge_result_packets(packets, rx_batch(self, packets, limit), limit);
        free((void *)packets);
    }
}
