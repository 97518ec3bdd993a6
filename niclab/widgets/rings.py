"""The Rings widget."""

from __future__ import annotations

from typing import Any

from niclab.widgets import buffers, dials, packets, parts, typed
from niclab.widgets.base import Widget
from niclab.widgets.buffers import Buffer, Piece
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
from niclab.widgets.tree import Child, Node, h
from pydriver.ixgbe.rings import RxInfo, RxStatus
from pydriver.virtio import DescriptorFlags, Feature

MAX_BYTES = 16384  # of a frame, however long its descriptors claim that it is
SHORT_DUMP, LONG_DUMP = 256, 4096
MAX_PIECES = 8  # that are listed
CONTEXT = "This is a context descriptor. It has no buffer. It tells the card where the headers of frames are."
ADDRESS_GONE = "The card's write-back has overwritten the buffer's address. Only the driver still knows it."
STALE = "The driver may have reused this memory since the card returned it."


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
        self._size = 0  # of the queue that was drawn last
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
        part = self._picked[0] if self._picked else "desc"
        self._picked = (part, typed.slot(text, self._size)) if text.strip() else None

    def _do_move(self, by: int) -> None:
        part, slot = self._picked or ("desc", 0)
        self._picked = part, (slot + by) % max(self._size, 1)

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
            return parts.note("The card has no rings yet. They appear here when a driver enables a queue.")
        name = self._queue or "tx"
        if name not in names and f"{name}0" in names:  # on a card with several, "rx" means the first
            name += "0"
        elif not self._queue and name not in names:
            name = next((each for each in names if each.startswith("tx")), names[0])
        chooser = parts.choice("Queue", [(each, each) for each in names], name, "queue")
        if name not in names:
            return [
                h("div.row", chooser),
                parts.note(f"The queue {name!r} is not enabled. The enabled queues are {', '.join(names)}."),
            ]
        try:
            queue = read_queue(name, placements, subject.read, subject.last_used(name))
        except UnreadableError as error:
            return [h("div.row", chooser), parts.warning(str(error))]

        self._size = queue.descriptors.size
        focus, slot = dials.Focus(), None
        detail: Child = h("p.note.live", "Click a slot or a descriptor to see its buffer.")
        if self._picked:
            rings = {each.placement.name: each for each in queue.rings}
            ring, slot = rings.get(f"{name}.{self._picked[0]}", queue.descriptors), self._picked[1]
            if not 0 <= slot < ring.size:
                detail = parts.warning(f"There is no slot {slot}. This ring has slots 0 to {ring.size - 1}.")
            else:
                focus = dials.focus_on(queue, ring, slot)
                detail = self._detail(queue, focus)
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
        return [toolbar, dials.draw_queue(queue, focus, clickable=True), h("div.buffer", detail)]

    def _detail(self, queue: Queue, focus: dials.Focus) -> Child:
        table = queue.descriptors
        number = focus.slots.get(table.placement.name)
        if number is None:
            return parts.warning("This slot names a descriptor beyond the end of the table.")
        owner = table.owners[number]
        title: list[Child] = [
            h("h3", f"Descriptor {number}"),
            h("span", dials.sign(owner), " ", dials.WORDS[owner]),
        ]
        address, remark = None, ""
        if isinstance(queue, IxgbeQueue):
            if queue.is_context(number):
                return [h("div.row", title), parts.note(CONTEXT)]
            if queue.written_back(number):
                title.append(_write_back(table, number))
                address, remark = self._subject.lent_address(queue.name, number), ", from the driver's record"
                if address is None:
                    return [h("div.row", title), parts.note(ADDRESS_GONE)]
        elif not {"addr", "len"} <= table.placement.shape.declared.keys():
            members = ((v.register.name, parts.code(v.register.format(v))) for v in table.values(number))
            return [h("div.row", title), parts.facts(*members)]
        address = address or table.get(number, "addr")
        if not address and owner is Owner.DRIVER:
            return [h("div.row", title), parts.note("It has not been used yet.")]

        header = 0
        if isinstance(queue, SplitQueue):
            features = self._subject.features
            merged = queue.name == "rx" and bool(features & Feature.MRG_RXBUF)
            buffer = buffers.follow(queue, number, self._subject.bytes_at, merged)
            focus.related = {each.descriptor for each in buffer.pieces}
            header = 12 if features & (Feature.VERSION_1 | Feature.MRG_RXBUF) else 10  # VirtIO 1.2, 5.1.6
        else:
            length = queue.buffer_length(number)
            written = length if isinstance(queue, IxgbeQueue) and queue.receives else None
            buffer = Buffer([Piece(f"desc[{number}]", number, address, length, written=written)])
        is_frame = buffer.starts_frame and queue.name.startswith(("rx", "tx"))
        length = queue.buffer_length(number)
        return [
            h("div.row", title, h("span.dim.push", STALE) if owner is Owner.DRIVER else None),
            self._addresses(number, address, length, remark),
            _pieces(buffer, number),
            parts.warning(buffer.problem) if buffer.problem else None,
            self._bytes(buffer, number, header if is_frame else None),
        ]

    def _addresses(self, number: int, address: int, length: int, remark: str) -> Child:
        memory = self._subject.memory(address, 1)
        if memory is None:
            return None
        watched = " in this watcher" if self._subject.device.read_only else ""
        return h(
            "div.row",
            _hop(f"desc[{number}]", parts.plural(length, "byte") if length else "no length"),
            "→",
            _hop(f"device address{remark}", f"{address:#x}"),
            "=",
            _hop(f"virtual address{watched}", f"{memory.virtual_address:#x}"),
        )

    def _bytes(self, buffer: Buffer, chosen: int, header: int | None) -> Child:
        """The whole frame, from the chosen descriptor's part on. Without `header` it is not decoded."""
        data, starts = b"", dict[int, int]()
        for piece in buffer.pieces:
            starts.setdefault(piece.descriptor, len(data))
            content = self._subject.bytes_at(piece.address, min(piece.content, MAX_BYTES - len(data)))
            if content is None:
                who = f"Descriptor {piece.descriptor}" + (f", {piece.name}," if buffer.table else "")
                return parts.warning(
                    f"{who} points at {piece.address:#x}, where the driver has no DMA memory. "
                    "Is that a virtual address?"
                )
            data += content
        if not data:
            is_empty = any(piece.written == 0 for piece in buffer.pieces)
            return parts.note("This buffer is empty. The card will write to it.") if is_empty else None
        first = starts.get(chosen, 0)
        layers = [] if header is None else packets.dissect(data, header)
        dump = packets.draw_bytes(data, layers, LONG_DUMP if self._whole_buffer else SHORT_DUMP, first)
        more = parts.button("Fewer bytes" if self._whole_buffer else "All bytes", "whole_buffer")
        return h("div.contents", dump, more if len(data) - first > SHORT_DUMP else None)


