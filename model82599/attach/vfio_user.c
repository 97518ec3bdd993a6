/* A vfio-user server for each port, which QEMU's `vfio-user-pci` plugs into a guest as a PCI card.
 *
 * The messages are those of the vfio-user protocol specification, version 0.1. The guest's memory must come
 * as file descriptors, so QEMU needs a shared memory back end. QEMU itself keeps the MSI-X table.
 */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "attach.h"
#include "stream.h"

// clang-format off
enum command { VERSION = 1, DMA_MAP, DMA_UNMAP, GET_INFO, GET_REGION_INFO, GET_IRQ_INFO = 7, SET_IRQS,
               REGION_READ, REGION_WRITE, RESET = 13 };
// clang-format on
enum { REPLY = 1, NO_REPLY = 0x10, FAILED = 0x20 };
enum { REGIONS = 9, CONFIG_REGION = 7, IRQ_KINDS = 5, MSIX_IRQS = 2, LONGEST_ACCESS = 4096 };

struct header {
    uint16_t id, command;
    uint32_t size, flags, error;
};

/* A reply has the shape of its request, so one buffer serves both. */
struct message {
    struct header header;
    union {
        struct {
            uint16_t major, minor;
            char capabilities[256];
        } version;
        struct {
            uint32_t size, flags;
            uint64_t file_offset, address, length;
        } map;
        struct {
            uint32_t size, flags;
            uint64_t address, length;
        } unmap;
        struct {
            uint32_t size, flags, regions, irq_kinds;
        } device;
        struct {
            uint32_t size, flags, index, capabilities;
            uint64_t length, file_offset;
        } region;
        struct {
            uint32_t size, flags, index, count;
        } irq;
        struct {
            uint32_t size, flags, index, first, count;
        } irqs;
        struct {
            uint64_t offset;
            uint32_t region, count;
            uint8_t data[LONGEST_ACCESS];
        } access;
    };
};

static unsigned space_of(uint32_t region) {
    return region == CONFIG_REGION ? CONFIG_SPACE : region < CONFIG_SPACE ? region : UINT8_MAX;
}

static void release(void *bytes, size_t size) {
    munmap(bytes, size);
}

/* Each of these returns the length of its reply, or a negative errno. */

static int map(struct port *port, const struct message *message, struct fds *fds) {
    enum { READ_AND_WRITE = 3 };
    struct stat file;
    if (!fds->count || (message->map.flags & READ_AND_WRITE) != READ_AND_WRITE)
        return 0; /* a ROM or the like: a DMA to it will be reported */
    /* Touching a page past the end of the file would raise SIGBUS. */
    if (fstat(fds->fd[0], &file) < 0 || message->map.file_offset > (uint64_t)file.st_size ||
        message->map.length > (uint64_t)file.st_size - message->map.file_offset)
        return -EINVAL;
    void *bytes = mmap(NULL, message->map.length, PROT_READ | PROT_WRITE, MAP_SHARED, fds->fd[0],
                       (off_t)message->map.file_offset);
    if (bytes == MAP_FAILED)
        return -errno;
    if (card_map(port->card, message->map.address, message->map.length, bytes))
        return 0;
    release(bytes, message->map.length);
    return -ENOSPC;
}

static int set_irqs(struct port *port, const struct message *message, struct fds *fds) {
    enum { DATA_EVENTFD = 4, ACTION_TRIGGER = 32 };
    uint32_t first = message->irqs.first, count = message->irqs.count;
    if (message->irqs.index != MSIX_IRQS || !(message->irqs.flags & ACTION_TRIGGER))
        return 0;
    if (first > VECTORS || count > VECTORS - first)
        return -EINVAL;
    if (!count) /* all off */
        for (unsigned vector = 0; vector < VECTORS; vector++)
            port_set_vector(port, vector, -1);
    for (unsigned i = 0; i < count && message->irqs.flags & DATA_EVENTFD; i++)
        port_set_vector(port, first + i, fds_take(fds, i));
    return 0;
}

static int access_region(struct port *port, struct message *message) {
    unsigned space = space_of(message->access.region);
    uint32_t count = message->access.count, size = card_space_size(space);
    bool write = message->header.command == REGION_WRITE;
    if (count > LONGEST_ACCESS || message->access.offset > size || count > size - message->access.offset)
        return -EINVAL;
    for (uint32_t done = 0; done < count; done += 4) { /* as a bridge would split it */
        uint32_t offset = (uint32_t)message->access.offset + done, value = 0;
        unsigned width = count - done < 4 ? count - done : 4;
        memcpy(&value, message->access.data + done, width);
        if (write)
            card_write(port->card, space, offset, width, value);
        else
            value = card_read(port->card, space, offset, width, false);
        memcpy(message->access.data + done, &value, width);
    }
    return (int)(sizeof message->access - LONGEST_ACCESS + (write ? 0 : count));
}

