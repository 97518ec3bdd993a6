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
    // solution: step 1: add 16-bit words, fold the carries in, and invert
    uint64_t total = 0;
    for (size_t i = 0; i < length; i++) {
        total += i % 2 ? data[i] : data[i] << 8;
    }
    while (total >> 16) { /* folding a carry in can make another */
        total = (total & 0xFFFF) + (total >> 16);
    }
    return (uint16_t)~total;
    // end solution
}

/* Where a datagram for `destination` goes next. False if there is no route. */
bool lookup(const struct router *router, uint32_t destination, struct hop *hop) {
    // solution: step 2: find the longest prefix that matches
    const struct route *best = NULL;
    for (size_t i = 0; i < router->route_count; i++) {
        const struct route *route = &router->routes[i];
        uint64_t difference = route->prefix ^ destination; /* 64 bits, since the shift may be by 32 */
        if (difference >> (32 - route->length) == 0 && (best == NULL || route->length > best->length)) {
            best = route;
        }
    }
    if (best != NULL) {
        *hop = (struct hop){best->interface, best->gateway ? best->gateway : destination};
    }
    return best != NULL;
    // end solution
}

// solution:
static void transmit(struct router *router, size_t number, struct niclab_packet *packet, const uint8_t *mac) {
    const struct interface *interface = &router->interfaces[number];
    memcpy(packet->data + ETH_DESTINATION, mac, MAC_SIZE);
    memcpy(packet->data + ETH_SOURCE, interface->mac, MAC_SIZE);
    if (niclab_tx_batch(interface->port, &packet, 1) == 0) {
        niclab_packet_free(packet);
    }
}

static struct neighbour *find_neighbour(struct router *router, struct hop hop, bool create) {
    struct neighbour *each = router->neighbours;
    while (each != NULL && (each->hop.interface != hop.interface || each->hop.address != hop.address)) {
        each = each->next;
    }
    if (each == NULL && create) {
        each = allocate(sizeof *each);
        *each = (struct neighbour){.next = router->neighbours, .hop = hop};
        router->neighbours = each;
    }
    return each;
}

static void send_datagram(struct router *router, struct hop hop, struct niclab_packet *packet) {
    struct neighbour *neighbour = find_neighbour(router, hop, true);
    if (neighbour->known) {
        transmit(router, hop.interface, packet, neighbour->mac);
        return;
    }
    if (neighbour->waiting_count == MAX_WAITING) {
        niclab_packet_free(neighbour->waiting[0]);
        neighbour->waiting_count--;
        for (size_t i = 0; i < neighbour->waiting_count; i++) {
            neighbour->waiting[i] = neighbour->waiting[i + 1];
        }
    }
    neighbour->waiting[neighbour->waiting_count++] = packet;
}

/* A request, or a reply if the neighbour's address is known. */
static void send_arp(struct router *router, const struct neighbour *to, struct niclab_packet *packet) {
    const struct interface *own = &router->interfaces[to->hop.interface];
    uint8_t *arp = packet->data + ETH_SIZE;
    put16(packet->data + ETH_TYPE, TYPE_ARP);
    memcpy(arp, ARP_KIND, sizeof ARP_KIND);
    put16(arp + ARP_OPERATION, to->known ? REPLY : REQUEST);
    memcpy(arp + ARP_SENDER_MAC, own->mac, MAC_SIZE);
    put32(arp + ARP_SENDER, own->address);
    memcpy(arp + ARP_TARGET_MAC, to->mac, MAC_SIZE);
    put32(arp + ARP_TARGET, to->hop.address);
    packet->length = ETH_SIZE + ARP_SIZE;
    transmit(router, to->hop.interface, packet, to->known ? to->mac : BROADCAST);
}

/* RFC 826. This and the next two return whether they took the packet. If not, the caller frees it. */
static bool take_arp(struct router *router, size_t number, struct niclab_packet *packet) {
    const uint8_t *arp = packet->data + ETH_SIZE;
    if (packet->length < ETH_SIZE + ARP_SIZE || memcmp(arp, ARP_KIND, sizeof ARP_KIND) != 0) {
        return false;
    }
    bool for_us = get32(arp + ARP_TARGET) == router->interfaces[number].address;
    struct neighbour *sender = find_neighbour(router, (struct hop){number, get32(arp + ARP_SENDER)}, for_us);
    if (sender == NULL) {
        return false;
    }
    sender->known = true;
    memcpy(sender->mac, arp + ARP_SENDER_MAC, MAC_SIZE);
    for (size_t i = 0; i < sender->waiting_count; i++) {
        transmit(router, number, sender->waiting[i], sender->mac);
    }
    sender->waiting_count = 0;
    if (!for_us || get16(arp + ARP_OPERATION) != REQUEST) {
        return false;
    }
    send_arp(router, sender, packet);
    return true;
}

static size_t header_size(const uint8_t *ip) { return (size_t)(ip[0] & 15) * 4; }

static void set_checksum(uint8_t *data, size_t length, size_t at) {
    put16(data + at, 0);
    put16(data + at, checksum(data, length));
}

