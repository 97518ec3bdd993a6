/* What the card adds to a frame that it sends: checksums (7.2.5) and a VLAN tag (7.4.3.1).
 *
 * It parses nothing. A context descriptor tells it where the headers are.
 */
#include "state.h"

#define INSERT_VLAN BIT(30)
#define IP_CHECKSUM (1ULL << 40)
#define L4_CHECKSUM (1ULL << 41)

enum { L4_UDP, L4_TCP };

/* The sum takes in the field itself. That is why a driver zeroes IP's, and puts the sum of the pseudo-header
 * into that of TCP or UDP. */
static void insert_checksum(uint8_t *first, uint32_t length, uint32_t field, bool never_zero) {
    uint16_t checksum = (uint16_t)~internet_sum(first, length, 0);
    if (!checksum && never_zero)
        checksum = 0xFFFF;
    memcpy(first + field, &checksum, sizeof checksum);
}

void offloads_apply(struct card *card, const struct queue *queue, uint64_t command, struct frame *frame) {
    if (!(command & (INSERT_VLAN | IP_CHECKSUM | L4_CHECKSUM)))
        return;
    const struct descriptor *context = &queue->contexts[BITS(command, 36, 36)];
    if (!context->word[1]) {
        ERROR("no-context",
              "a frame on transmit queue %u asked for an offload and left without it: queue a "
              "context descriptor with the same IDX first (7.2.3.2.3)",
              queue->number);
        return;
    }
    uint32_t ip = BITS(context->word[0], 15, 9), ip_length = BITS(context->word[0], 8, 0),
             l4 = ip + ip_length;
    uint32_t protocol = BITS(context->word[1], 12, 11), field = protocol == L4_TCP ? 16 : 6;
    if ((command & IP_CHECKSUM &&
         (ip_length < 20 || l4 > frame->length || !BITS(context->word[1], 10, 10))) ||
        (command & L4_CHECKSUM && (protocol > L4_TCP || l4 + field + 2 > frame->length))) {
        ERROR("wrong-context",
              "a frame of %u bytes on transmit queue %u left without its checksums: its "
              "context has MACLEN %u, IPLEN %u, IPV4 %u and L4T %u, which do not fit it "
              "(7.2.3.2.3)",
              frame->length, queue->number, ip, ip_length, BITS(context->word[1], 10, 10), protocol);
        return;
    }
    if (command & IP_CHECKSUM)
        insert_checksum(frame->bytes + ip, ip_length, 10, false);
    if (command & L4_CHECKSUM)
        insert_checksum(frame->bytes + l4, frame->length - l4, field, protocol == L4_UDP);
    if (command & INSERT_VLAN && frame->length >= 12) {
        uint32_t tag = __builtin_bswap32((REG(DMATXCTL) & 0xFFFF0000) | BITS(context->word[0], 31, 16));
        memmove(frame->bytes + 16, frame->bytes + 12, frame->length - 12);
        memcpy(frame->bytes + 12, &tag, sizeof tag);
        frame->length += sizeof tag;
    }
}
