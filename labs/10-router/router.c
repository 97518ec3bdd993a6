/* Lab 10: an IPv4 router. README.md has the task; `niclab grade 10-router --lang c` grades this file. */
#include "router.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 32 };
enum { MAX_WAITING = 3, MAX_REQUESTS = 3, RETRY_MS = 1000 }; /* for step 6 */

/* Each header's fields by their offsets, and its size. */
enum { ETH_DESTINATION = 0, ETH_SOURCE = 6, ETH_TYPE = 12, ETH_SIZE = 14 };
enum { ARP_OPERATION = 6, ARP_SENDER_MAC = 8, ARP_SENDER = 14, ARP_TARGET_MAC = 18, ARP_TARGET = 24 };
enum { IP_TOTAL = 2, IP_FRAGMENT = 6, IP_TTL = 8, IP_PROTOCOL = 9, IP_CHECKSUM = 10 };
enum { IP_SOURCE = 12, IP_DESTINATION = 16, IP_SIZE = 20, ARP_SIZE = 28, ICMP_CHECKSUM = 2, ICMP_SIZE = 8 };

enum { TYPE_IPV4 = 0x0800, TYPE_ARP = 0x0806, REQUEST = 1, REPLY = 2 };
enum { ICMP = 1, OWN_TTL = 64, UNREACHABLE = 3, TIME_EXCEEDED = 11 };
const uint8_t BROADCAST[MAC_SIZE] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
const uint8_t ARP_KIND[] = {0, 1, 8, 0, 6, 4};
const uint8_t ICMP_ERRORS[] = {3, 4, 5, 11, 12};

/* Fields are big-endian and need not be aligned, so they are read and written a byte at a time. */
uint16_t get16(const uint8_t *at) { return (uint16_t)(at[0] << 8 | at[1]); }
uint32_t get32(const uint8_t *at) { return (uint32_t)get16(at) << 16 | get16(at + 2); }

void put16(uint8_t *at, size_t value) {
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
}

void put32(uint8_t *at, uint32_t value) {
    put16(at, value >> 16);
    put16(at + 2, value);
}

struct interface {
    struct niclab_nic *port;
    uint8_t mac[MAC_SIZE];
    uint32_t address;
    uint32_t broadcast; /* the last address of its subnet */
};

struct neighbour {
    struct neighbour *next;
    struct hop hop;
    bool known;
    uint8_t mac[MAC_SIZE];
    /* For step 6: these are used until its MAC address is known. */
    uint64_t asked_at;
    size_t requests, waiting_count;
    struct niclab_packet *waiting[MAX_WAITING];
};

struct router {
    struct niclab_pool *pool;
    struct interface interfaces[MAX_INTERFACES];
    struct route routes[MAX_ROUTES];
    size_t interface_count, route_count;
    struct neighbour *neighbours; /* a linked list */
};

void *allocate(size_t size) {
    void *block = calloc(1, size);
    if (block == NULL) {
        abort();
    }
    return block;
}

struct router *router_new(struct niclab_pool *pool) {
    struct router *router = allocate(sizeof *router);
    router->pool = pool;
    return router;
}

void add_route(struct router *router, struct route route) {
    assert(router->route_count < MAX_ROUTES);
    router->routes[router->route_count++] = route;
}

/* Interfaces are numbered from 0. Each brings a route to its own subnet, of `length` bits. */
void add_interface(struct router *router, struct niclab_nic *port, const uint8_t *mac, uint32_t address,
                   unsigned length) {
    assert(router->interface_count < MAX_INTERFACES && length < 32);
    uint32_t hosts = UINT32_MAX >> length;
    add_route(router, (struct route){address & ~hosts, length, router->interface_count, 0});
    struct interface *interface = &router->interfaces[router->interface_count++];
    *interface = (struct interface){.port = port, .address = address, .broadcast = address | hosts};
    memcpy(interface->mac, mac, MAC_SIZE);
}

/* The Internet checksum (RFC 1071). */
uint16_t checksum(const uint8_t *data, size_t length) {
    todo("step 1: add 16-bit words, fold the carries in, and invert");
}

/* Where a datagram for `destination` goes next. False if there is no route. */
bool lookup(const struct router *router, uint32_t destination, struct hop *hop) {
    todo("step 2: find the longest prefix that matches");
}

/* Handle up to BATCH packets from each interface. `now` is the time in milliseconds. */
void process(struct router *router, uint64_t now) {
    todo("step 3: receive on every interface, and answer ARP requests");
}
