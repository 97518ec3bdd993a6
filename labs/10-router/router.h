/* What router.c defines. README.md describes each function as a method of the Python class.
 * Addresses are integers in the CPU's own byte order: 10.0.0.1 is 0x0A000001. */
#include "labkit.h"

enum { MAC_SIZE = 6, MAX_INTERFACES = 4, MAX_ROUTES = 64 };

struct route {
    uint32_t prefix;
    unsigned length; /* of the prefix, 0 to 32 bits */
    size_t interface;
    uint32_t gateway; /* 0 if the destination itself is on that link */
};

struct hop {
    size_t interface;
    uint32_t address;
};

uint16_t checksum(const uint8_t *data, size_t length);

struct router;
struct router *router_new(struct niclab_pool *pool);
void add_interface(struct router *router, struct niclab_nic *port, const uint8_t *mac, uint32_t address,
                   unsigned length);
void add_route(struct router *router, struct route route);
bool lookup(const struct router *router, uint32_t destination, struct hop *hop);
void process(struct router *router, uint64_t now);
