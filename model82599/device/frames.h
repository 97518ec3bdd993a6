/* Arithmetic on a frame's bytes. Nothing here knows the card. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "PCI is little-endian, and the model does not swap bytes"
#endif

enum { ETHERTYPE_VLAN = 0x8100, PROTOCOL_TCP = 6, PROTOCOL_UDP = 17, RSS_KEY_SIZE = 40 };

/* Where a frame's headers are. All that is named here lies within the frame. */
struct headers {
    bool tagged;
    uint16_t ethertype;
    uint8_t ip_version; /* 0 unless there is a whole IP header */
    uint8_t protocol;   /* TCP or UDP, if the frame holds a whole segment; else 0 */
    uint32_t ip, addresses, addresses_length, l4, l4_length;
};

struct headers find_headers(const uint8_t *bytes, uint32_t length);
/* The ones' complement sum of RFC 1071, in the byte order of memory. */
uint16_t internet_sum(const uint8_t *bytes, uint32_t length, uint32_t start);
uint32_t ethernet_crc(const uint8_t *bytes, uint32_t length);
uint32_t toeplitz(const uint8_t key[RSS_KEY_SIZE], const uint8_t *input, uint32_t length);

static inline uint16_t big_endian_16(const uint8_t *bytes) {
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static inline bool is_broadcast(const uint8_t *address) {
    return memcmp(address, "\xff\xff\xff\xff\xff\xff", 6) == 0;
}
