/* One PCI device as a platform hands it to a driver: configuration space, BARs and interrupts. */
#pragma once

#include "errors.h"
#include "pci.h"
#include "registers.h"

enum { MAX_PLACEMENTS = 128, MAX_CAPABILITIES = (CONFIG_SIZE - 0x40) / 4 };

/* It arrives reset, with its BARs assigned and answering, and with bus mastering off. */
struct device {
    struct niclab_lab *lab;
    struct niclab_port port;
    struct region config, bars[BAR_COUNT];
    struct niclab_nic *nic; /* the driver that has it */
    struct device *next;    /* in the lab's list */
    struct error fault;     /* why an access failed, once one has */
    struct placement placements[MAX_PLACEMENTS];
    size_t placement_count;
};

/* For platforms: allocate `size` bytes that start with a device, whose regions have names but no way in yet.
 */
void *device_new(struct niclab_lab *lab, const struct niclab_port *port, size_t size);
/* Map a BAR. */
struct region *device_bar(struct device *device, unsigned index);
/* A 32-bit register as memory, so that writing it is one store even where the BAR is not mapped. For the tail
 * registers of an 82599. Read them through the BAR. */
volatile uint32_t *device_doorbell(struct device *device, unsigned bar, uint32_t offset);
/* Find the offset of each capability with this id, and return how many there are. */
int device_capabilities(struct device *device, unsigned id, uint32_t offsets[MAX_CAPABILITIES]);
/* Switch bus mastering on. Reset the card first: it may remember an earlier driver's addresses. */
void device_enable_dma(struct device *device);
/* Fail if an access has failed or the device no longer answers. It costs a register read. */
int device_check_alive(struct device *device);
/* The error for a wait that has run out, which may be that the device has died. */
int device_timed_out(struct device *device, const char *to_do_what);