def _hop(what: str, value: str, **attributes: Any) -> Node:
    return h("span.hop", h("span.dim", f"{what} "), parts.code(value), **attributes)


def _pieces(buffer: Buffer, chosen: int) -> Child:
    if not buffer.kind:
        return None

    def described(piece: Piece) -> Node:
        size = parts.plural(piece.length, "byte")
        text = size if piece.written is None else f"{piece.written:,} of {size}"
        if buffer.table and piece.descriptor == buffer.table.descriptor:  # no other table shows an entry
            flags = DescriptorFlags.names(piece.flags)
            return _hop(piece.name, f"{text} at {piece.address:#x}" + (f", {flags}" if flags else ""))
        return _hop(piece.name, text, when={"chosen": piece.descriptor == chosen})

    rest = len(buffer.pieces) - MAX_PIECES
    return h(
        "div.row.parts",
        h("b", f"{buffer.kind}:"),
        map(described, buffer.pieces[:MAX_PIECES]),
        f"and {rest:,} more" if rest > 0 else None,
    )


def _write_back(table: Ring, slot: int) -> Child:
    info, status = table.get(slot, "addr"), table.get(slot, "status")
    hashed = f"{RxInfo.RSS_HASH.extract(info):#010x}" if info & RxInfo.RSS_TYPE else "none"
    return [_hop("written back", RxStatus.names(status)), _hop("RSS hash", hashed)]
