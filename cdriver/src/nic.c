/* Opening and closing a port, and the way from the public calls to its driver. */
#include "nic.h"

#include <stdlib.h>
#include <string.h>

#include "cards.h"
#include "deadline.h"
#include "platform.h"

#define CLOSE_TIMEOUT 0.5 /* how long closing waits for frames that are queued but not yet sent */

void *nic_new(struct device *device, const struct nic_ops *ops, size_t size, enum niclab_mode mode) {
    return nic_new_queues(device, ops, size, mode, 1);
}

void *nic_new_queues(struct device *device, const struct nic_ops *ops, size_t size, enum niclab_mode mode,
                     unsigned count) {
    const struct platform *platform = device->lab->platform;
    int interrupt_fds[MAX_QUEUE_PAIRS];
    if (mode != NICLAB_POLL && !platform->interrupts) {
        set_error(NICLAB_SETUP_ERROR,
                  "the %s platform has no interrupts: poll, or use the vfio or embedded platform",
                  platform->name);
        return NULL;
    }
    if (mode != NICLAB_POLL && platform->interrupts(device, interrupt_fds, count) < 0)
        return NULL;
    char *queues = allocate(count, size);
    for (unsigned n = count; queues && n-- > 0;) {
        struct niclab_nic *queue = (void *)(queues + n * size);
        *queue = (struct niclab_nic){ops,
                                     device,
                                     device->port.name,
                                     &device->lab->pool,
                                     .mode = mode,
                                     .interrupt_fd = mode == NICLAB_POLL ? -1 : interrupt_fds[n],
                                     .promiscuous = true,
                                     .next_queue = device->nic};
        device->nic = queue;
    }
    return device->nic;
}

static int close_device(struct device *device) {
    struct niclab_nic *nic = device->nic;
    int result = platform_close(device);
    if (nic)
        nic->ops->take_everything_back(nic, result == 0);
    free(nic);
    return result;
}

struct niclab_nic *niclab_open(struct niclab_lab *lab, const char *name,
                               const struct niclab_options *options) {
    struct niclab_options wanted = options ? *options : (struct niclab_options){0};
    const char *legacy = getenv("NICLAB_LEGACY");
    wanted.legacy |= legacy && strcmp(legacy, "1") == 0;
    struct device *device = platform_open(lab, name);
    if (!device)
        return NULL;
    const struct card *card = card_of(device);
    if (card && wanted.queues > 1 && !card->several_queues)
        unsupported(name, NICLAB_RSS);
    else if (card && card->open(device, &wanted) == 0 && device_check_alive(device) == 0)
        return device->nic;
    /* If an access failed, all that went wrong afterwards was only the consequence. */
    struct error cause = device->fault.kind ? device->fault : last_error;
    close_device(device);
    last_error = cause;
    return NULL;
}

int niclab_close(struct niclab_nic *nic) {
    if (!nic)
        return 0;
    /* A card that is stuck or dead must still be closed. */
    for (struct niclab_nic *queue = nic->device->nic; queue && niclab_flush(queue, CLOSE_TIMEOUT) == 0;)
        queue = queue->next_queue;
    return close_device(nic->device);
}

struct niclab_nic *niclab_queue(const struct niclab_nic *nic, unsigned index) {
    struct niclab_nic *queue = nic->device->nic;
    for (; queue && index > 0; index--)
        queue = queue->next_queue;
    return queue;
}

const char *niclab_name(const struct niclab_nic *nic) {
    return nic->name;
}

const struct niclab_stats *niclab_stats(const struct niclab_nic *nic) {
    return &nic->stats;
}

int niclab_rx_batch(struct niclab_nic *nic, struct niclab_packet **packets, int limit) {
    return nic->ops->rx_batch(nic, packets, limit);
}

int niclab_tx_batch(struct niclab_nic *nic, struct niclab_packet *const *packets, int count) {
    return nic->ops->tx_batch(nic, packets, count);
}

int niclab_reclaim_sent(struct niclab_nic *nic) {
    return nic->ops->reclaim_sent(nic);
}

int niclab_check_alive(struct niclab_nic *nic) {
    return device_check_alive(nic->device);
}

/* Link, address and filter */

int niclab_link_up(struct niclab_nic *nic) {
    bool up = nic->ops->link_up(nic);
    return niclab_check_alive(nic) < 0 ? niclab_error() : up; /* a dead card's all ones would read as up */
}

int niclab_wait_for_link(struct niclab_nic *nic, double timeout) {
    int up;
    for (struct deadline deadline = deadline_in(timeout); (up = niclab_link_up(nic)) == 0;)
        if (!keep_waiting(&deadline))
            return fail(NICLAB_DEVICE_TIMEOUT_ERROR,
                        "waited %g s for the link of %s: is its cable plugged in?", timeout, nic->name);
    nic->link_was_up = up > 0;
    return up < 0 ? up : 0;
}

int niclab_mac(struct niclab_nic *nic, uint8_t address[6]) {
    return nic->ops->mac(nic, address) < 0 ? niclab_error() : niclab_check_alive(nic);
}

int niclab_set_mac(struct niclab_nic *nic, const uint8_t address[6]) {
    return nic->ops->set_mac(nic, address);
}

bool niclab_promiscuous(const struct niclab_nic *nic) {
    return nic->promiscuous;
}

int niclab_set_promiscuous(struct niclab_nic *nic, bool on) {
    if (nic->ops->set_promiscuous(nic, on) < 0)
        return niclab_error();
    nic->promiscuous = on;
    return 0;
}