static int handle(struct port *port, struct message *message, struct fds *fds) {
    enum { CAN_RESET = 1, IS_PCI = 2, READABLE_AND_WRITABLE = 3, BY_EVENTFD = 1, UNMAP_ALL = 2 };
    switch (message->header.command) {
    case VERSION:
        message->version.major = message->version.minor = 0;
        return 4 + 1 +
               snprintf(message->version.capabilities, sizeof message->version.capabilities,
                        "{\"capabilities\": {\"max_msg_fds\": %d, \"max_data_xfer_size\": %d}}", MOST_FDS,
                        LONGEST_ACCESS);
    case DMA_MAP:
        return map(port, message, fds);
    case DMA_UNMAP:
        card_unmap(port->card, message->unmap.address,
                   message->unmap.flags & UNMAP_ALL ? UINT64_MAX : message->unmap.length, release);
        return sizeof message->unmap;
    case GET_INFO:
        message->device.flags = CAN_RESET | IS_PCI;
        message->device.regions = REGIONS;
        message->device.irq_kinds = IRQ_KINDS;
        return (int)(message->device.size = sizeof message->device);
    case GET_REGION_INFO:
        message->region.length = card_space_size(space_of(message->region.index));
        message->region.flags = message->region.length ? READABLE_AND_WRITABLE : 0;
        message->region.file_offset = message->region.capabilities = 0;
        return (int)(message->region.size = sizeof message->region);
    case GET_IRQ_INFO:
        message->irq.flags = BY_EVENTFD;
        message->irq.count = message->irq.index == MSIX_IRQS ? VECTORS : 0;
        return (int)(message->irq.size = sizeof message->irq);
    case SET_IRQS:
        return set_irqs(port, message, fds);
    case REGION_READ:
    case REGION_WRITE:
        return access_region(port, message);
    case RESET:
        card_power_on(port->card);
        return 0;
    default:
        return -ENOTSUP;
    }
}

/* Returns false once the client is gone, or has sent something that is no message. */
static bool serve(struct port *port, int client) {
    struct message message = {0};
    struct fds fds = {0};
    bool whole = stream_read(client, &message.header, sizeof message.header, &fds) &&
                 message.header.size >= sizeof message.header && message.header.size <= sizeof message &&
                 stream_read(client, &message.access, message.header.size - sizeof message.header, &fds);
    network_catch_up(port->network, port);
    int result = whole ? handle(port, &message, &fds) : 0;
    fds_close(&fds);
    if (!whole || message.header.flags & NO_REPLY)
        return whole;
    message.header.size = (uint32_t)sizeof message.header + (uint32_t)(result < 0 ? 0 : result);
    message.header.flags = REPLY | (result < 0 ? FAILED : 0);
    message.header.error = (uint32_t)(result < 0 ? -result : 0);
    return stream_write(client, &message, message.header.size);
}

static int listen_at(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        fprintf(stderr, "%s is too long for a socket: choose a shorter path\n", path);
        return -1;
    }
    memcpy(address.sun_path, path, strlen(path));
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, 1) < 0) {
        fprintf(stderr, "cannot listen at %s: %s. Choose a new name in a folder of yours\n", path,
                strerror(errno));
        return -1;
    }
    return listener;
}

/* The card goes back on the shelf, ready for another client. */
static void unplug(struct port *port) {
    card_power_on(port->card);
    card_unmap(port->card, 0, UINT64_MAX, release);
    for (unsigned vector = 0; vector < VECTORS; vector++)
        port_set_vector(port, vector, -1);
}

int attach_by_vfio_user(struct network *network, char *const *paths) {
    int listeners[MOST_PORTS], clients[MOST_PORTS];
    unsigned count = network->port_count;
    network->prints_reports = true;
    for (unsigned n = 0; n < count; n++) {
        clients[n] = -1;
        listeners[n] = listen_at(paths[n]);
        if (listeners[n] < 0)
            return 1;
    }
    puts("ready");
    fflush(stdout);
    for (;;) {
        fd_set readable;
        int highest = 0;
        FD_ZERO(&readable);
        for (unsigned n = 0; n < count; n++) {
            int fd = clients[n] < 0 ? listeners[n] : clients[n];
            FD_SET(fd, &readable);
            highest = fd > highest ? fd : highest;
        }
        network_wait(network, &readable, highest);
        for (unsigned n = 0; n < count; n++) {
            if (clients[n] < 0 && FD_ISSET(listeners[n], &readable)) {
                clients[n] = accept(listeners[n], NULL, NULL);
            } else if (clients[n] >= 0 && FD_ISSET(clients[n], &readable) &&
                       !serve(&network->ports[n], clients[n])) {
                close(clients[n]);
                clients[n] = -1;
                unplug(&network->ports[n]);
            }
        }
    }
}