/* Turns the packet into an ICMP error about itself, unless RFC 1812, 4.3.2.7 forbids one. */
static bool take_for_error(struct router *router, struct niclab_packet *packet, uint8_t type) {
    uint8_t *ip = packet->data + ETH_SIZE;
    size_t header = header_size(ip);
    size_t payload = get16(ip + IP_TOTAL) - header;
    uint32_t source = get32(ip + IP_SOURCE);
    bool is_icmp = ip[IP_PROTOCOL] == ICMP && payload > 0;
    bool is_error = is_icmp && memchr(ICMP_ERRORS, ip[header], sizeof ICMP_ERRORS);
    struct hop back;
    if (is_error || get16(ip + IP_FRAGMENT) & 0x1FFF || !lookup(router, source, &back)) {
        return false;
    }
    size_t quoted = header + (payload < 8 ? payload : 8);
    size_t total = IP_SIZE + ICMP_SIZE + quoted;
    uint8_t *icmp = ip + IP_SIZE;
    memmove(icmp + ICMP_SIZE, ip, quoted);
    memset(ip, 0, IP_SIZE + ICMP_SIZE);
    icmp[0] = type;
    set_checksum(icmp, ICMP_SIZE + quoted, ICMP_CHECKSUM);
    ip[0] = 0x45;
    put16(ip + IP_TOTAL, total);
    ip[IP_TTL] = OWN_TTL;
    ip[IP_PROTOCOL] = ICMP;
    put32(ip + IP_SOURCE, router->interfaces[back.interface].address); /* where it leaves (4.3.2.4) */
    put32(ip + IP_DESTINATION, source);
    set_checksum(ip, IP_SIZE, IP_CHECKSUM);
    packet->length = (uint32_t)(ETH_SIZE + total);
    send_datagram(router, back, packet);
    return true;
}

/* This network, loopback, multicast and reserved (RFC 1812, 5.3.7). */
static bool is_martian(const uint8_t *address) {
    return address[0] == 0 || address[0] == 127 || address[0] >= 224;
}

static bool take_ipv4(struct router *router, struct niclab_packet *packet) {
    uint8_t *ip = packet->data + ETH_SIZE;
    size_t header = header_size(ip);
    size_t total = get16(ip + IP_TOTAL);
    /* RFC 1812, 5.2.2. A frame that is too short for a header fails here whatever its buffer holds. */
    bool fits = IP_SIZE <= header && header <= total && ETH_SIZE + total <= packet->length;
    if (!fits || ip[0] >> 4 != 4 || checksum(ip, header) != 0) {
        return false;
    }
    uint32_t destination = get32(ip + IP_DESTINATION);
    for (size_t i = 0; i < router->interface_count; i++) {
        if (destination == router->interfaces[i].address || destination == router->interfaces[i].broadcast) {
            return false;
        }
    }
    if (is_martian(ip + IP_SOURCE) || is_martian(ip + IP_DESTINATION)) {
        return false;
    }
    struct hop hop;
    if (!lookup(router, destination, &hop)) {
        return take_for_error(router, packet, UNREACHABLE);
    }
    if (ip[IP_TTL] <= 1) { /* tested before the decrement, or 0 would become 255 */
        return take_for_error(router, packet, TIME_EXCEEDED);
    }
    ip[IP_TTL]--;
    set_checksum(ip, header, IP_CHECKSUM);
    send_datagram(router, hop, packet);
    return true;
}

static bool take_frame(struct router *router, size_t number, struct niclab_packet *packet) {
    bool to_us = memcmp(packet->data, router->interfaces[number].mac, MAC_SIZE) == 0;
    bool to_all = memcmp(packet->data, BROADCAST, MAC_SIZE) == 0;
    uint16_t type = get16(packet->data + ETH_TYPE);
    if (type == TYPE_ARP && (to_us || to_all)) {
        return take_arp(router, number, packet);
    }
    return type == TYPE_IPV4 && to_us && take_ipv4(router, packet); /* never a broadcast (5.3.4) */
}

static void ask(struct router *router, uint64_t now) {
    struct neighbour **link = &router->neighbours;
    while (*link != NULL) {
        struct neighbour *each = *link;
        bool due = !each->known && (each->requests == 0 || now - each->asked_at >= RETRY_MS);
        if (due && each->requests == MAX_REQUESTS) {
            for (size_t i = 0; i < each->waiting_count; i++) {
                niclab_packet_free(each->waiting[i]);
            }
            *link = each->next;
            free(each);
            continue;
        }
        if (due) {
            each->asked_at = now;
            each->requests++;
            struct niclab_packet *request = pool_take(router->pool);
            if (request != NULL) {
                send_arp(router, each, request);
            }
        }
        link = &each->next;
    }
}

// end solution
/* Handle up to BATCH packets from each interface. `now` is the time in milliseconds. */
void process(struct router *router, uint64_t now) {
    // solution: step 3: receive on every interface, and answer ARP requests
    for (size_t number = 0; number < router->interface_count; number++) {
        struct niclab_packet *packets[BATCH];
        size_t count = (size_t)niclab_rx_batch(router->interfaces[number].port, packets, BATCH);
        for (size_t i = 0; i < count; i++) {
            if (!take_frame(router, number, packets[i])) {
                niclab_packet_free(packets[i]);
            }
        }
    }
    ask(router, now);
    // end solution
}
