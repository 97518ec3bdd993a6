/* What receive and transmit queues share: their registers, their rules, and the fetching of descriptors.
 *
 * The card owns the descriptors from the head up to, but not including, the tail (7.1.9, 7.2.3.3).
 */
#include <stdlib.h>

#include "state.h"

static char initial(const struct queue *queue) {
    return queue->transmits ? 'T' : 'R';
}

static void list_live_queues(struct card *card) {
    card->live_count = 0;
    for (unsigned i = 0; i < QUEUES; i++)
        if (card->tx[i].state != QUEUE_OFF)
            card->live[card->live_count++] = &card->tx[i];
    card->live_tx_count = card->live_count;
    for (unsigned i = 0; i < QUEUES; i++)
        if (card->rx[i].state != QUEUE_OFF)
            card->live[card->live_count++] = &card->rx[i];
}

static uint32_t *doorbell(const struct card *card, const struct queue *queue) {
    return &card->doorbells[(queue->block + RING_TAIL) / 4];
}

static void reset(struct card *card, struct queue *queue, bool transmits, unsigned number, uint32_t block) {
    free(queue->copies);
    *queue = (struct queue){.transmits = transmits, .number = number, .block = block};
    if (card->doorbells)
        __atomic_store_n(doorbell(card, queue), 0, __ATOMIC_RELAXED);
}

void queues_reset(struct card *card) {
    for (unsigned n = 0; n < QUEUES; n++) {
        uint32_t block = (n < 64 ? RX_QUEUES_0 : RX_QUEUES_64) + n % 64 * QUEUE_STRIDE;
        reset(card, &card->rx[n], false, n, block);
        reset(card, &card->tx[n], true, n, TX_QUEUES + n * QUEUE_STRIDE);
        REG(block + SRRCTL) = 4 << 8 | 2; /* legacy descriptors, with buffers of 2 KiB */
        REG(block + DCA_RXCTRL) = BIT(12);
    }
    list_live_queues(card);
}

struct queue *queue_at(struct card *card, uint32_t offset) {
    if (within(offset, TX_QUEUES, QUEUES * QUEUE_STRIDE))
        return &card->tx[(offset - TX_QUEUES) / QUEUE_STRIDE];
    if (within(offset, RX_QUEUES_0, 64 * QUEUE_STRIDE))
        return &card->rx[(offset - RX_QUEUES_0) / QUEUE_STRIDE];
    if (within(offset, RX_QUEUES_64, 64 * QUEUE_STRIDE))
        return &card->rx[64 + (offset - RX_QUEUES_64) / QUEUE_STRIDE];
    return NULL;
}

uint32_t queue_read(struct card *card, struct queue *queue, uint32_t offset, bool peek) {
    switch (offset - queue->block) {
    case RING_HEAD:
        return queue->head;
    case RING_TAIL:
        return queue->tail;
    case QUEUE_CONTROL:
        if (!peek) {
            delay_polled(&queue->starting);
            finish_delays(card);
            queue->confirmed = queue->state == QUEUE_ON;
        }
        return REG(offset) | (queue->state == QUEUE_ON ? QUEUE_ENABLE : 0);
    default:
        return REG(offset);
    }
}

static bool transmit_may_start(struct card *card, const struct queue *queue, uint32_t control) {
    if (BITS(control, 6, 0) && !BITS(control, 14, 8))
        WARNING("prefetch-thresholds", "TXDCTL of queue %u has a PTHRESH but no HTHRESH: set both or neither",
                queue->number);
    if (!(REG(DMATXCTL) & DMATXCTL_ENABLE))
        ERROR("transmit-order", "transmit queue %u stays off: set DMATXCTL.TE before TXDCTL.ENABLE (4.6.8.1)",
              queue->number);
    else if (queue->number >= 64 && !REG(MTQC))
        ERROR("queue-number", "transmit queue %u stays off: with MTQC at 0 there are 64 queues (7.2.1.2)",
              queue->number);
    else
        return true;
    return false;
}

static bool receive_may_start(struct card *card, const struct queue *queue) {
    uint32_t kibibytes = BITS(REG(queue->block + SRRCTL), 4, 0),
             type = BITS(REG(queue->block + SRRCTL), 27, 25);
    if (type == 0)
        WARNING("legacy-descriptors",
                "receive queue %u writes back in the legacy format: for advanced "
                "descriptors, set SRRCTL.DESCTYPE to 1 (7.1.6)",
                queue->number);
    if (kibibytes < 1 || kibibytes > 16)
        ERROR("buffer-size", "receive queue %u stays off: SRRCTL.BSIZEPACKET is %u, and must be 1 to 16 KiB",
              queue->number, kibibytes);
    else if (type > 1)
        ERROR("header-split",
              "receive queue %u stays off: SRRCTL.DESCTYPE is %u, and the model does not "
              "split headers. Use 1 (7.1.10)",
              queue->number, type);
    else
        return true;
    return false;
}

