/* Transmit (7.2): choosing a queue, gathering a frame, its time on the wire, and the write-back. */
#include "state.h"

/* The second word of an advanced descriptor (7.2.3.2.4) */
#define TIMESTAMP BIT(19)
#define END_OF_PACKET BIT(24)
#define INSERT_FCS BIT(25)
#define REPORT_STATUS BIT(27)
#define ADVANCED BIT(29)
#define SEGMENTATION BIT(31)
#define DONE (1ULL << 32)

enum { CONTEXT_TYPE = 2, DATA_TYPE = 3 };
enum { LONGEST_BUFFER = 15872, MOST_BUFFERS = 40, PREAMBLE_AND_GAP = 20 };
enum { RATE_LIMITER_MEMORY = 4096 }; /* bytes that a limited queue may catch up after it had to wait */

/* The frame at the head of a queue. */
struct pending {
    struct queue *queue;
    uint32_t descriptors, length;
    uint64_t command;  /* of its first buffer, which speaks for the frame */
    picoseconds ready; /* when the card had all of it, and the rate limiter let it go */
};

picoseconds card_wire_time(const struct card *card, uint32_t length) {
    return (length + FCS_SIZE + PREAMBLE_AND_GAP) * card->byte_time;
}

static uint32_t write_back_threshold(const struct card *card, const struct queue *queue) {
    return BITS(REG(queue->block + QUEUE_CONTROL), 22, 16);
}

static bool refuse(struct card *card, struct queue *queue, uint32_t index, const char *rule,
                   const char *why) {
    ERROR(rule, "transmit queue %u has stopped at descriptor %u: %s (7.2.3.2.4)", queue->number, index, why);
    queue->hung = true;
    return false;
}

static bool check_descriptor(struct card *card, struct queue *queue, uint32_t index) {
    uint64_t word = queue->copies[index].word[1];
    uint32_t type = BITS(word, 23, 20), length = BITS(word, 15, 0);
    if (word & DONE || !word)
        return refuse(
            card, queue, index, "stale-descriptor",
            "it was empty, or had DD set, when the tail passed it. Write both of its words, and only "
            "then move the tail");
    if (!(word & ADVANCED) || (type != DATA_TYPE && type != CONTEXT_TYPE))
        return refuse(card, queue, index, "descriptor-type",
                      "an advanced data descriptor has DEXT set and DTYP 3. The model has no legacy ones");
    if (type == DATA_TYPE && (!length || length > LONGEST_BUFFER))
        return refuse(card, queue, index, "buffer-length", "DTALEN must be from 1 byte to 15.5 KiB");
    return true;
}

/* Returns false unless a whole frame is waiting. */
static bool look_ahead(struct card *card, struct queue *queue, struct pending *frame) {
    *frame = (struct pending){.queue = queue};
    uint32_t buffers = 0;
    for (uint32_t index = queue->head; index != queue->fetched; index = queue_next(queue, index)) {
        if (!check_descriptor(card, queue, index))
            return false;
        const struct descriptor *descriptor = &queue->copies[index];
        frame->descriptors++;
        if (BITS(descriptor->word[1], 23, 20) == CONTEXT_TYPE)
            continue;
        if (!buffers++)
            frame->command = descriptor->word[1];
        frame->length += BITS(descriptor->word[1], 15, 0);
        if (frame->command & SEGMENTATION)
            return refuse(
                card, queue, index, "segmentation",
                "it asks for TCP segmentation, which the model lacks. On Linux: ethtool -K NAME tso off");
        if (buffers + write_back_threshold(card, queue) > MOST_BUFFERS ||
            frame->length > LONGEST_FRAME - FCS_SIZE)
            return refuse(card, queue, index, "frame-size",
                          "a frame has at most 16 KiB, in 40 buffers less WTHRESH. Is EOP missing?");
        if (descriptor->word[1] & END_OF_PACKET) {
            if (BITS(frame->command, 63, 46) != frame->length)
                return refuse(card, queue, index, "payload-length",
                              "PAYLEN in a frame's first descriptor must be the length of the whole frame");
            frame->ready = later(descriptor->fetched, queue->next_allowed);
            return true;
        }
    }
    if (buffers && queue->fetched == queue->tail)
        ERROR("end-of-packet",
              "the tail of transmit queue %u lies inside a frame, so the card waits for the "
              "rest: set EOP in a frame's last descriptor (7.2.3.2.4)",
              queue->number);
    return false;
}

/* The frame that can start first. Queues that are equally ready take turns. */
static bool choose(struct card *card, struct pending *chosen, unsigned *place) {
    bool found = false;
    for (unsigned i = 1; i <= card->live_tx_count; i++) {
        unsigned candidate = card->live_tx_count == 1 ? 0 : (card->last_served + i) % card->live_tx_count;
        struct queue *queue = card->live[candidate];
        struct pending frame;
        if (queue->hung || !look_ahead(card, queue, &frame) || (found && frame.ready >= chosen->ready))
            continue;
        *chosen = frame;
        *place = candidate;
        found = true;
        if (frame.ready <= card->wire_free)
            break;
    }
    return found;
}

static bool gather(struct card *card, const struct pending *pending, struct frame *frame) {
    struct queue *queue = pending->queue;
    for (uint32_t i = 0, index = queue->head; i < pending->descriptors;
         i++, index = queue_next(queue, index)) {
        const struct descriptor *descriptor = &queue->copies[index];
        uint32_t length = BITS(descriptor->word[1], 15, 0);
        if (BITS(descriptor->word[1], 23, 20) == CONTEXT_TYPE)
            queue->contexts[BITS(descriptor->word[1], 36, 36)] = *descriptor;
        else if (dma_copy(card, queue, descriptor->word[0], frame->bytes + frame->length, length, false))
            frame->length += length;
        else
            return false;
    }
    return true;
}

