/* What dma_pool.c defines. README.md describes each function as it is in Python. */
#include "labkit.h"

enum { PAGE_SIZE = 4096, MAX_SEGMENTS = 64 };

/* A buffer in this lab is half a page. The later labs have larger ones. */
#undef BUFFER_SIZE
#define BUFFER_SIZE 2048

struct buffer {
    uint64_t virtual_address;
    uint64_t device_address;
};

struct segment {
    uint64_t device_address;
    uint64_t length;
};

/* Where Python returns None, these two return false. */
bool translate(struct region *pagemap, uint64_t virtual_address, uint64_t *device_address);
struct buffers;
bool take(struct buffers *pool, struct buffer *buffer);

struct buffers *buffers_new(struct region *pagemap, uint64_t start, uint64_t size);
size_t available(struct buffers *pool);
bool put(struct buffers *pool, uint64_t virtual_address);
bool share(struct buffers *pool, uint64_t virtual_address);

/* Returns how many segments it filled in. There is room for MAX_SEGMENTS, which is always enough. */
size_t scatter(struct region *pagemap, uint64_t start, uint64_t length, uint64_t longest,
               struct segment *segments);