static bool ring_may_start(struct card *card, const struct queue *queue, uint32_t bytes) {
    if (!(REG(RDRXCTL) & RDRXCTL_DMA_READY))
        ERROR("dma-not-ready", "%s queue %u stays off: after a reset, wait for RDRXCTL.DMAIDONE (4.6.3)",
              direction(queue), queue->number);
    else if (!bytes || bytes % 128 || bytes > MOST_DESCRIPTORS * DESCRIPTOR_SIZE)
        ERROR("ring-length",
              "%s queue %u stays off: %cDLEN is %u. It counts bytes, 16 for each descriptor, "
              "and must be a multiple of 128, for at most 8192 descriptors",
              direction(queue), queue->number, initial(queue), bytes);
    else if (queue->head >= bytes / DESCRIPTOR_SIZE || queue->tail >= bytes / DESCRIPTOR_SIZE)
        ERROR("stale-indices",
              "%s queue %u stays off: its head (%u) or tail (%u) lies outside the ring. "
              "Write 0 to both first",
              direction(queue), queue->number, queue->head, queue->tail);
    else
        return true;
    return false;
}

static void switch_on(struct card *card, struct queue *queue, uint32_t control) {
    uint32_t bytes = REG(queue->block + RING_LENGTH);
    if (!queue->transmits)
        queue->head = 0;
    if (!ring_may_start(card, queue, bytes) ||
        !(queue->transmits ? transmit_may_start(card, queue, control) : receive_may_start(card, queue)))
        return;
    queue->size = bytes / DESCRIPTOR_SIZE;
    queue->copies = calloc(queue->size, sizeof *queue->copies);
    if (!queue->copies)
        return;
    queue->base = (uint64_t)REG(queue->block + RING_BASE_HIGH) << 32 | REG(queue->block + RING_BASE_LOW);
    queue->written = queue->fetched = queue->head;
    queue->ring_window = queue->buffer_window = (struct window){0};
    memset(queue->contexts, 0, sizeof queue->contexts);
    queue->starting = delay_for(card, 100 * MICROSECOND);
    queue->state = QUEUE_STARTING;
}

static void switch_off(struct queue *queue) {
    free(queue->copies);
    queue->copies = NULL;
    queue->state = QUEUE_OFF;
    queue->confirmed = queue->hung = false;
}

/* Returns whether the tail moved. */
static bool move_tail(struct card *card, struct queue *queue, uint32_t tail) {
    if (tail == queue->tail)
        return true;
    if (!queue->confirmed && (tail || queue->state != QUEUE_OFF)) {
        ERROR("tail-before-enable",
              "%cDT of queue %u was set to %u before the driver had read "
              "%cXDCTL.ENABLE as 1, so a card may ignore it: enable the queue, poll the "
              "bit, and then move the tail (%s)",
              initial(queue), queue->number, tail, initial(queue), queue->transmits ? "4.6.8.1" : "4.6.7.1");
        if (queue->state != QUEUE_ON)
            return false;
    }
    if (queue->state == QUEUE_ON && tail >= queue->size) {
        ERROR("tail-range",
              "%cDT of queue %u was set to %u, which was ignored: in a ring of %u descriptors "
              "the tail goes from %u back to 0",
              initial(queue), queue->number, tail, queue->size, queue->size - 1);
        return false;
    }
    if (queue->state == QUEUE_ON &&
        queue_distance(queue, queue->head, tail) < queue_distance(queue, queue->head, queue->tail)) {
        ERROR("tail-overtakes-head",
              "%cDT of queue %u went from %u to %u with the head at %u, which was "
              "ignored: the tail must not go back, nor catch up with the head, since "
              "equal indices mean an empty ring. Leave one slot unused",
              initial(queue), queue->number, queue->tail, tail, queue->head);
        return false;
    }
    queue->tail = tail;
    queue_fetch(card, queue);
    return true;
}

