/* The card's accesses to memory. Every address comes from a driver, so each is looked up before it is used.
 */
#include <inttypes.h>

#include "state.h"

bool card_map(struct card *card, uint64_t address, uint64_t size, void *bytes) {
    if (card->window_count == MOST_WINDOWS || !size || address + size < address ||
        (address | size | (uintptr_t)bytes) % DESCRIPTOR_SIZE)
        return false;
    card->windows[card->window_count++] = (struct window){address, size, bytes};
    return true;
}

static void forget_windows(struct card *card, struct queue *queue, uint64_t address, uint64_t size) {
    queue->ring_window = queue->buffer_window = (struct window){0};
    if (queue->base - address < size && bus_master(card) && !(REG(CTRL) & CTRL_MASTER_DISABLE))
        ERROR("early-free",
              "the ring of %s queue %u was unmapped while the queue was on: switch the queue "
              "off or reset the card first (4.6.7.1)",
              direction(queue), queue->number);
}

void card_unmap(struct card *card, uint64_t address, uint64_t size, void (*release)(void *, size_t)) {
    for (unsigned i = 0; i < card->live_count; i++)
        forget_windows(card, card->live[i], address, size);
    for (size_t i = card->window_count; i-- > 0;) {
        struct window *window = &card->windows[i];
        if (window->address - address < size) {
            if (release)
                release(window->bytes, window->size);
            *window = card->windows[--card->window_count];
        }
    }
}

size_t card_dma_faults(const struct card *card, const struct dma_fault **faults) {
    *faults = card->faults;
    return card->fault_count;
}

bool dma_allowed(struct card *card, const struct queue *queue) {
    if (!bus_master(card))
        ERROR("bus-master",
              "%s queue %u has work, but bus mastering is off, so the card cannot reach "
              "memory: set bit 2 of the PCI command register",
              direction(queue), queue->number);
    return bus_master(card) && !(REG(CTRL) & CTRL_MASTER_DISABLE);
}

static bool search(struct card *card, struct queue *queue, struct window *found, uint64_t address,
                   bool write) {
    for (size_t i = 0; i < card->window_count; i++) {
        if (address - card->windows[i].address < card->windows[i].size) {
            *found = card->windows[i];
            return true;
        }
    }
    bool ring = found == &queue->ring_window;
    ERROR(ring ? "ring-address" : "buffer-address",
          "%s queue %u has stopped: %s lies at %#" PRIx64 ", outside the memory that the card may reach. It "
          "needs a device address, all 64 bits of it, and not a virtual one",
          direction(queue), queue->number, ring ? "its ring" : "a buffer", address);
    if (card->fault_count < MOST_FAULTS)
        card->faults[card->fault_count++] = (struct dma_fault){address, write};
    queue->hung = true;
    return false;
}

uint64_t *dma_descriptor(struct card *card, struct queue *queue, uint32_t index) {
    struct window *window = &queue->ring_window;
    uint64_t address = queue->base + (uint64_t)index * DESCRIPTOR_SIZE;
    if (address - window->address >= window->size && !search(card, queue, window, address, false))
        return NULL;
    return (uint64_t *)(void *)(window->bytes + (address - window->address));
}

bool dma_copy(struct card *card, struct queue *queue, uint64_t address, void *bytes, uint32_t length,
              bool write) {
    struct window *window = &queue->buffer_window;
    for (uint8_t *own = bytes; length;) {
        if (address - window->address >= window->size && !search(card, queue, window, address, write))
            return false;
        uint64_t offset = address - window->address;
        uint32_t piece = window->size - offset < length ? (uint32_t)(window->size - offset) : length;
        if (write)
            memcpy(window->bytes + offset, own, piece);
        else
            memcpy(own, window->bytes + offset, piece);
        own += piece;
        address += piece;
        length -= piece;
    }
    return true;
}
