/* The embedded platform: the lab process plays the CPU for QEMU's cards, or for the 82599 model.
 *
 * Register accesses go to the lab process over a socket. DMA memory is a share of the lab's RAM, mapped here.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "channel.h"

struct embedded_lab {
    struct niclab_lab lab;
    struct channel channel;
    int ram_fd;
};

struct embedded_device {
    struct device device;
    uint8_t number; /* how the protocol refers to the port */
    bool held, has_doorbells;
    int interrupt_fds[MAX_VECTORS];
    unsigned interrupt_count;
};

static struct channel *channel_of(struct niclab_lab *lab) {
    return &((struct embedded_lab *)lab)->channel;
}

static int embedded_connect(struct niclab_lab *lab) {
    struct embedded_lab *self = (struct embedded_lab *)lab;
    self->channel.socket = self->ram_fd = -1;
    const char *path = getenv("NICLAB_SOCKET");
    if (!path || !*path)
        return fail(NICLAB_SETUP_ERROR,
                    "there is no embedded lab to connect to, since NICLAB_SOCKET is not set: "
                    "start this program with `niclab run PROGRAM`");
    char description[81];
    describe_process(getpid(), description, sizeof description);
    struct message hello = {.op = OP_HELLO, .offset = (uint32_t)getpid(), .value = PROTOCOL_VERSION};
    if (channel_connect(&self->channel, path) < 0 || channel_call(&self->channel, hello, description, 1) < 0)
        return niclab_error();
    self->ram_fd = self->channel.fds[0];
    return parse_ports(lab, self->channel.payload, "the lab's greeting");
}

static void embedded_disconnect(struct niclab_lab *lab) {
    /* The lab resets this connection's cards itself before it gives the pages to anyone else. */
    struct embedded_lab *self = (struct embedded_lab *)lab;
    if (self->channel.socket >= 0)
        close(self->channel.socket);
    if (self->ram_fd >= 0)
        close(self->ram_fd);
}

static int embedded_new_huge_page(struct niclab_lab *lab, struct memory *page) {
    struct embedded_lab *self = (struct embedded_lab *)lab;
    if (channel_call(&self->channel, (struct message){.op = OP_PAGE}, NULL, 0) < 0)
        return niclab_error();
    page->device_address = self->channel.reply.value;
    page->start =
        mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, self->ram_fd, self->channel.reply.offset);
    if (page->start == MAP_FAILED)
        return fail(NICLAB_OUT_OF_MEMORY_ERROR, "cannot map the lab's memory: %s", strerror(errno));
    return 0;
}

/* Each access to configuration space or a BAR is one message. */
static int remote_access(const struct region *region, enum access access, uint32_t offset, unsigned width,
                         uint32_t *value) {
    static const uint8_t ops[] = {[READ] = OP_READ, [PEEK] = OP_PEEK, [WRITE] = OP_WRITE};
    struct channel *channel = channel_of(region->device->lab);
    const struct embedded_device *self = (struct embedded_device *)region->device;
    struct message request = {ops[access],    self->number,     (uint8_t)region->handle,
                              (uint8_t)width, .offset = offset, .value = *value};
    if (access == WRITE) {
        if (channel_post(channel, request, NULL) < 0)
            return niclab_error();
        /* A store to a doorbell would overtake a write that is still in the socket. PCIe never does. */
        struct message flush = {OP_PEEK, self->number, SPACE_CONFIG, 4};
        return self->has_doorbells ? channel_call(channel, flush, NULL, 0) : 0;
    }
    if (channel_call(channel, request, NULL, 0) < 0)
        return niclab_error();
    *value = (uint32_t)channel->reply.value;
    return 0;
}

static const struct region_ops remote_region = {remote_access};

static int map_doorbells(struct embedded_device *self, struct region *bar, uint32_t place) {
    int ram_fd = ((struct embedded_lab *)self->device.lab)->ram_fd;
    void *mapped = mmap(NULL, DOORBELLS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, ram_fd, place);
    if (mapped == MAP_FAILED)
        return fail(NICLAB_OUT_OF_MEMORY_ERROR, "cannot map the card's doorbells: %s", strerror(errno));
    bar->doorbells = mapped;
    self->has_doorbells = true;
    return 0;
}

static int embedded_open(struct device *device) {
    struct embedded_device *self = (struct embedded_device *)device;
    struct channel *channel = channel_of(device->lab);
    while (strcmp(device->lab->ports[self->number].name, device->port.name) != 0)
        self->number++;
    if (channel_call(channel, (struct message){.op = OP_OPEN, .port = self->number}, NULL, 0) < 0)
        return niclab_error();
    self->held = true;
    device->config.ops = &remote_region;
    device->config.handle = SPACE_CONFIG;
    for (unsigned i = 0; i < BAR_COUNT; i++) {
        if (channel_call(channel, (struct message){OP_BAR, self->number, .space = (uint8_t)i}, NULL, 0) < 0)
            return niclab_error();
        device->bars[i].size = channel->reply.value;
        if (channel->reply.offset && map_doorbells(self, &device->bars[i], channel->reply.offset) < 0)
            return niclab_error();
    }
    return 0;
}

static int embedded_map_bar(struct device *device, unsigned index) {
    device->bars[index].ops = &remote_region;
    device->bars[index].handle = (int)index;
    return 0;
}

static int embedded_interrupts(struct device *device, int *fds, unsigned count) {
    struct embedded_device *self = (struct embedded_device *)device;
    struct channel *channel = channel_of(device->lab);
    if (channel_call(channel, (struct message){OP_INTERRUPTS, self->number, .value = count}, NULL, count) < 0)
        return niclab_error();
    for (unsigned i = 0; i < count; i++) {
        fds[i] = self->interrupt_fds[i] = channel->fds[i];
        fcntl(fds[i], F_SETFL, O_NONBLOCK);
    }
    self->interrupt_count = count;
    return 0;
}

static int embedded_release(struct device *device) {
    struct embedded_device *self = (struct embedded_device *)device;
    struct channel *channel = channel_of(device->lab);
    int result = self->held
                     ? channel_call(channel, (struct message){.op = OP_CLOSE, .port = self->number}, NULL, 0)
                     : 0;
    while (self->interrupt_count)
        close(self->interrupt_fds[--self->interrupt_count]);
    for (unsigned i = 0; i < BAR_COUNT; i++)
        if (device->bars[i].doorbells)
            munmap(device->bars[i].doorbells, DOORBELLS_SIZE);
    /* If the lab has died, the card is as stopped as a card can be. */
    return channel->death.kind == NICLAB_DEVICE_ERROR ? 0 : result;
}

const struct platform embedded_platform = {
    .name = "embedded",
    .lab_size = sizeof(struct embedded_lab),
    .device_size = sizeof(struct embedded_device),
    .connect = embedded_connect,
    .disconnect = embedded_disconnect,
    .open = embedded_open,
    .release = embedded_release,
    .map_bar = embedded_map_bar,
    .interrupts = embedded_interrupts,
    .new_huge_page = embedded_new_huge_page,
};