static void write_ring_register(struct card *card, struct queue *queue, uint32_t offset, uint32_t value) {
    uint32_t which = offset - queue->block;
    if (queue->state != QUEUE_OFF) {
        /* Several drivers write 0 to the head just after enabling, which changes nothing. */
        if (value != (which == RING_HEAD ? queue->head : REG(offset)))
            ERROR("ring-while-on",
                  "the %s of %s queue %u was written while the queue was on, which was "
                  "ignored: set a ring up first, and enable it last",
                  which == RING_HEAD     ? "head"
                  : which == RING_LENGTH ? "length"
                                         : "base address",
                  direction(queue), queue->number);
    } else if (which == RING_HEAD) {
        queue->head = value & 0xFFFF;
    } else if (which == RING_BASE_LOW && value % 128) {
        ERROR("ring-alignment",
              "%cDBAL of queue %u got %#x, and dropped its low 7 bits: a ring must be "
              "aligned to 128 bytes",
              initial(queue), queue->number, value);
        REG(offset) = value & ~127U;
    } else {
        REG(offset) = value;
    }
}

void queue_write(struct card *card, struct queue *queue, uint32_t offset, uint32_t value) {
    switch (offset - queue->block) {
    case RING_TAIL:
        if (move_tail(card, queue, value) && card->doorbells)
            __atomic_store_n(doorbell(card, queue), value, __ATOMIC_RELAXED);
        break;
    case QUEUE_CONTROL:
        REG(offset) = value & ~(QUEUE_ENABLE | BIT(26)); /* bit 26 flushes, and clears itself */
        if (!(value & QUEUE_ENABLE))
            switch_off(queue);
        else if (queue->state == QUEUE_OFF)
            switch_on(card, queue, value);
        list_live_queues(card);
        break;
    case RING_BASE_LOW:
    case RING_BASE_HIGH:
    case RING_LENGTH:
    case RING_HEAD:
        write_ring_register(card, queue, offset, value);
        break;
    default:
        REG(offset) = value;
    }
}

void card_share_doorbells(struct card *card, uint32_t *words) {
    card->doorbells = words;
    queues_reset(card);
}

static bool hear(struct card *card, struct queue *queue) {
    uint32_t tail = __atomic_load_n(doorbell(card, queue), __ATOMIC_ACQUIRE);
    if (tail == queue->tail)
        return false;
    /* A store that is ignored is taken back, so that the same store is noticed again later. */
    if (!memory_enabled(card) || !move_tail(card, queue, tail))
        __atomic_compare_exchange_n(doorbell(card, queue), &tail, queue->tail, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED);
    return true;
}

bool card_hear_doorbells(struct card *card, bool all) {
    bool rang = false;
    if (!card->doorbells)
        return false;
    for (unsigned i = 0; i < (all ? 2 * QUEUES : card->live_count); i++)
        rang |= hear(card, !all ? card->live[i] : i < QUEUES ? &card->rx[i] : &card->tx[i - QUEUES]);
    return rang;
}

bool card_has_queues_on(const struct card *card) {
    return card->live_count;
}

/* A real card fetches whenever it likes. This one does at once, the worst moment for a driver that is late.
 */
void queue_fetch(struct card *card, struct queue *queue) {
    if (queue->fetched == queue->tail || queue->state != QUEUE_ON || queue->hung || !dma_allowed(card, queue))
        return;
    for (; queue->fetched != queue->tail; queue->fetched = queue_next(queue, queue->fetched)) {
        const volatile uint64_t *words = dma_descriptor(card, queue, queue->fetched);
        if (!words)
            return;
        struct descriptor *copy = &queue->copies[queue->fetched];
        *copy = (struct descriptor){{words[0], words[1]}, now(card)};
        if (!queue->transmits && copy->word[1] & 1 && BITS(REG(queue->block + SRRCTL), 27, 25)) {
            ERROR("stale-descriptor",
                  "receive queue %u has stopped: descriptor %u still held a write-back "
                  "(DD is 1) when the tail passed it. Write both of its words, and only "
                  "then move the tail (7.1.6.1)",
                  queue->number, queue->fetched);
            queue->hung = true;
            return;
        }
    }
}

/* Move the head past a descriptor. Returns where it lies, for a write-back. */
uint64_t *queue_finish(struct card *card, struct queue *queue) {
    uint64_t *words = dma_descriptor(card, queue, queue->head);
    if (!words)
        return NULL;
    if (memcmp(words, queue->copies[queue->head].word, DESCRIPTOR_SIZE) != 0)
        ERROR("descriptor-changed",
              "descriptor %u of %s queue %u was changed after the tail had passed it, "
              "and the card used the old contents: finish a descriptor before moving the "
              "tail, and leave it alone until it is done",
              queue->head, direction(queue), queue->number);
    queue->head = queue_next(queue, queue->head);
    return words;
}