/* The MAC pads the frame and appends its CRC. Without IFCS, the last four bytes go out in the CRC's place. */
static void finish_frame(struct card *card, const struct pending *pending, struct frame *frame) {
    if (frame->length < 17)
        WARNING("short-frame", "transmit queue %u sent a frame of %u bytes: a real card needs at least 17",
                pending->queue->number, frame->length);
    if (!(pending->command & INSERT_FCS) || !(REG(HLREG0) & HLREG0_APPEND_CRC)) {
        frame->length -= frame->length < FCS_SIZE ? frame->length : FCS_SIZE;
        uint32_t crc = ethernet_crc(frame->bytes, frame->length);
        frame->bad_crc = memcmp(&crc, frame->bytes + frame->length, FCS_SIZE) != 0;
    } else if (frame->length < SHORTEST_FRAME && REG(HLREG0) & HLREG0_PAD) {
        memset(frame->bytes + frame->length, 0, SHORTEST_FRAME - frame->length);
        frame->length = SHORTEST_FRAME;
    }
}

/* All but DD is undefined afterwards, so it is wiped: a driver must not count on it. */
static void mark_done(uint64_t *words) {
    words[0] = 0;
    __atomic_store_n(&words[1], DONE, __ATOMIC_RELEASE);
}

static void write_back_group(struct card *card, struct queue *queue) {
    for (; queue->written != queue->head; queue->written = queue_next(queue, queue->written)) {
        uint64_t *words = dma_descriptor(card, queue, queue->written);
        if (!words)
            return;
        mark_done(words);
    }
    interrupts_raise_queue(card, queue);
}

/* 7.2.3.5: only when asked by RS, or in groups of WTHRESH, or as the head's index alone. */
static void write_back(struct card *card, struct queue *queue, uint32_t descriptors) {
    uint32_t threshold = write_back_threshold(card, queue), head_address = REG(queue->block + TDWBAL);
    while (descriptors--) {
        bool asked = queue->copies[queue->head].word[1] & REPORT_STATUS;
        uint64_t *words = queue_finish(card, queue);
        if (!words)
            return;
        if (threshold && !(head_address & 1))
            continue;
        queue->written = queue->head;
        if (!asked)
            continue;
        if (head_address & 1)
            dma_copy(card, queue, (uint64_t)REG(queue->block + TDWBAH) << 32 | (head_address & ~3U),
                     &queue->written, 4, true);
        else
            mark_done(words);
        interrupts_raise_queue(card, queue);
    }
    /* A group that stays short goes out when the timer of the queue's interrupt runs out, if it has one. */
    uint32_t held = queue_distance(queue, queue->written, queue->head);
    if (held && (held >= threshold || (queue->head == queue->tail && interrupts_routed(card, queue))))
        write_back_group(card, queue);
}

static void count_sent(struct card *card, const struct queue *queue, const struct frame *frame) {
    uint32_t set = counter_set(card, queue);
    count(card, TPT);
    count(card, GPTC);
    count_bytes(card, GOTCL, frame->length + FCS_SIZE);
    count(card, QPTC + 4 * set);
    count_bytes(card, QBTC_L + 8 * set, frame->length);
    if (frame->bytes[0] & 1)
        count(card, is_broadcast(frame->bytes) ? BPTC : MPTC);
}

/* 7.7.2.1: a frame, with its CRC but no preamble or gap, is charged its wire time times the factor. */
static void charge(struct card *card, const struct pending *pending, const struct frame *frame) {
    struct queue *queue = pending->queue;
    if (!(queue->rate_limit & BIT(31)))
        return;
    uint64_t scaled_byte =
        card->byte_time * BITS(queue->rate_limit, 23, 0); /* 14 bits of it are a fraction */
    picoseconds waited = earlier(frame->start - pending->ready, RATE_LIMITER_MEMORY * scaled_byte >> 14);
    queue->next_allowed = frame->start - waited + ((frame->length + FCS_SIZE) * scaled_byte >> 14);
}

picoseconds transmit_run(struct card *card) {
    struct pending pending = {0};
    unsigned place = 0;
    while (choose(card, &pending, &place)) {
        struct queue *queue = pending.queue;
        if (!card->link_up || !card->tx_allowed || !(REG(DMATXCTL) & DMATXCTL_ENABLE) ||
            !dma_allowed(card, queue))
            break;
        /* A frame is handled in one piece, once its last bit has reached the far end. */
        struct frame frame = {.bytes = card->outgoing, .start = later(card->wire_free, pending.ready)};
        if (!gather(card, &pending, &frame))
            continue;
        offloads_apply(card, queue, pending.command, &frame);
        finish_frame(card, &pending, &frame);
        picoseconds end = frame.start + card_wire_time(card, frame.length);
        if (end + CABLE_DELAY > now(card))
            return end + CABLE_DELAY;
        if (REG(HLREG0) & HLREG0_LOOPBACK)
            card_receive(card, &frame);
        else if (!card->around.carry(card->around.context, &frame))
            break;
        card->wire_free = end;
        card->last_served = place;
        card->tx_allowed -= card->tx_allowed != UNLIMITED;
        card->progress++;
        if (pending.command & TIMESTAMP)
            timesync_stamp_sent(card, frame.start);
        charge(card, &pending, &frame);
        count_sent(card, queue, &frame);
        write_back(card, queue, pending.descriptors);
    }
    card->wire_free = later(card->wire_free, now(card)); /* time that the wire stood idle is gone */
    return NEVER;
}
