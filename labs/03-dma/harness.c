/* Turns the grader's calls into calls of dma_pool.c. There is nothing to change here. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "dma_pool.h"
#include "judge.h"

#define PAIR "[%" PRIu64 ", %" PRIu64 "]"

static void call_scatter(struct region *pagemap, uint64_t start) {
    static struct segment segments[MAX_SEGMENTS];
    char text[MAX_SEGMENTS * 48] = ""; /* a pair of numbers takes at most 46 characters */
    uint64_t length = judge_word();
    size_t count = scatter(pagemap, start, length, judge_word(), segments);
    for (size_t i = 0; i < count && i < MAX_SEGMENTS; i++) {
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s" PAIR, i ? ", " : "", segments[i].device_address,
                 segments[i].length);
    }
    judge_result("[%s]", text);
}

static void call_with_pagemap(const char *name) {
    struct region *pagemap = judge_supplied();
    uint64_t start = judge_word();
    uint64_t device_address = 0;
    if (strcmp(name, "Buffers") == 0) {
        judge_keep(buffers_new(pagemap, start, judge_word()));
    } else if (strcmp(name, "scatter") == 0) {
        call_scatter(pagemap, start);
    } else if (translate(pagemap, start, &device_address)) {
        judge_result("%" PRIu64, device_address);
    }
}

void harness_call(const char *name, void *self) {
    if (strcmp(name, "available") == 0) {
        judge_result("%zu", available(self));
    } else if (strcmp(name, "take") == 0) {
        struct buffer buffer = {0};
        if (take(self, &buffer)) {
            judge_result(PAIR, buffer.virtual_address, buffer.device_address);
        }
    } else if (strcmp(name, "put") == 0) {
        judge_result("%d", put(self, judge_word()));
    } else if (strcmp(name, "share") == 0) {
        judge_result("%d", share(self, judge_word()));
    } else {
        call_with_pagemap(name);
    }
}
