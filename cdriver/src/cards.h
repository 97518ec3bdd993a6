/* The cards that the driver knows, by PCI id. A new driver is one more entry in cards.c. */
#pragma once

#include "device.h"

enum { MAX_CARD_IDS = 32 };

struct card {
    uint16_t vendor, devices[MAX_CARD_IDS];
    /* Make it forget every address that it was given. */
    int (*reset)(struct device *device);
    /* Set device->nic, and bring the card up. If that fails halfway, closing the port cleans up. */
    int (*open)(struct device *device, const struct niclab_options *options);
    bool several_queues;
};

extern const struct card virtio_card, ixgbe_card;

const struct card *card_identify(const char *name, uint32_t vendor, uint32_t device);
const struct card *card_of(struct device *device);
/* Make a card harmless, whatever state a driver left it in. */
int card_stop(struct device *device);
