#include "frames.h"

struct headers find_headers(const uint8_t *bytes, uint32_t length) {
    struct headers found = {0};
    if (length < 18)
        return found;
    found.tagged = big_endian_16(bytes + 12) == ETHERTYPE_VLAN;
    found.ip = found.tagged ? 18 : 14;
    found.ethertype = big_endian_16(bytes + found.ip - 2);

    const uint8_t *ip = bytes + found.ip;
    uint32_t rest = length - found.ip, header = 0, total = 0;
    uint8_t protocol = 0;
    if (found.ethertype == 0x0800 && rest >= 20 && ip[0] >> 4 == 4) {
        header = (ip[0] & 0xFU) * 4;
        total = big_endian_16(ip + 2);
        protocol = big_endian_16(ip + 6) & 0x3FFF ? 0 : ip[9]; /* a fragment has no whole segment */
        found.addresses = found.ip + 12;
        found.addresses_length = 8;
    } else if (found.ethertype == 0x86DD && rest >= 40 && ip[0] >> 4 == 6) {
        header = 40;
        total = header + big_endian_16(ip + 4);
        protocol = ip[6];
        found.addresses = found.ip + 8;
        found.addresses_length = 32;
    }
    if (header < 20 || header > rest)
        return found;
    found.ip_version = ip[0] >> 4;
    found.l4 = found.ip + header;
    uint32_t shortest = protocol == PROTOCOL_TCP ? 20 : 8;
    if ((protocol == PROTOCOL_TCP || protocol == PROTOCOL_UDP) && total <= rest &&
        total >= header + shortest) {
        found.protocol = protocol;
        found.l4_length = total - header;
    }
    return found;
}

uint16_t internet_sum(const uint8_t *bytes, uint32_t length, uint32_t start) {
    uint64_t sum = start;
    uint32_t done = 0;
    for (uint32_t word; done + 4 <= length; done += 4) {
        memcpy(&word, bytes + done, 4);
        sum += word;
    }
    for (; done < length; done++)
        sum += (uint32_t)bytes[done] << 8 * (done % 2);
    while (sum >> 16)
        sum = (sum & 0xFFFF) + (sum >> 16);
    return (uint16_t)sum;
}

/* Eight bytes a step, since a generator that fills gaps has the CRC of a whole wire's worth checked. */
uint32_t ethernet_crc(const uint8_t *bytes, uint32_t length) {
    static uint32_t after[8][256]; /* what a byte leaves behind, when so many zero bytes follow it */
    if (!after[0][1]) {
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint32_t crc = byte;
            for (unsigned bit = 0; bit < 64; bit++)
                after[bit / 8][byte] = crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        }
    }
    uint32_t crc = UINT32_MAX;
    for (uint64_t word; length >= 8; bytes += 8, length -= 8) {
        memcpy(&word, bytes, 8);
        word ^= crc;
        crc = 0;
        for (unsigned i = 0; i < 8; i++)
            crc ^= after[7 - i][word >> 8 * i & 0xFF];
    }
    while (length--)
        crc = crc >> 8 ^ after[0][(crc ^ *bytes++) & 0xFF];
    return ~crc;
}

/* Each input bit that is set adds the 32 key bits that start at its own place. */
uint32_t toeplitz(const uint8_t key[RSS_KEY_SIZE], const uint8_t *input, uint32_t length) {
    uint32_t hash = 0;
    uint64_t window = (uint32_t)big_endian_16(key) << 16 | big_endian_16(key + 2);
    for (uint32_t i = 0; i < length; i++) {
        window = window << 8 | key[i + 4];
        for (unsigned bit = 0; bit < 8; bit++)
            hash ^= (uint32_t)(window >> (bit + 1)) & -(uint32_t)(input[i] >> bit & 1);
    }
    return hash;
}
