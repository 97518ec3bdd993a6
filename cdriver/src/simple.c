/* The simple calls, which wait and copy. They are built on the batched ones. */
#include <string.h>

#include "deadline.h"
#include "nic.h"

static int stalled(struct niclab_nic *nic, double timeout) {
    int unsent = niclab_reclaim_sent(nic);
    if (unsent < 0 || niclab_check_alive(nic) < 0)
        return niclab_error();
    return fail(NICLAB_DEVICE_TIMEOUT_ERROR, "%s still holds %d unsent frames after waiting %g s. %s",
                nic->name, unsent, timeout, nic->ops->why_stalled);
}

int niclab_send(struct niclab_nic *nic, const void *frame, size_t length, double timeout) {
    if ((!nic->link_was_up && niclab_wait_for_link(nic, LINK_TIMEOUT) < 0) || niclab_reclaim_sent(nic) < 0)
        return niclab_error();
    struct niclab_packet *packet = niclab_packet_alloc(nic->device->lab, frame, length);
    if (!packet)
        return niclab_error();
    int queued;
    struct deadline deadline = deadline_in(timeout);
    do
        queued = niclab_tx_batch(nic, &packet, 1);
    while (queued == 0 && keep_waiting(&deadline));
    if (queued == 1)
        return 0;
    niclab_packet_free(packet);
    return queued < 0 ? queued : stalled(nic, timeout);
}

int niclab_flush(struct niclab_nic *nic, double timeout) {
    int unsent;
    for (struct deadline deadline = deadline_in(timeout); (unsent = niclab_reclaim_sent(nic)) > 0;)
        if (!keep_waiting(&deadline))
            return stalled(nic, timeout);
    return unsent;
}

int niclab_receive(struct niclab_nic *nic, uint8_t frame[NICLAB_MAX_FRAME], double timeout) {
    double end = niclab_now() + timeout;
    struct niclab_packet *packet;
    int count;
    while ((count = niclab_rx_batch(nic, &packet, 1)) == 0) {
        int ready = niclab_wait(nic, end - niclab_now());
        if (ready <= 0)
            return ready;
    }
    if (count < 0)
        return count;
    int length = (int)packet->length;
    memcpy(frame, packet->data, packet->length);
    niclab_packet_free(packet);
    return length;
}

int niclab_wait(struct niclab_nic *nic, double timeout) {
    int ready;
    struct deadline deadline = deadline_in(timeout);
    do
        ready = nic->mode == NICLAB_POLL ? nic->ops->rx_ready(nic)
                                         : interrupts_wait(&nic, 1, deadline.at - niclab_now());
    while (ready == 0 && keep_waiting(&deadline));
    return ready == 0 ? niclab_check_alive(nic) : ready;
}
