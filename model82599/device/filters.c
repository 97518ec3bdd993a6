/* Whether a frame is taken (7.1.1), which queue it goes to (7.1.2), and what its descriptor says of it. */
#include "state.h"

#define ALL_MULTICAST BIT(8) /* FCTRL */
#define ALL_UNICAST BIT(9)
#define BROADCAST BIT(10)
#define REPORT_HASH BIT(13) /* RXCSUM */

/* The status and errors of a write-back (7.1.6.2) */
#define L4_CHECKED BIT(5)
#define IP_CHECKED BIT(6)
#define TIMESTAMPED BIT(16)
#define L4_ERROR BIT(30)
#define IP_ERROR BIT(31)

enum { ETHERTYPE_FILTERS = 8 };

static bool in_table(const struct card *card, uint32_t table, uint32_t bit) {
    return REG(table + bit / 32 * 4) >> bit % 32 & 1;
}

static bool address_passes(const struct card *card, const uint8_t *destination) {
    if (!(destination[0] & 1) && REG(FCTRL) & ALL_UNICAST)
        return true;
    if (destination[0] & 1) {
        static const unsigned shifts[] = {4, 3, 2, 0}; /* MCSTCTRL picks 12 of the address's last 16 bits */
        uint32_t hash = (uint32_t)(destination[5] << 8 | destination[4]) >> shifts[REG(MCSTCTRL) & 3] & 0xFFF;
        if (REG(FCTRL) & ALL_MULTICAST || (REG(FCTRL) & BROADCAST && is_broadcast(destination)) ||
            (REG(MCSTCTRL) & BIT(2) && in_table(card, MTA, hash)))
            return true;
    }
    for (uint32_t i = 0; i < card->addresses_in_use; i++)
        if (REG(RAH + 8 * i) & RAH_VALID && memcmp(&REG(RAL + 8 * i), destination, 6) == 0)
            return true;
    return false;
}

bool filters_accept(struct card *card, const struct frame *frame, const struct headers *headers) {
    if (headers->tagged && REG(VLNCTRL) & BIT(30) &&
        !in_table(card, VFTA, big_endian_16(frame->bytes + 14) & 0xFFF))
        return false;
    return address_passes(card, frame->bytes);
}

/* 7.1.11 */
static uint32_t check_sums(struct card *card, const uint8_t *bytes, const struct headers *headers) {
    uint32_t status = 0;
    if (headers->ip_version == 4) {
        bool right = internet_sum(bytes + headers->ip, headers->l4 - headers->ip, 0) == 0xFFFF;
        status |= IP_CHECKED | (right ? 0 : IP_ERROR);
    }
    if (headers->protocol) {
        uint32_t pseudo =
            __builtin_bswap16(headers->protocol) + __builtin_bswap16((uint16_t)headers->l4_length);
        pseudo = internet_sum(bytes + headers->addresses, headers->addresses_length, pseudo);
        /* A UDP checksum of 0 means that there is none, but the card calls it wrong (erratum 44). */
        bool right = internet_sum(bytes + headers->l4, headers->l4_length, pseudo) == 0xFFFF;
        status |= L4_CHECKED | (right ? 0 : L4_ERROR);
    }
    if (status & (IP_ERROR | L4_ERROR))
        count(card, XEC);
    return status;
}

/* 7.1.2.8: the most specific of the hashes that MRQC has switched on. */
static void spread(const struct card *card, const uint8_t *bytes, const struct headers *headers,
                   struct arrival *arrival) {
    static const struct {
        uint8_t ip_version, protocol, bit, type;
    } hashes[] = {{4, PROTOCOL_TCP, 16, 1}, {4, PROTOCOL_UDP, 22, 7}, {4, 0, 17, 2},
                  {6, PROTOCOL_TCP, 21, 3}, {6, PROTOCOL_UDP, 23, 8}, {6, 0, 20, 5}};
    for (size_t i = 0; i < sizeof hashes / sizeof *hashes; i++) {
        if (hashes[i].ip_version != headers->ip_version || !(REG(MRQC) & BIT(hashes[i].bit)) ||
            (hashes[i].protocol && hashes[i].protocol != headers->protocol))
            continue;
        uint8_t input[RSS_KEY_SIZE - 4];
        uint32_t ports = hashes[i].protocol ? 4 : 0;
        memcpy(input, bytes + headers->addresses, headers->addresses_length);
        memcpy(input + headers->addresses_length, bytes + headers->l4, ports);
        uint32_t hash = toeplitz((const uint8_t *)&REG(RSSRK), input, headers->addresses_length + ports);
        arrival->queue = ((const uint8_t *)&REG(RETA))[hash % 128] & 0xF;
        arrival->word[0] |= hashes[i].type | (REG(RXCSUM) & REPORT_HASH ? (uint64_t)hash << 32 : 0);
        return;
    }
}

void filters_classify(struct card *card, const struct frame *frame, const struct headers *headers,
                      struct arrival *arrival) {
    bool is_ptp = false;
    if (headers->ip_version) {
        arrival->word[0] = (headers->ip_version == 6 ? BIT(6) : BIT(4)) |
                           (headers->ip_version == 4 && headers->l4 - headers->ip > 20 ? BIT(5) : 0) |
                           (headers->protocol == PROTOCOL_TCP ? BIT(8) : 0) |
                           (headers->protocol == PROTOCOL_UDP ? BIT(9) : 0);
        arrival->word[1] |= check_sums(card, frame->bytes, headers);
        if (BITS(REG(MRQC), 3, 0) == 1)
            spread(card, frame->bytes, headers, arrival);
    } else { /* 7.1.2.3 */
        for (uint32_t i = 0; i < ETHERTYPE_FILTERS; i++) {
            if ((REG(ETQF + 4 * i) & (BIT(31) | 0xFFFF)) != (BIT(31) | headers->ethertype))
                continue;
            arrival->word[0] = BIT(15) | i << 4;
            is_ptp = REG(ETQF + 4 * i) & BIT(30);
            if (REG(ETQS + 4 * i) & BIT(31))
                arrival->queue = BITS(REG(ETQS + 4 * i), 22, 16);
        }
    }
    if (timesync_stamp_received(card, frame, headers, is_ptp))
        arrival->word[1] |= TIMESTAMPED;
}
