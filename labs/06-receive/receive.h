/* What receive.c defines. README.md describes each function as a method of the Python class. */
#include "labkit.h"

enum { FULL_SPAN = HEADER_SIZE + NICLAB_MAX_FRAME }; /* the header and the longest frame */

struct receiver;
struct receiver *receiver_new(struct virtqueue *queue, struct niclab_pool *pool, size_t threshold,
                              uint32_t span);
uint16_t rx_position(const struct receiver *rx);
size_t refill(struct receiver *rx);
size_t rx_batch(struct receiver *rx, struct niclab_packet **packets, size_t limit);
