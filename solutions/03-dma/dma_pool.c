/* Lab 3: DMA memory. README.md has the task; `niclab grade 03-dma --lang c` grades this file. */
#include "dma_pool.h"

#include <stdlib.h>

/* The device address of a byte. False if its page is not present, or the kernel hides the address. */
bool translate(struct region *pagemap, uint64_t virtual_address, uint64_t *device_address) {
    // solution: step 1: look the page up with region_read(), and add the offset within it
    uint64_t entry = region_read(pagemap, virtual_address / PAGE_SIZE * 8, 8);
    uint64_t frame = entry & ((UINT64_C(1) << 55) - 1);
    /* Unless the page is present, those bits say where it is in swap. Without the privilege they are 0. */
    if (!(entry >> 63) || frame == 0) {
        return false;
    }
    *device_address = frame * PAGE_SIZE + virtual_address % PAGE_SIZE;
    return true;
    // end solution
}

// solution:
struct slot {
    struct buffer buffer;
    unsigned holders;
    struct slot *next_free;
};

// end solution
struct buffers {
    size_t free_count;
    // solution:
    struct slot *free; /* a stack: the last one freed may still be in the cache */
    uint64_t first;    /* the virtual address of slots[0] */
    size_t slot_count;
    struct slot slots[]; /* one for each place, so that an address leads to its slot without a search */
    // starter: /* Add what else you need to remember. */
    // end solution
};

// solution:
static void push(struct buffers *pool, struct slot *slot) {
    slot->next_free = pool->free;
    pool->free = slot;
    pool->free_count++;
}

/* NULL unless a buffer that is out starts at this address. One below the pool wraps to far above it. */
static struct slot *find_held(struct buffers *pool, uint64_t virtual_address) {
    uint64_t number = (virtual_address - pool->first) / BUFFER_SIZE;
    if (virtual_address % BUFFER_SIZE != 0 || number >= pool->slot_count) {
        return NULL;
    }
    return pool->slots[number].holders > 0 ? &pool->slots[number] : NULL;
}

// end solution
/* A pool of buffers of BUFFER_SIZE bytes, cut from the `size` bytes at the virtual address `start`. */
struct buffers *buffers_new(struct region *pagemap, uint64_t start, uint64_t size) {
    // solution: step 3: cut the memory into buffers, and translate each one now
    struct buffers *pool = calloc(1, sizeof *pool + size / BUFFER_SIZE * sizeof(struct slot));
    if (pool == NULL) {
        abort();
    }
    pool->first = start + -start % BUFFER_SIZE; /* an aligned buffer never straddles two pages */
    for (uint64_t address = pool->first; address + BUFFER_SIZE <= start + size; address += BUFFER_SIZE) {
        struct slot *slot = &pool->slots[pool->slot_count++];
        slot->buffer.virtual_address = address;
        if (translate(pagemap, address, &slot->buffer.device_address)) {
            push(pool, slot);
        }
    }
    return pool;
    // end solution
}

/* How many buffers are free. */
size_t available(struct buffers *pool) { return pool->free_count; }

/* A free buffer, which now has one holder. False if there is none. */
bool take(struct buffers *pool, struct buffer *buffer) {
    // solution: step 3: hand out a free buffer
    struct slot *slot = pool->free;
    if (slot == NULL) {
        return false;
    }
    pool->free = slot->next_free;
    pool->free_count--;
    slot->holders = 1;
    *buffer = slot->buffer;
    return true;
    // end solution
}

/* One holder gives a buffer back. If it is not in use, change nothing and return false. */
bool put(struct buffers *pool, uint64_t virtual_address) {
    // solution: step 3: make the buffer free again
    struct slot *slot = find_held(pool, virtual_address);
    if (slot != NULL && --slot->holders == 0) {
        push(pool, slot);
    }
    return slot != NULL;
    // end solution
}

/* Add one holder to a buffer. If it is not in use, change nothing and return false. */
bool share(struct buffers *pool, uint64_t virtual_address) {
    // solution: step 6: count the buffer's holders
    struct slot *slot = find_held(pool, virtual_address);
    if (slot != NULL) {
        slot->holders++;
    }
    return slot != NULL;
    // end solution
}

// solution:
static uint64_t min(uint64_t one, uint64_t other) { return one < other ? one : other; }

// end solution
/* Cover a range with the fewest segments of at most `longest` bytes. 0 if a page has no device address. */
size_t scatter(struct region *pagemap, uint64_t start, uint64_t length, uint64_t longest,
               struct segment *segments) {
    // solution: step 7: go page by page, and join what is adjacent for the device
    size_t count = 0;
    struct segment *last = NULL;
    while (length > 0) {
        uint64_t address = 0;
        if (!translate(pagemap, start, &address)) {
            return 0;
        }
        if (last == NULL || last->device_address + last->length != address || last->length == longest) {
            last = &segments[count++];
            *last = (struct segment){.device_address = address};
        }
        uint64_t step = min(min(length, PAGE_SIZE - start % PAGE_SIZE), longest - last->length);
        last->length += step;
        start += step;
        length -= step;
    }
    return count;
    // end solution
}
