/* What transmit.c defines. README.md describes each function as a method of the Python class. */
#include "labkit.h"

enum { MAX_PIECES = 8 };

struct transmitter;
struct transmitter *transmitter_new(struct virtqueue *queue, struct niclab_pool *pool, struct memory tables);
size_t tx_batch(struct transmitter *tx, struct niclab_packet *const *packets, size_t count);
size_t reclaim_sent(struct transmitter *tx);
bool tx_chain(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count);
