/* What forward.c defines. README.md describes each function as a method of the Python class. */
#include "labkit.h"

enum { MAX_BATCH = 64, MAX_BACKLOG = 256 };

struct settings {
    size_t batch;    /* 1 to MAX_BATCH */
    size_t patience; /* for step 5 */
    size_t backlog;  /* for step 6: at most MAX_BACKLOG */
};

struct forwarder;
struct forwarder *forwarder_new(struct niclab_nic *left, struct niclab_nic *right, struct niclab_pool *pool,
                                struct settings settings);
size_t dropped(const struct forwarder *forwarder);
size_t forward(struct forwarder *forwarder, size_t budget);
