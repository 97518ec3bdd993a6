"""The Rings widget."""

from __future__ import annotations

from niclab.widgets import dials, packets, parts
from niclab.widgets.base import Widget
from niclab.widgets.queues import (
    IxgbeQueue,
    Owner,
    Queue,
    Ring,
    SplitQueue,
    UnreadableError,
    queue_names,
    read_queue,
)
from niclab.widgets.subject import Subject
from niclab.widgets.tree import Child, h
from pydriver.ixgbe.rings import RxInfo, RxStatus
from pydriver.virtio import DescriptorFlags, Feature

MAX_BUFFER = 4096  # of a buffer's bytes, however long a descriptor claims that it is
MAX_CHAIN = 8
CONTEXT = "A context descriptor: it has no buffer, and tells the card where the next frames' headers are."
ADDRESS_GONE = "Write-back has destroyed the buffer's address. Only the driver's own record can have it."


class Rings(Widget):
    """A queue's rings, live. Click a slot to follow it to its buffer.

    `queue` is "tx", "rx" or another of the card's, such as "rx3", and `descriptor` the one to open at.
    """

    _title = "Rings"
    _styles = ("rings", "bytes")
    _subject: Subject

    def __init__(self, source: object, queue: str | None = None, descriptor: int | None = None) -> None:
        super().__init__(Subject(source))
        self._whole_buffer = False
        self.select(queue, descriptor)

    def select(self, queue: str | None, descriptor: int | None = None) -> None:
        """Show a queue, and one of its descriptors. Without one, the tables follow the traffic."""
        self._queue = queue
        self._picked = None if descriptor is None else ("desc", descriptor)

    def _do_queue(self, name: str) -> None:
        self.select(name)

    def _do_pick(self, ring: str, slot: int) -> None:
        self._queue, part = ring.split(".", 1)
        self._picked = part, slot

    def _do_go(self, text: str) -> None:
        self._picked = self._picked[0] if self._picked else "desc", parts.parse_number(text)

    def _do_move(self, by: int) -> None:
        part, slot = self._picked or ("desc", 0)
        self._picked = part, slot + by

    def _do_follow(self) -> None:
        self._picked = None

    def _do_whole_buffer(self) -> None:
        self._whole_buffer = not self._whole_buffer

    def _keys(self) -> dict[str, parts.Action]:
        return {"PageUp": ("move", -dials.ROWS), "PageDown": ("move", dials.ROWS)}

    def _draw(self) -> Child:
        subject = self._subject
        placements = subject.rings()
        names = queue_names(placements)
        if not names:
            return parts.note(
                "The card knows of no rings yet. They appear here once a driver enables a queue."
            )
        name = self._queue or "tx"
        if name not in names and f"{name}0" in names:  # on a card with several, "rx" means the first
            name += "0"
        elif not self._queue and name not in names:
            name = next((each for each in names if each.startswith("tx")), names[0])
        chooser = parts.choice("Queue", [(each, each) for each in names], name, "queue")
        if name not in names:
            return [
                h("div.row", chooser),
                parts.note(f"No queue {name!r} is enabled, only {', '.join(names)}."),
            ]
        try:
            queue = read_queue(name, placements, subject.read, subject.last_used(name))
        except UnreadableError as error:
            return [h("div.row", chooser), parts.warning(str(error))]

        focus, slot = dials.Focus(), None
        if self._picked:
            rings = {each.placement.name: each for each in queue.rings}
            ring = rings.get(f"{name}.{self._picked[0]}", queue.descriptors)
            focus = dials.focus_on(queue, ring, slot := self._picked[1] % ring.size)
        toolbar = h(
            "div.row",
            chooser,
            h("span.dim", f"{name} queue, {queue.descriptors.size:,} slots"),
            h(
                "span.row.push.live",
                parts.button("◀", "move", -dials.ROWS, aria_label="Earlier slots"),
                parts.field("Go to slot", "" if slot is None else slot, "go", placeholder="slot", size=5),
                parts.button("▶", "move", dials.ROWS, aria_label="Later slots"),
                parts.button("Follow traffic", "follow", aria_pressed=str(slot is None).lower()),
            ),
        )
        descriptor = focus.slots.get(queue.descriptors.placement.name)
        detail: Child = h("p.note.live", "Click a slot to follow it to its buffer.")
        if descriptor is not None:
            detail = self._buffer(queue, descriptor)
        elif self._picked:
            detail = parts.warning("This slot names a descriptor beyond the end of the table.")
        return [toolbar, dials.draw_queue(queue, focus, clickable=True), h("div.buffer", detail)]

    def _buffer(self, queue: Queue, first: int) -> Child:
        table, watched = queue.descriptors, self._subject.device.read_only
        owner = table.owners[first]
        heading = h(
            "div.row", h("h3", f"Descriptor {first}"), h("span", dials.sign(owner), " ", dials.WORDS[owner])
        )
        lent_address = None
        if isinstance(queue, IxgbeQueue):
            if queue.is_context(first):
                return [heading, parts.note(CONTEXT)]
            if queue.written_back(first):
                heading = h("div", heading, _write_back(table, first))
                if (lent_address := self._subject.lent_address(queue.name, first)) is None:
                    return [heading, parts.note(ADDRESS_GONE)]
        elif not {"addr", "len"} <= table.placement.shape.declared.keys():
            return [
                heading,
                parts.facts(
                    *((v.register.name, parts.code(v.register.format(v))) for v in table.values(first))
                ),
            ]
        if not (lent_address or table.get(first, "addr")) and owner is Owner.DRIVER:
            return [heading, parts.note("It has not been used yet.")]

        hops, data = list[Child](), b""
        for number in queue.chain(first)[:MAX_CHAIN]:
            address, length = lent_address or table.get(number, "addr"), queue.buffer_length(number)
            memory = self._subject.memory(address, min(max(length, 1), MAX_BUFFER))
            if memory is None:
                lost = f"Descriptor {number} points at {address:#x}, where the driver has no DMA memory."
                return [heading, hops, parts.warning(lost, " Is that a virtual address?")]
            data += memory.read_bytes(0, min(length, memory.size))
            stops = [
                (f"desc[{number}]", parts.plural(length, "byte") if length else "no length"),
                ("device address" + (", from the driver's record" if lent_address else ""), f"{address:#x}"),
                ("virtual address" + (" in this watcher" if watched else ""), f"{memory.virtual_address:#x}"),
            ]
            boxes = [h("span.hop", h("span.dim", f"{what} "), parts.code(value)) for what, value in stops]
            hops.append(h("div.row", boxes[0], "→", boxes[1], "=", boxes[2]))

        filled = queue.filled(first)
        if filled == 0:
            return [heading, hops, parts.note("An empty buffer, for the card to write to.")]
        data = data[:filled]
        is_frame = queue.name.startswith(("rx", "tx"))
        if isinstance(queue, SplitQueue) and table.get(first, "flags") & DescriptorFlags.INDIRECT:
            is_frame = False
        layers = packets.dissect(data, self._header_size(queue)) if is_frame else []
        stale = "The card is done with this buffer, so the driver may have used it for something else since."
        return [
            heading,
            hops,
            packets.draw_bytes(data, layers, MAX_BUFFER if self._whole_buffer else 256),
            parts.button("Fewer bytes" if self._whole_buffer else "All bytes", "whole_buffer")
            if len(data) > 256
            else None,
            parts.note(stale) if owner is Owner.DRIVER else None,
        ]

    def _header_size(self, queue: Queue) -> int:
        """VirtIO 1.2, 5.1.6: twelve bytes, but ten on a legacy device that does not merge buffers."""
        if not isinstance(queue, SplitQueue):
            return 0
        regs = self._subject.regs
        return 10 if "queue_address" in regs and not regs["driver_feature"].peek() & Feature.MRG_RXBUF else 12


def _write_back(table: Ring, slot: int) -> Child:
    info, status = table.get(slot, "addr"), table.get(slot, "status")
    hashed = f"{RxInfo.RSS_HASH.extract(info):#010x}" if info & RxInfo.RSS_TYPE else "none"
    return parts.facts(("written back", parts.code(RxStatus.names(status))), ("RSS hash", parts.code(hashed)))
