#include "device.h"

#include "deadline.h"
#include "platform.h"

void *device_new(struct niclab_lab *lab, const struct niclab_port *port, size_t size) {
    static const char *const spaces[BAR_COUNT] = {"bar0", "bar1", "bar2", "bar3", "bar4", "bar5"};
    struct device *device = allocate(1, size);
    if (!device)
        return NULL;
    device->lab = lab;
    device->port = *port;
    device->config = (struct region){.device = device, .space = "config", .size = CONFIG_SIZE, .handle = -1};
    for (unsigned i = 0; i < BAR_COUNT; i++)
        device->bars[i] = (struct region){.device = device, .space = spaces[i], .handle = -1};
    PLACE(device, .name = "pci", .shape = "pci.header", .region = &device->config);
    return device;
}

struct region *device_bar(struct device *device, unsigned index) {
    if (index >= BAR_COUNT || !device->bars[index].size) {
        set_error(NICLAB_DEVICE_ERROR, "%s has no BAR%u", device->port.name, index);
        return NULL;
    }
    struct region *bar = &device->bars[index];
    return bar->mapped || bar->ops || device->lab->platform->map_bar(device, index) == 0 ? bar : NULL;
}

volatile uint32_t *device_doorbell(struct device *device, unsigned bar, uint32_t offset) {
    struct region *region = device_bar(device, bar);
    if (!region)
        return NULL;
    volatile uint32_t *words = region->mapped ? region->mapped : region->doorbells;
    if (!words || offset % 4 || offset >= (region->mapped ? region->size : DOORBELLS_SIZE)) {
        set_error(NICLAB_DEVICE_ERROR, "%s has no doorbell in memory at offset %#x of BAR%u",
                  device->port.name, offset, bar);
        return NULL;
    }
    return words + offset / 4;
}

/* Walk the capability list (PCI 3.0, 6.7): each entry starts with its id and the offset of the next. */
int device_capabilities(struct device *device, unsigned id, uint32_t offsets[MAX_CAPABILITIES]) {
    const struct region *config = &device->config;
    if (!(region_peek(config, PCI_STATUS, 2) & STATUS_CAPABILITIES_LIST))
        return 0;
    int found = 0;
    uint32_t at = region_peek(config, PCI_CAPABILITIES_POINTER, 1) & ~3U; /* the low two bits are reserved */
    for (int seen = 0; at; at = region_peek(config, at + 1, 1) & ~3U) {
        if (at < 0x40 || seen++ == MAX_CAPABILITIES)
            return fail(NICLAB_DEVICE_ERROR,
                        "the capability list is broken at offset %#x: is the device gone?", at);
        if (region_peek(config, at, 1) == id)
            offsets[found++] = at;
    }
    return found;
}

void device_enable_dma(struct device *device) {
    struct reg command = {&device->config, PCI_COMMAND, 2};
    reg_write(command, reg_read(command) | COMMAND_BUS_MASTER);
}

int device_check_alive(struct device *device) {
    bool answers = region_peek(&device->config, PCI_VENDOR_ID, 2) != 0xFFFF;
    if (device->fault.kind)
        return fail(device->fault.kind, "%s", device->fault.message);
    if (!answers)
        return fail(NICLAB_DEVICE_ERROR, "%s reads as all ones: it was removed, or is powered down",
                    device->port.name);
    return 0;
}

int device_timed_out(struct device *device, const char *to_do_what) {
    if (device_check_alive(device) < 0)
        return niclab_error();
    return fail(NICLAB_DEVICE_TIMEOUT_ERROR, "waited %g s for %s to %s", DEVICE_TIMEOUT, device->port.name,
                to_do_what);
}
