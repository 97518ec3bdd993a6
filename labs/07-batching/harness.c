/* Turns the grader's calls into calls of forward.c. There is nothing to change here. */
#include <string.h>

#include "forward.h"
#include "judge.h"

void harness_call(const char *name, void *self) {
    if (strcmp(name, "Forwarder") == 0) {
        struct niclab_nic *left = judge_supplied();
        struct niclab_nic *right = judge_supplied();
        struct niclab_pool *pool = judge_pool();
        struct settings settings;
        settings.batch = judge_word();
        settings.patience = judge_word();
        settings.backlog = judge_word();
        judge_keep(forwarder_new(left, right, pool, settings));
    } else if (strcmp(name, "dropped") == 0) {
        judge_result("%zu", dropped(self));
    } else {
        judge_result("%zu", forward(self, judge_word()));
    }
}
