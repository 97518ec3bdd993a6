"""Rules for a device that is up, with sound rings: who is waiting for whom?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from pydriver.diagnosis.chains import buffers, follow, in_order, pending_slots, returned_slots
from pydriver.diagnosis.snapshot import Queue, Rings, Snapshot, Virtio
from pydriver.findings import Finding, counted, virtio_spec
from pydriver.pci import Command
from pydriver.virtio.queue import INDEX_MASK
from pydriver.virtio.registers import NO_VECTOR, Feature, Status
from pydriver.virtio.rings import CONTROL_QUEUE, QUEUE_NAMES, RX_QUEUE, TX_QUEUE, AvailFlags, UsedFlags

FULL_FRAME = 1514


def stalls(snapshot: Snapshot, card: Virtio, explained: Sequence[Finding]) -> list[Finding]:
    """The first reason why each queue stands still, unless `explained` already has one."""
    if card.needs_reset or not (card.status & Status.DRIVER_OK and snapshot.command & Command.BUS_MASTER):
        return []
    found = [*_link(card), *_pool(snapshot, card)]
    # Transmit first: a driver that only sends so far has an empty receive queue, and knows it.
    for queue in sorted(card.queues, key=lambda queue: queue.index == RX_QUEUE):
        if queue.rings is not None and all(each.queue != queue.name for each in (*explained, *found)):
            found += [replace(each, queue=queue.name) for each in islice(_stalls(snapshot, card, queue), 1)]
    found += _absent(card)
    return sorted(found, key=lambda finding: finding.code in ("queue-not-enabled", "no-rx-buffers"))


def _stalls(snapshot: Snapshot, card: Virtio, queue: Queue) -> Iterator[Finding]:
    rings = queue.rings
    assert rings is not None
    yield from _unpublished(card, queue, rings)
    if queue.index == RX_QUEUE:
        yield from _receive(snapshot, card, queue, rings)
    elif rings.outstanding:
        yield _not_taken(snapshot, card, queue, rings)
    elif queue.index == TX_QUEUE and not snapshot.reclaims_on_demand:
        yield from _one_lap_only(rings)


def _link(card: Virtio) -> Iterator[Finding]:
    if not card.link_up:
        yield Finding(
            "link-down",
            "The link is down.",
            "LINK_UP is clear in the network configuration's status.",
            virtio_spec("5.1.4"),
            "Connect the cable: in a VM, see the adapter's settings.",
            register="status",
        )


def _absent(card: Virtio) -> Iterator[Finding]:
    register = "queue_address" if card.legacy else "queue_enable"
    for queue in reversed(card.queues[:CONTROL_QUEUE]):
        if not queue.enabled and not (queue.layout.desc or queue.layout.avail or queue.layout.used):
            verb = "receive" if queue.index == RX_QUEUE else "send"
            yield Finding(
                "queue-not-enabled",
                f"The {queue.name} queue was never set up, so the device cannot {verb}.",
                f"For queue {queue.index}, {register} is 0.",
                virtio_spec("5.1.5"),
                f"Before DRIVER_OK, write {queue.index} to queue_select and give the queue its rings.",
                register=register,
                queue=queue.name,
            )


def _pool(snapshot: Snapshot, card: Virtio) -> Iterator[Finding]:
    if snapshot.pool is None or snapshot.pool[0]:
        return
    evidence = f"None of the pool's {snapshot.pool[1]} buffers is free."
    tx = card.queues[TX_QUEUE]
    if tx.rings and tx.last_used is not None and (sent := (tx.rings.used_idx - tx.last_used) & INDEX_MASK):
        evidence += f" {counted(sent, 'sent frame')} can be taken back from the tx queue's used ring."
    yield Finding(
        "pool-empty",
        "The pool is empty, so there is no buffer to receive into or to send from.",
        evidence,
        virtio_spec("2.7.14"),
        "Look for the leak. Each packet must be freed or sent, also those that tx_batch did not take, and "
        "each sent buffer must go back to the pool when the used ring returns it.",
    )


def _unpublished(card: Virtio, queue: Queue, rings: Rings) -> Iterator[Finding]:
    slot = rings.avail_idx % rings.size
    head = rings.avail[slot]
    filled = sum(piece.len > 0 for piece in rings.descriptors)
    if queue.next_avail is not None:
        waiting = queue.next_avail != rings.avail_idx
    elif rings.outstanding or head >= rings.size or not rings.descriptors[head].len:
        waiting = False
    elif not rings.avail_idx and not any(rings.used):
        # A driver may fill in all of its transmit descriptors in advance.
        waiting = queue.index == RX_QUEUE or filled < rings.size or _rung(card, queue) > 0
    else:
        # The slot's last buffer has come back in the same slot of the used ring, so any other number is new.
        prepared = rings.avail == tuple(range(rings.size)) and rings.avail_idx < rings.size
        waiting = head != rings.used[slot] and bool(in_order(rings)) and not prepared
        waiting = waiting and sorted(rings.avail) != sorted(rings.used)
    if waiting:
        legacy = f" A legacy device takes the ring to have {rings.size} slots, and finds avail.idx by that."
        yield Finding(
            "index-not-advanced",
            f"A buffer is ready on the {queue.name} queue, but avail.idx does not announce it.",
            f"Available slot {slot} names descriptor {head}, which is filled in. avail.idx is still "
            f"{rings.avail_idx}, so the device does not look at that slot.",
            virtio_spec("2.7.13.3"),
            "After a write barrier, add the number of new buffers to avail.idx. Then ring the doorbell."
            + (legacy if card.legacy else ""),
            slot=slot,
            descriptor=head,
        )


def _rung(card: Virtio, queue: Queue) -> int:
    return sum(write.queue == queue.index for write in card.written("queue_notify"))


def _only_rung_early(card: Virtio, queue: Queue) -> bool:
    rung = started = False
    for write in card.writes or ():
        if write.register == "device_status" and write.value & Status.DRIVER_OK:
            started = True
        elif write.register == "queue_notify" and write.queue == queue.index:
            if started:
                return False
            rung = True
    return rung and started


def _not_taken(snapshot: Snapshot, card: Virtio, queue: Queue, rings: Rings) -> Finding:
    """The device has buffers to send. Either it does not know, or it cannot."""
    if queue.held is not None:
        holding = queue.held > 0
    elif card.accepted & Feature.EVENT_IDX:
        holding = rings.avail_event == (rings.used_idx + 1) & INDEX_MASK
    else:  # QEMU asks for no doorbells while it is at work on a queue
        holding = bool(rings.used_flags & UsedFlags.NO_NOTIFY)
    waiting = (
        f"avail.idx is {rings.avail_idx} and used.idx is {rings.used_idx}, which leaves "
        f"{counted(rings.outstanding, 'buffer')} with the device."
    )
    if not holding or queue.index != TX_QUEUE:
        return _no_kick(card, queue, rings, waiting)
    peer = snapshot.peer
    far_end = f" The far end is {peer.name}, held by {peer.holder}." if peer and peer.holder else ""
    return Finding(
        "far-end-not-draining",
        "The device wants to send, but the other end of the cable takes no frames.",
        f"{waiting} It has fetched the first and cannot get rid of it.{far_end}",
        virtio_spec("5.1.6.3"),
        f"Receive at {peer.name if peer else 'the far end'}, or close it. If it is receiving, diagnose it.",
        slot=rings.used_idx % rings.size,
    )


def _no_kick(card: Virtio, queue: Queue, rings: Rings, evidence: str) -> Finding:
    doorbells = card.written("queue_notify")
    code, summary = "no-kick", f"The device has not been told of the new buffers on the {queue.name} queue."
    next_step = f"After advancing avail.idx, write {queue.index} to the queue's doorbell."
    if (
        doorbells
        and (last := doorbells[-1]).queue != queue.index
        and (last.queue is None or last.value == queue.index)
    ):
        code, summary = "wrong-doorbell", f"A doorbell was rung, but not that of the {queue.name} queue."
        reached = "no queue" if last.queue is None else f"the {QUEUE_NAMES[last.queue]} queue"
        evidence += f" The last notification, of the value {last.value}, reached {reached}."
        if not card.legacy:
            next_step += (
                " That is queue_notify_off times notify_off_multiplier bytes into the notify structure."
            )
    elif _only_rung_early(card, queue):
        code, summary = (
            "kick-too-early",
            f"The doorbell of the {queue.name} queue rang only before DRIVER_OK.",
        )
        next_step = "Buffers may be offered before DRIVER_OK, but the doorbell must come after it."
    elif card.writes is not None:
        rung = _rung(card, queue)
        evidence += (
            f" Its doorbell has rung {counted(rung, 'time')}, but not since then."
            if rung
            else " Its doorbell has not rung since the reset."
        )
    slot = rings.used_idx % rings.size
    spec = virtio_spec("2.7.13.4 and 4.1.5.2")
    return Finding(code, summary, evidence, spec, next_step, "queue_notify", slot=slot)


def _receive(snapshot: Snapshot, card: Virtio, queue: Queue, rings: Rings) -> Iterator[Finding]:
    if not rings.outstanding:
        yield _no_buffers(queue, rings)
        return
    offered = f"{counted(rings.outstanding, 'receive buffer')} on offer"
    peer = snapshot.peer
    if peer and peer.sending:
        yield _no_kick(card, queue, rings, f"{peer.name} is held back, with {offered} here.")
    saw_start = any(write.value & Status.DRIVER_OK for write in card.written("device_status"))
    unheard = not _rung(card, queue) or _only_rung_early(card, queue)
    if saw_start and unheard and not returned_slots(rings) and not rings.used_flags & UsedFlags.NO_NOTIFY:
        yield _no_kick(card, queue, rings, f"With {offered}, a frame that came before them stays waiting.")
    needed = card.header_size + FULL_FRAME
    for slot in () if card.accepted & Feature.MRG_RXBUF else pending_slots(rings):
        head = rings.avail[slot]
        if (room := sum(piece.len for piece in buffers(follow(rings.descriptors, head)[0]))) < needed:
            yield Finding(
                "rx-buffer-too-small",
                "A receive buffer is too small for a full frame. One that does not fit is dropped silently.",
                f"The buffer at descriptor {head} has {counted(room, 'byte')}, and the header takes "
                f"{card.header_size} of them.",
                virtio_spec("5.1.6.3.1"),
                f"Give each receive buffer at least {needed} bytes.",
                slot=slot,
                descriptor=head,
            )
    no_vectors = all(each.vector == NO_VECTOR for each in card.queues)
    if no_vectors and not rings.avail_flags & AvailFlags.NO_INTERRUPT:
        yield Finding(
            "no-interrupt-vector",
            "The driver wants receive interrupts, but the queue has no vector to raise.",
            "MSI-X is on and NO_INTERRUPT is clear, while queue_msix_vector is 0xffff.",
            virtio_spec("4.1.5.1.2"),
            "Write a vector's number to queue_msix_vector when you set the queue up; a reset forgets it.",
            register="queue_msix_vector",
        )


def _no_buffers(queue: Queue, rings: Rings) -> Finding:
    evidence = f"avail.idx and used.idx are both {rings.avail_idx}: "
    if not returned_slots(rings):
        evidence += "the device was never given a buffer."
        next_step = "Offer empty buffers with the flag WRITE, advance avail.idx and ring the doorbell."
    else:
        evidence += "the device has filled every buffer that it was given."
        next_step = "Take the frames out of the used ring, and offer a new buffer for each."
        if queue.last_used is not None and (unread := (rings.used_idx - queue.last_used) & INDEX_MASK):
            evidence += f" The driver has yet to take {counted(unread, 'frame')}."
            next_step = "Call rx_batch() or receive(), which also refills the ring."
    summary = "The device has no receive buffer, so it can take no frame."
    return Finding("no-rx-buffers", summary, evidence, virtio_spec("5.1.6.3"), next_step)


def _one_lap_only(rings: Rings) -> Iterator[Finding]:
    """Taking a buffer back leaves no mark in the rings. Never doing so does: sending ends after one lap."""
    if not 1 < rings.used_idx <= rings.size or any(rings.used[rings.used_idx :]):
        return
    chains = [follow(rings.descriptors, head)[0] for head in rings.used[: rings.used_idx]]
    spent = [number for chain in chains for number in {piece.number for piece in chain if piece.len}]
    if len(spent) == len(set(spent)) == rings.size:
        yield Finding(
            "tx-not-reclaimed",
            "Sending stopped just when every descriptor had been used once: none seems to be taken back.",
            f"The device has sent and returned all {rings.used_idx} buffers, which took all {rings.size} "
            "descriptors. If the driver had no more to send, nothing is wrong.",
            virtio_spec("2.7.14"),
            "Before sending, read the used ring up to used.idx, and free each descriptor and buffer in it.",
        )
