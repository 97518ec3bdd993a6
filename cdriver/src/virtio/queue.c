#include "queue.h"

#include <stdlib.h>

#include "../device.h"

static void place(struct virtqueue *queue, const char *name, const char *shape, const volatile void *memory,
                  size_t count, size_t member_size) {
    PLACE(queue->doorbell.region->device, queue->name, name, shape, NULL, 0, memory, count, member_size);
}

int virtqueue_init(struct virtqueue *queue, unsigned index, unsigned size, unsigned usable,
                   struct memory *memory, struct reg doorbell) {
    static const char *const names[] = {"rx", "tx", "control"};
    struct ring_layout offsets = ring_layout_contiguous(size, 0);
    *queue = (struct virtqueue){
        .name = names[index],
        .index = index,
        .size = size,
        .memory = memory,
        .doorbell = doorbell,
        .desc = (void *)(memory->start + offsets.desc),
        .avail = (void *)(memory->start + offsets.avail),
        .used = (void *)(memory->start + offsets.used),
        .free_count = usable,
        .in_flight = allocate(size, sizeof *queue->in_flight),
    };
    if (!queue->in_flight)
        return NICLAB_OUT_OF_MEMORY_ERROR;
    for (unsigned id = 0; id < usable; id++)
        queue->in_flight[id].next = (uint16_t)(id + 1);

    place(queue, ".desc", "virtio.desc", queue->desc, size, sizeof(struct descriptor));
    place(queue, ".avail", "virtio.avail", queue->avail, 1, sizeof(struct avail));
    place(queue, ".avail.ring", "virtio.avail_element", queue->avail->ring, size, sizeof(uint16_t));
    place(queue, ".used", "virtio.used", queue->used, 1, sizeof(struct used));
    place(queue, ".used.ring", "virtio.used_element", queue->used->ring, size, sizeof(struct used_element));
    return 0;
}

void virtqueue_destroy(struct virtqueue *queue) {
    free(queue->in_flight);
}

#define BROKEN(what) "on the %s queue the device " what ": close the port and open it again"

int virtqueue_overran(const struct virtqueue *queue, unsigned count) {
    return fail(NICLAB_DEVICE_ERROR, BROKEN("returned %u buffers when it had %u"), queue->name, count,
                virtqueue_in_flight(queue));
}

void virtqueue_bad_used_id(const char *name, uint32_t head) {
    set_error(NICLAB_DEVICE_ERROR, BROKEN("returned descriptor %u, which it was not given"), name, head);
}
