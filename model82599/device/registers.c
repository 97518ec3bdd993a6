/* Accesses to the register BAR. A register that no part of the model claims just keeps what is written. */
#include "state.h"

static uint32_t without_alias(uint32_t offset) {
    if (within(offset, OLD_SRRCTL, 16 * 4))
        return RX_QUEUES_0 + (offset - OLD_SRRCTL) / 4 * QUEUE_STRIDE + SRRCTL;
    if (within(offset, OLD_DCA_RXCTRL, 16 * 4))
        return RX_QUEUES_0 + (offset - OLD_DCA_RXCTRL) / 4 * QUEUE_STRIDE + DCA_RXCTRL;
    if (within(offset, OLD_RAL, 16 * 8))
        return offset - OLD_RAL + RAL;
    if (within(offset, OLD_RETA, 128))
        return offset - OLD_RETA + RETA;
    if (within(offset, OLD_RSSRK, RSS_KEY_SIZE))
        return offset - OLD_RSSRK + RSSRK;
    return offset == OLD_MRQC ? MRQC : offset == CTRL_ALIAS ? CTRL : offset;
}

static void note_poll(struct card *card, uint32_t offset) {
    if (offset == CTRL)
        delay_polled(&card->resetting);
    else if (offset == EEC)
        delay_polled(&card->reading_eeprom);
    else if (offset == RDRXCTL)
        delay_polled(&card->starting_dma);
    else if (offset == LINKS)
        delay_polled(&card->finding_link);
}

static struct queue *selected_for_rate_limit(struct card *card) {
    return &card->tx[REG(RTTDQSEL) % QUEUES];
}

uint32_t register_read(struct card *card, uint32_t offset, bool peek) {
    offset = without_alias(offset);
    if (!peek)
        note_poll(card, offset);
    finish_delays(card);

    uint32_t value = 0;
    if (is_counter(offset))
        return counter_read(card, offset, peek);
    struct queue *queue = queue_at(card, offset);
    if (queue)
        return queue_read(card, queue, offset, peek);
    if (interrupts_read(card, offset, peek, &value) || timesync_read(card, offset, peek, &value) ||
        board_read(card, offset, peek, &value))
        return value;
    switch (offset) {
    case STATUS:
        return (card->link_up ? STATUS_LINK_UP : 0) |
               (REG(CTRL) & CTRL_MASTER_DISABLE ? 0 : STATUS_MASTER_ENABLED);
    case LINKS:
        return link_status(card);
    case ANLP1:
        return 1 << 16; /* negotiation has left its first state, which Intel's drivers wait for */
    case SECRXSTAT:
        return BIT(1) | (REG(SECRXCTRL) & SECRXCTRL_HALT ? BIT(0) : 0); /* no IPsec; drained */
    case SECTXSTAT:
        return BIT(1) | BIT(0);
    case RTTBCNRC:
        return selected_for_rate_limit(card)->rate_limit;
    case FDIRCTRL:
        return REG(offset) | BIT(3); /* the flow director says that it is ready, and matches nothing */
    case FDIRCMD:
        return REG(offset) & ~3U;
    default:
        return REG(offset);
    }
}

static void check_receiver_start(struct card *card) {
    if (!(REG(HLREG0) & HLREG0_STRIP_CRC) != !(REG(RDRXCTL) & RDRXCTL_STRIP_CRC))
        ERROR("crc-strip", "RXCTRL.RXEN was set while HLREG0.RXCRCSTRP and RDRXCTL.CRCSTRIP differ, as they "
                           "do after a reset: give both the same value first (8.2.3.8.8)");
    if (!(REG(SECRXCTRL) & SECRXCTRL_HALT))
        WARNING("receive-halt", "RXCTRL.RXEN was set while frames could arrive, which can hang a real card: "
                                "set SECRXCTRL.RX_DIS and wait for SECRXSTAT first (4.6.7.1)");
}

static void limit_rate(struct card *card, uint32_t value) {
    if (value & BIT(31) && !BITS(value, 23, 14)) {
        ERROR("rate-factor",
              "RTTBCNRC got %#x, a factor below 1, and was left alone: the factor is the "
              "link's rate divided by the queue's (7.7.2.1)",
              value);
        return;
    }
    selected_for_rate_limit(card)->rate_limit = value;
    selected_for_rate_limit(card)->next_allowed = 0;
}

static void write_general(struct card *card, uint32_t offset, uint32_t value) {
    switch (offset) {
    case CTRL:
        if (value & (CTRL_RESET | CTRL_LINK_RESET)) {
            software_reset(card);
            value &= CTRL_RESET | CTRL_LINK_RESET;
        }
        break;
    case STATUS:
    case LINKS:
        WARNING("read-only", "the write to offset %#x was ignored: that register is read-only", offset);
        return;
    case RDRXCTL:
        value = (value & ~RDRXCTL_DMA_READY) | (REG(RDRXCTL) & RDRXCTL_DMA_READY);
        break;
    case RXCTRL:
        if (value & ~REG(RXCTRL) & RXCTRL_ENABLE)
            check_receiver_start(card);
        break;
    case FCTRL:
    case RXCSUM:
        if (value != REG(offset) && REG(RXCTRL) & RXCTRL_ENABLE)
            WARNING("filter-while-receiving",
                    "%s was changed while the receiver ran: clear RXCTRL.RXEN first",
                    offset == FCTRL ? "FCTRL" : "RXCSUM");
        break;
    case MRQC:
        if (BITS(value ^ REG(MRQC), 3, 0) && REG(RXCTRL) & RXCTRL_ENABLE)
            WARNING("rss-while-receiving",
                    "RSS was switched on or off while the receiver ran, which a real card does not allow: "
                    "set MRQC.MRQE once, after the reset. What is hashed may change later (7.1.2.8)");
        break;
    case AUTOC:
        if (value & BIT(12))
            link_restart(card);
        value &= ~BIT(12);
        break;
    case RTTBCNRC:
        limit_rate(card, value);
        return;
    default:
        if (within(offset, RAL, RECEIVE_ADDRESSES * 8) && (offset - RAL) / 8 >= card->addresses_in_use &&
            value)
            card->addresses_in_use = (offset - RAL) / 8 + 1;
    }
    REG(offset) = value;
}

void register_write(struct card *card, uint32_t offset, uint32_t value) {
    offset = without_alias(offset);
    finish_delays(card);
    if (offset != CTRL && delay_running(card, card->resetting)) {
        ERROR("write-during-reset",
              "the write to offset %#x was lost, because the card was still resetting: "
              "poll CTRL until RST reads 0 (4.6.3.2)",
              offset);
        return;
    }
    if (is_counter(offset))
        return;
    struct queue *queue = queue_at(card, offset);
    if (queue)
        queue_write(card, queue, offset, value);
    else if (!interrupts_write(card, offset, value) && !timesync_write(card, offset, value) &&
             !board_write(card, offset, value))
        write_general(card, offset, value);
}
