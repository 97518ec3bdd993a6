/* A card's life: power-on, the resets, accesses from the bus, and the passing of time. */
#include <stdlib.h>

#include "state.h"

enum { POLLS = 3 }; /* the read that sees a delay end: more than one, so that a driver needs its loop */

struct delay delay_for(const struct card *card, picoseconds time) {
    return (struct delay){POLLS, now(card) + time};
}

bool delay_running(const struct card *card, struct delay delay) {
    return delay.reads && now(card) < delay.due;
}

void delay_polled(struct delay *delay) {
    delay->reads -= delay->reads > 0;
}

void finish_delays(struct card *card) {
    if (!delay_running(card, card->resetting))
        REG(CTRL) &= ~(CTRL_RESET | CTRL_LINK_RESET);
    if (!delay_running(card, card->reading_eeprom) && !(REG(EEC) & EEC_AUTO_READ_DONE)) {
        REG(EEC) |= EEC_AUTO_READ_DONE;
        memcpy(&REG(RAL), card->mac, sizeof card->mac);
        REG(RAH) |= RAH_VALID;
    }
    if (!delay_running(card, card->starting_dma))
        REG(RDRXCTL) |= RDRXCTL_DMA_READY;
    for (unsigned i = 0; i < card->live_count; i++)
        if (card->live[i]->state == QUEUE_STARTING && !delay_running(card, card->live[i]->starting))
            card->live[i]->state = QUEUE_ON;
    link_update(card);
}

static void clear_registers(struct card *card, uint32_t from, uint32_t to) {
    memset(&REG(from), 0, to - from);
}

/* 4.2.1.6.1: every register and queue, but not configuration space. The multicast table and the receive
 * addresses after the first lie in memory on the chip, which keeps what the last driver wrote. */
void software_reset(struct card *card) {
    clear_registers(card, 0, MTA);
    clear_registers(card, MTA + MTA_SIZE, RAL + 8);
    clear_registers(card, RAL + 8 * RECEIVE_ADDRESSES, REGISTER_BAR_SIZE);
    memset(&card->interrupts, 0, sizeof card->interrupts);
    memset(&card->systim, 0, sizeof card->systim);
    memset(&card->high_half, 0, sizeof card->high_half);
    memset(&card->spi, 0, sizeof card->spi);
    memset(&card->i2c, 0, sizeof card->i2c);
    card->i2c.clock = card->i2c.data = true;
    card->oldest = card->newest = card->waiting = 0;
    card->link_up = false;
    queues_reset(card);

    REG(HLREG0) = HLREG0_APPEND_CRC | HLREG0_STRIP_CRC | HLREG0_PAD;
    REG(MAXFRS) = 1518 << 16;
    REG(RXPBSIZE) = PACKET_BUFFER_SIZE;
    REG(TXPBSIZE) = 160 << 10;
    REG(VLNCTRL) = ETHERTYPE_VLAN;
    REG(DMATXCTL) = (uint32_t)ETHERTYPE_VLAN << 16;
    REG(RXMTRL) = 0x319 << 16; /* not 319, the port of PTP: the real card has this slip too */
    REG(AUTOC) = 3 << 13;      /* as the EEPROM sets them: 10 Gbit/s serial, */
    REG(AUTOC2) = 2 << 16;     /* to an SFP+ module */

    card->resetting = delay_for(card, MILLISECOND);
    card->reading_eeprom = card->starting_dma = delay_for(card, 3 * MILLISECOND);
    link_restart(card);
}

/* The bus itself waits for a reset of this kind, so the card is ready at once. */
void function_reset(struct card *card) {
    software_reset(card);
    card->resetting = card->reading_eeprom = card->starting_dma = card->finding_link = (struct delay){0};
    finish_delays(card);
    card->interrupts.other_causes = card->interrupts.other_unsent = 0;
}

