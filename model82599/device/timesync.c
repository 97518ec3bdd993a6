/* IEEE 1588 (7.9): the card's clock, and one timestamp at a time in each direction. */
#include "state.h"

#define STAMP_HELD BIT(0)
#define STAMPING BIT(4)

enum { V2_ETHERNET = 0, V1_UDP = 1, V2_BOTH = 2, V2_EVENTS = 5 }; /* what TSYNCRXCTL selects */

/* Every `period` ticks SYSTIM grows by `increment`. A tick is 64 bits on the wire: 6.4 ns at 10 Gbit/s. */
static picoseconds step_of(const struct card *card) {
    return BITS(REG(TIMINCA), 31, 24) * (8 * card->byte_time);
}

static uint64_t systim_at(const struct card *card, picoseconds when) {
    picoseconds step = step_of(card);
    uint64_t steps = step ? when / step - card->systim.since / step : 0;
    return card->systim.value + steps * BITS(REG(TIMINCA), 23, 0);
}

void timesync_rebase(struct card *card) {
    card->systim.value = systim_at(card, now(card));
    card->systim.since = now(card);
}

static bool stamp(struct card *card, uint32_t control, uint32_t low, uint32_t high, picoseconds when) {
    if ((REG(control) & (STAMPING | STAMP_HELD)) != STAMPING)
        return false;
    uint64_t time = systim_at(card, when);
    REG(low) = (uint32_t)time;
    REG(high) = (uint32_t)(time >> 32);
    REG(control) |= STAMP_HELD;
    return true;
}

void timesync_stamp_sent(struct card *card, picoseconds when) {
    stamp(card, TSYNCTXCTL, TXSTMPL, TXSTMPH, when);
}

static bool is_selected(const struct card *card, const uint8_t *message, uint32_t length, bool over_udp) {
    uint32_t kind = BITS(REG(TSYNCRXCTL), 3, 1);
    if (length < 2)
        return false;
    unsigned type = message[0] & 0xF, version = message[1] & 0xF;
    if (kind == V1_UDP)
        return over_udp && version == 1 && length > 32 && message[32] == BITS(REG(RXMTRL), 7, 0);
    if (kind == V2_EVENTS)
        return version == 2 && type < 8;
    return (kind == V2_BOTH || (kind == V2_ETHERNET && !over_udp)) && version == 2 &&
           type == BITS(REG(RXMTRL), 11, 8);
}

bool timesync_stamp_received(struct card *card, const struct frame *frame, const struct headers *headers,
                             bool by_ethertype) {
    if (!(REG(TSYNCRXCTL) & STAMPING))
        return false;
    bool over_udp = headers->protocol == PROTOCOL_UDP &&
                    big_endian_16(frame->bytes + headers->l4 + 2) == BITS(REG(RXMTRL), 31, 16);
    uint32_t message = over_udp ? headers->l4 + 8 : headers->ip;
    return (over_udp || by_ethertype) &&
           is_selected(card, frame->bytes + message, frame->length - message, over_udp) &&
           stamp(card, TSYNCRXCTL, RXSTMPL, RXSTMPH, frame->start + CABLE_DELAY);
}

bool timesync_read(struct card *card, uint32_t offset, bool peek, uint32_t *value) {
    if (offset == SYSTIML || (offset == SYSTIMH && peek)) {
        uint64_t time = systim_at(card, now(card));
        *value = (uint32_t)(offset == SYSTIML ? time : time >> 32);
        if (!peek) /* reading the low half latches the high one */
            REG(SYSTIMH) = (uint32_t)(time >> 32);
        return true;
    }
    if (!peek && (offset == TXSTMPH || offset == RXSTMPH))
        REG(offset == TXSTMPH ? TSYNCTXCTL : TSYNCRXCTL) &= ~STAMP_HELD;
    return false;
}

bool timesync_write(struct card *card, uint32_t offset, uint32_t value) {
    switch (offset) {
    case SYSTIML:
        timesync_rebase(card);
        card->systim.value = (card->systim.value & ~0xFFFFFFFFULL) | value;
        return true;
    case SYSTIMH:
        timesync_rebase(card);
        card->systim.value = (uint64_t)value << 32 | (uint32_t)card->systim.value;
        return true;
    case TIMINCA:
        timesync_rebase(card);
        REG(offset) = value;
        return true;
    case TSYNCTXCTL:
    case TSYNCRXCTL:
        REG(offset) = (value & ~STAMP_HELD) | (REG(offset) & STAMP_HELD);
        return true;
    default:
        return offset == TXSTMPL || offset == TXSTMPH || offset == RXSTMPL || offset == RXSTMPH;
    }
}
