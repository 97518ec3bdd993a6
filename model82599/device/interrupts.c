/* Interrupts (7.3): causes, masks, throttling, and MSI-X messages.
 *
 * IVAR gives a queue one of 64 causes, which in MSI-X mode is also its vector. EICR and its fellows show the
 * first 16 of them, and above those the other causes, such as the link's.
 */
#include "state.h"

#define MULTIPLE_VECTORS BIT(4) /* GPIE */
#define KEEP_OTHER_CAUSES BIT(5)
#define AUTO_MASK BIT(30)
#define QUEUE_BITS 0x0000FFFFU
#define OTHER_BITS 0x7FFF0000U
#define ENTRY_VALID 0x80U

#define THROTTLE_UNIT (2048 * NANOSECOND) /* ten times that at 100 Mbit/s (8.2.3.5.12) */

static uint32_t entry_of(const struct card *card, const struct queue *queue) {
    return ((const uint8_t *)&REG(IVAR))[2 * queue->number + queue->transmits];
}

bool interrupts_routed(const struct card *card, const struct queue *queue) {
    return entry_of(card, queue) & ENTRY_VALID;
}

static void set_causes(struct card *card, uint64_t queues, uint32_t others) {
    card->interrupts.causes |= queues;
    card->interrupts.unsent |= queues;
    card->interrupts.other_causes |= others;
    card->interrupts.other_unsent |= others;
}

static void clear_causes(struct card *card, uint64_t queues, uint32_t others) {
    card->interrupts.causes &= ~queues;
    card->interrupts.unsent &= ~queues;
    card->interrupts.other_causes &= ~others;
    card->interrupts.other_unsent &= ~others;
}

void interrupts_raise_queue(struct card *card, const struct queue *queue) {
    if (interrupts_routed(card, queue))
        set_causes(card, 1ULL << entry_of(card, queue) % VECTORS, 0);
}

void interrupts_raise(struct card *card, uint32_t cause) {
    set_causes(card, 0, cause);
}

/* Send a message unless EITR holds it back, in which case `next` learns until when. */
static bool send(struct card *card, unsigned vector, picoseconds *next) {
    picoseconds *quiet_until = &card->interrupts.quiet_until[vector];
    if (now(card) < *quiet_until) {
        *next = earlier(*next, *quiet_until);
        return false;
    }
    uint32_t throttle = REG(vector < 24 ? EITR_0 + 4 * vector : EITR_24 + 4 * (vector - 24));
    *quiet_until = now(card) + BITS(throttle, 11, 3) * THROTTLE_UNIT * (card->megabits == 100 ? 10 : 1);
    if (msix_enabled(card) && bus_master(card)) /* a message is a write to memory */
        card->around.interrupt(card->around.context, vector);
    return true;
}

picoseconds interrupts_run(struct card *card) {
    picoseconds next = NEVER;
    bool multiple = REG(GPIE) & MULTIPLE_VECTORS;
    for (uint64_t due = card->interrupts.unsent & card->interrupts.unmasked; due; due &= due - 1) {
        unsigned cause = (unsigned)__builtin_ctzll(due);
        uint64_t bit = 1ULL << cause;
        if (!send(card, multiple ? cause : 0, &next))
            continue;
        card->interrupts.unsent &= ~bit;
        if (multiple && (cause >= 16 || REG(EIAC) & bit))
            clear_causes(card, bit, 0);
        uint64_t masking = (uint64_t)REG(EIAM_EX + 4) << 32 | REG(EIAM_EX) | (REG(EIAM) & QUEUE_BITS);
        if (REG(GPIE) & AUTO_MASK)
            card->interrupts.unmasked &= ~(masking & bit);
    }
    uint32_t others = card->interrupts.other_unsent & card->interrupts.other_unmasked;
    uint32_t entry = multiple ? BITS(REG(IVAR_MISC), 15, 8) : ENTRY_VALID;
    if (others && entry & ENTRY_VALID && send(card, entry % VECTORS, &next))
        card->interrupts.other_unsent &= ~others;
    return next;
}

bool interrupts_read(struct card *card, uint32_t offset, bool peek, uint32_t *value) {
    if (offset == EICR || offset == EICS) {
        *value = (card->interrupts.causes & QUEUE_BITS) | card->interrupts.other_causes;
        if (offset == EICR && !peek)
            clear_causes(card, QUEUE_BITS, REG(GPIE) & KEEP_OTHER_CAUSES ? 0 : OTHER_BITS);
    } else if (offset == EIMS) {
        *value = (card->interrupts.unmasked & QUEUE_BITS) | card->interrupts.other_unmasked;
    } else if (within(offset, EIMS_EX, 8)) {
        *value = (uint32_t)(card->interrupts.unmasked >> 8 * (offset % 8));
    } else {
        return false;
    }
    return true;
}

bool interrupts_write(struct card *card, uint32_t offset, uint32_t value) {
    /* Three registers have a pair of twins that reach all 64 queue causes. */
    bool twin = offset >= EICS_EX;
    uint64_t queues = twin ? (uint64_t)value << 8 * (offset % 8) : value & QUEUE_BITS;
    uint32_t others = twin ? 0 : value & OTHER_BITS;
    if (offset == EICR) {
        clear_causes(card, queues, others);
    } else if (offset == EICS || within(offset, EICS_EX, 8)) {
        set_causes(card, queues, others);
    } else if (offset == EIMS || within(offset, EIMS_EX, 8)) {
        /* A cause that is still set when it is unmasked gets a message, even if it has had one. */
        set_causes(card, card->interrupts.causes & queues & ~card->interrupts.unmasked,
                   card->interrupts.other_causes & others & ~card->interrupts.other_unmasked);
        card->interrupts.unmasked |= queues;
        card->interrupts.other_unmasked |= others;
    } else if (offset == EIMC || within(offset, EIMC_EX, 8)) {
        card->interrupts.unmasked &= ~queues;
        card->interrupts.other_unmasked &= ~others;
    } else {
        return false;
    }
    interrupts_run(card);
    return true;
}