void card_power_on(struct card *card) {
    card->report_count = card->fault_count = 0;
    card->tx_allowed = card->rx_allowed = UNLIMITED;
    card->addresses_in_use = 1;
    card->phy.powered_down = card->posing_as;
    clear_registers(card, 0, REGISTER_BAR_SIZE);
    memset(card->msix_table, 0, sizeof card->msix_table);
    config_reset(card);
    function_reset(card);
}

void card_pose_as(struct card *card, uint16_t device_id) {
    card->posing_as = device_id;
    card_power_on(card);
}

struct card *card_new(struct surroundings surroundings, const uint8_t mac[6]) {
    struct card *card = calloc(1, sizeof *card);
    if (!card)
        return NULL;
    card->around = surroundings;
    memcpy(card->mac, mac, sizeof card->mac);
    board_fill_eeprom(card);
    card_set_cable(card, true, 10000);
    card_power_on(card);
    return card;
}

void card_free(struct card *card) {
    card->doorbells = NULL;
    queues_reset(card);
    free(card);
}

uint32_t card_space_size(unsigned space) {
    static const uint32_t sizes[] = {
        [REGISTER_BAR] = REGISTER_BAR_SIZE, [MSIX_BAR] = MSIX_BAR_SIZE, [CONFIG_SPACE] = CONFIG_SPACE_SIZE};
    return space <= CONFIG_SPACE ? sizes[space] : 0;
}

static bool answers(struct card *card, unsigned space, uint32_t offset, unsigned width, bool peek) {
    if (!width || width > 4 || (uint64_t)offset + width > card_space_size(space))
        return false;
    if (space == CONFIG_SPACE)
        return true;
    if (!memory_enabled(card)) {
        if (!peek)
            ERROR("memory-space",
                  "offset %#x of BAR%u was accessed while memory decoding is off, so nothing answered: set "
                  "bit 1 of the PCI command register",
                  offset, space);
        return false;
    }
    if (width != 4 || offset % 4) {
        if (!peek)
            ERROR("access-width",
                  "a %u-byte access at offset %#x of BAR%u was ignored: every register takes aligned "
                  "accesses of 4 bytes (8.2.1)",
                  width, offset, space);
        return false;
    }
    return true;
}

uint32_t card_read(struct card *card, unsigned space, uint32_t offset, unsigned width, bool peek) {
    uint32_t value = 0;
    if (!answers(card, space, offset, width, peek))
        return width < 4 ? BIT(8 * width) - 1 : UINT32_MAX;
    if (space == CONFIG_SPACE)
        memcpy(&value, card->config + offset, width);
    else if (space == REGISTER_BAR)
        value = register_read(card, offset, peek);
    else if (offset < sizeof card->msix_table)
        value = card->msix_table[offset / 4];
    return value;
}

void card_write(struct card *card, unsigned space, uint32_t offset, unsigned width, uint32_t value) {
    if (!answers(card, space, offset, width, false))
        return;
    if (space == CONFIG_SPACE)
        for (unsigned i = 0; i < width; i++)
            config_write(card, offset + i, (uint8_t)(value >> 8 * i));
    else if (space == REGISTER_BAR)
        register_write(card, offset, value);
    else if (offset < sizeof card->msix_table)
        card->msix_table[offset / 4] = value;
}

picoseconds card_run(struct card *card) {
    finish_delays(card);
    for (unsigned i = 0; i < card->live_count; i++)
        queue_fetch(card, card->live[i]); /* those that had to wait for bus mastering */
    receive_run(card);
    picoseconds next = transmit_run(card);
    if (delay_running(card, card->finding_link)) /* the one delay whose end can raise an interrupt */
        next = earlier(next, card->finding_link.due);
    return earlier(next, interrupts_run(card));
}

uint64_t card_progress(const struct card *card) {
    return card->progress;
}

void card_allow(struct card *card, bool transmit, uint64_t frames) {
    *(transmit ? &card->tx_allowed : &card->rx_allowed) = frames;
}
