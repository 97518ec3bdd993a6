"""The pieces of memory that make up one VirtIO frame: a chain, an indirect table, or merged buffers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from niclab.widgets.queues import Owner, SplitQueue
from pydriver.virtio import Descriptor, DescriptorFlags

MAX_ENTRIES = 1024  # QEMU's limit for a chain
MAX_MERGED = 64  # how far back in the used ring the first buffer of a frame is looked for
MERGED_HEADER = struct.Struct("<BB8xH")  # flags, gso_type and num_buffers (VirtIO 1.2, 5.1.6)
LAST_FLAG, LAST_GSO_TYPE = 4, 5

Read = Callable[[int, int], bytes | None]  # from a device address and a length; None if it is no DMA memory


class Piece(NamedTuple):
    name: str  # "desc[3]", or "entry 1" of an indirect table
    descriptor: int  # in the queue's own table
    address: int
    length: int
    flags: int = 0
    written: int | None = None  # by the card, if it is the card that fills this piece

    @property
    def content(self) -> int:
        """How many of its bytes belong to the frame."""
        return self.length if self.written is None else self.written


@dataclass
class Buffer:
    pieces: list[Piece] = field(default_factory=list)
    table: Piece | None = None  # the indirect descriptor, whose entries are among the pieces
    kind: str = ""  # how the pieces belong together
    problem: str = ""
    starts_frame: bool = True


def follow(queue: SplitQueue, descriptor: int, read: Read, merged: bool = False) -> Buffer:
    """All that belongs with a descriptor. `merged` says that the card may spread a frame over buffers."""
    head = queue.head_of(descriptor)
    buffer = _chain(queue, head, read)
    if queue.descriptors.owners[head] is Owner.CARD:  # what the used ring says is about an earlier use
        buffer.pieces = [each._replace(written=each.written and 0) for each in buffer.pieces]
    if not merged or not any(each.written for each in buffer.pieces):
        return buffer
    heads = _merged_heads(queue, head, read)
    if heads is None:
        buffer.starts_frame = False
        buffer.problem = "It is not known where this frame starts, so its bytes are not decoded."
    elif len(heads) > 1:
        pieces = [piece for each in heads for piece in _chain(queue, each, read).pieces]
        return Buffer(pieces, kind=f"One frame in {len(heads)} merged buffers")
    return buffer


def entries(table: bytes, descriptor: int) -> tuple[list[Piece], str]:
    """An indirect table's chain, and what is wrong with it."""
    rows = list(struct.iter_unpack("<QIHH", table[: len(table) - len(table) % Descriptor.size]))
    pieces: dict[int, Piece] = {}
    number = 0
    while number < len(rows) and number not in pieces:
        address, length, flags, link = rows[number]
        pieces[number] = Piece(f"entry {number}", descriptor, address, length, flags)
        if not flags & DescriptorFlags.NEXT:
            return list(pieces.values()), ""
        number = link
    trouble = "has a loop" if number in pieces else f"has no entry {number}"
    return list(pieces.values()), f"The indirect table {trouble}."


def _chain(queue: SplitQueue, head: int, read: Read) -> Buffer:
    table, buffer = queue.descriptors, Buffer()
    for number in queue.chain(head):
        address, length, flags, link = (table.get(number, each) for each in ("addr", "len", "flags", "next"))
        piece = Piece(f"desc[{number}]", number, address, length, flags)
        content = None
        if flags & DescriptorFlags.INDIRECT:
            content = read(address, min(length, MAX_ENTRIES * Descriptor.size))
        if content is not None:
            inner, buffer.problem = entries(content, number)
            buffer.pieces += inner
            buffer.table, buffer.kind = piece, f"An indirect table at {address:#x}"
            break
        buffer.pieces.append(piece)
    else:
        if flags & DescriptorFlags.NEXT:
            trouble = "has a loop" if link < table.size else "leads out of the table"
            buffer.problem = f"The chain {trouble}: descriptor {number} has NEXT, and its next is {link}."
        if len(buffer.pieces) > 1:
            buffer.kind = f"A chain of {len(buffer.pieces)} descriptors"
    # The used ring has one length for all the pieces that the card writes. It fills them in order.
    left = queue.written(head)
    for index, piece in enumerate(buffer.pieces):
        if piece.flags & DescriptorFlags.WRITE and not piece.flags & DescriptorFlags.INDIRECT:
            buffer.pieces[index] = piece._replace(written=min(left, piece.length))
            left -= min(left, piece.length)
    return buffer


def _merged_heads(queue: SplitQueue, head: int, read: Read) -> Sequence[int] | None:
    """The buffers of the frame that `head` is part of (5.1.6.4).

    Only a frame's first buffer has a header, and nothing in memory marks it as the first. But the card
    returns whole frames, so the right start is one from which num_buffers leads exactly to used.idx.
    """
    heads = queue.recently_returned()
    if head not in heads:
        return None
    at = heads.index(head)
    heads, at = heads[max(0, at - MAX_MERGED) :], min(at, MAX_MERGED)
    counts: dict[int, int] = {}

    def count(index: int) -> int:
        if index not in counts:
            counts[index] = _num_buffers(_chain(queue, heads[index], read), read)
        return counts[index]

    for start in range(at + 1):
        frames, index = [], start
        while index < min(len(heads), at + MAX_MERGED) and count(index):
            frames.append(range(index, index := index + count(index)))
        if index == len(heads) or at + MAX_MERGED <= index < len(heads):
            return next([heads[n] for n in frame] for frame in frames if at in frame)
    return None


def _num_buffers(buffer: Buffer, read: Read) -> int:
    """0 if the buffer does not begin with a header."""
    pieces = buffer.pieces[: MERGED_HEADER.size]
    start = b"".join(read(each.address, min(each.content, MERGED_HEADER.size)) or b"" for each in pieces)
    if len(start) < MERGED_HEADER.size:
        return 0
    flags, gso_type, count = MERGED_HEADER.unpack_from(start)
    is_header = flags < 2 * LAST_FLAG and gso_type & 0x7F <= LAST_GSO_TYPE
    is_full = all(each.content == each.length for each in buffer.pieces)
    return int(count) if is_header and (count == 1 or is_full) else 0
