/* The link (3.7.4). It depends on this end and the cable alone, so a far end that is closed leaves it up. */
#include "state.h"

#define FORCE_LINK_UP BIT(0) /* AUTOC */
#define LASER_OFF BIT(3)     /* ESDP: the board wires this pin to the module */

enum { SERIAL_10G = 3 };

void card_set_cable(struct card *card, bool plugged, unsigned megabits) {
    if (card->megabits)
        timesync_rebase(card); /* its tick follows the link's speed */
    card->plugged = plugged;
    card->megabits = megabits;
    card->byte_time = 8 * MICROSECOND / megabits;
    link_update(card);
}

void link_restart(struct card *card) {
    card->finding_link = delay_for(card, 2 * MILLISECOND);
}

void link_update(struct card *card) {
    bool lit = card->plugged && !(REG(ESDP) & LASER_OFF) && BITS(REG(AUTOC), 15, 13) == SERIAL_10G &&
               !card->phy.powered_down;
    bool up = (lit || REG(AUTOC) & FORCE_LINK_UP) && !delay_running(card, card->finding_link);
    if (up == card->link_up)
        return;
    card->link_up = up;
    card->wire_free = later(card->wire_free, now(card));
    interrupts_raise(card, CAUSE_LINK);
}

uint32_t link_status(const struct card *card) {
    uint32_t speed = card->megabits == 100 ? 1 : card->megabits == 1000 ? 2 : 3;
    return speed << 28 | (card->link_up ? BIT(30) | BIT(7) : 0);
}
