/* A device's registers, and the regions that they lie in.
 *
 * An access returns no error. As on PCIe, a write that fails is lost and a read that fails gives all ones.
 * The device keeps the reason, and device_check_alive reports it.
 */
#pragma once

#include "recorder.h"

enum { DOORBELLS_SIZE = 64 << 10 };

/* Configuration space or a BAR. */
struct region {
    struct device *device;
    const char *space; /* "config", or "bar0" to "bar5" */
    uint64_t size;     /* 0 for a BAR that the device does not have */
    /* The platform gives it one of these, to reach the device by: */
    volatile void *mapped; /* not a pointer to bytes, which a debugger would read to show a string */
    const struct region_ops *ops;
    int handle; /* for `ops`: a file descriptor, or the number of a space */
    uint64_t start;
    void *doorbells; /* with `ops`, if the platform has it: memory that stands for the BAR's start */
};

enum access { READ, PEEK, WRITE };

struct region_ops {
    int (*access)(const struct region *region, enum access access, uint32_t offset, unsigned width,
                  uint32_t *value);
};

/* One register of one device. */
struct reg {
    const struct region *region; /* NULL if this device has no such register */
    uint32_t offset;
    unsigned width; /* in bytes: 1, 2 or 4 */
};

uint32_t reg_access(const struct caller *caller, struct reg reg, enum access access, uint32_t value);

#define reg_read(reg) reg_access(HERE, reg, READ, 0)
#define reg_write(reg, value) ((void)reg_access(HERE, reg, WRITE, value))

/* A read that is left out of every trace: for finding out where things are. */
uint32_t region_peek(const struct region *region, uint32_t offset, unsigned width);
