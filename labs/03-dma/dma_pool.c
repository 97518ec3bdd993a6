/* Lab 3: DMA memory. README.md has the task; `niclab grade 03-dma --lang c` grades this file. */
#include "dma_pool.h"

#include <stdlib.h>

/* The device address of a byte. False if its page is not present, or the kernel hides the address. */
bool translate(struct region *pagemap, uint64_t virtual_address, uint64_t *device_address) {
    todo("step 1: look the page up with region_read(), and add the offset within it");
}

struct buffers {
    size_t free_count;
    /* Add what else you need to remember. */
};

/* A pool of buffers of BUFFER_SIZE bytes, cut from the `size` bytes at the virtual address `start`. */
struct buffers *buffers_new(struct region *pagemap, uint64_t start, uint64_t size) {
    todo("step 3: cut the memory into buffers, and translate each one now");
}

/* How many buffers are free. */
size_t available(struct buffers *pool) { return pool->free_count; }

/* A free buffer, which now has one holder. False if there is none. */
bool take(struct buffers *pool, struct buffer *buffer) {
    todo("step 3: hand out a free buffer");
}

/* One holder gives a buffer back. If it is not in use, change nothing and return false. */
bool put(struct buffers *pool, uint64_t virtual_address) {
    todo("step 3: make the buffer free again");
}

/* Add one holder to a buffer. If it is not in use, change nothing and return false. */
bool share(struct buffers *pool, uint64_t virtual_address) {
    todo("step 6: count the buffer's holders");
}

/* Cover a range with the fewest segments of at most `longest` bytes. 0 if a page has no device address. */
size_t scatter(struct region *pagemap, uint64_t start, uint64_t length, uint64_t longest,
               struct segment *segments) {
    todo("step 7: go page by page, and join what is adjacent for the device");
}
