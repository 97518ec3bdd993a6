/* The card's own counters (4.6.5). A read clears them, so the totals are kept here.
 *
 * The byte counters have 36 bits and stop when they are full, which at 10 Gbit/s takes 55 seconds.
 */
#include "ixgbe.h"

/* Two statements, because the low half must be read first, and C does not order the operands of `|`. */
static uint64_t get_both(const struct adapter *adapter, uint32_t low_half, uint32_t high_half) {
    uint64_t low = get(adapter, low_half);
    return low | (uint64_t)get(adapter, high_half) << 32;
}

static void take(const struct adapter *adapter, struct niclab_counters *totals) {
    /* After a reset every queue counts in the first set of queue counters. The port's own counter of received
     * frames is of less use: it includes those that were dropped for lack of room. */
    totals->rx_packets += get(adapter, QPRC);
    totals->rx_bytes += get_both(adapter, QBRC_L, QBRC_H);
    totals->rx_no_descriptor += get(adapter, QPRDC);
    totals->rx_missed += get(adapter, RXMPC);
    totals->rx_crc_errors += get(adapter, CRCERRS);
    uint64_t tx_packets = get(adapter, GPTC);
    totals->tx_packets += tx_packets;
    totals->tx_bytes += get_both(adapter, GOTCL, GOTCH) - CRC_SIZE * tx_packets;
}

void counters_start(const struct adapter *adapter) {
    take(adapter, &(struct niclab_counters){0}); /* what they hold now is not ours */
}

int niclab_counters(struct niclab_nic *nic, struct niclab_counters *counters) {
    const struct ixgbe *queue = ixgbe_for(nic, NICLAB_COUNTERS);
    if (!queue)
        return niclab_error();
    take(queue->adapter, &queue->adapter->totals);
    *counters = queue->adapter->totals;
    return niclab_check_alive(nic);
}
