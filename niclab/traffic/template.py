"""A frame that Scapy built once, and the arithmetic that makes a block of different frames from it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from niclab.traffic.errors import TrafficError
from niclab.traffic.frames import TAG, Frames, Numbers
from niclab.traffic.layout import Checksum, Layout, Place, layers_of, name_of
from niclab.units import MIN_SIZE
from pydriver.pool import MAX_FRAME

TILE = 32  # Frames that are copied as one, since starting a copy costs more than a short frame's bytes.
Name = str | tuple[int, int]


class Piece(NamedTuple):
    """As much of a field as one store can write."""

    offset: int
    width: int
    shift: int  # From the value's lowest bit to the piece's. Negative if the field ends inside a byte.
    mask: int  # The bits of the piece that are the field's.
    whole: bool  # The value is the piece, just as it is.


def _pieces(place: Place, borders: set[int]) -> list[Piece]:
    """No piece crosses one of `borders`, so each lies wholly inside or outside what a checksum covers."""
    pieces, offset, end = [], place.bytes.start, place.bytes.stop
    while offset < end:
        room = min(border for border in borders | {end} if border > offset) - offset
        width = 4 if room >= 4 else min(room, 2)
        shift = place.start + place.bits - 8 * (offset + width)
        ones = (1 << place.bits) - 1
        mask = (ones >> shift if shift >= 0 else ones << -shift) & ((1 << 8 * width) - 1)
        pieces.append(Piece(offset, width, shift, mask, whole=mask == ones and not shift))
        offset += width
    return pieces


class Template:
    """One packet at one size, with the fields that will vary. If numbered, the tag's two come last."""

    def __init__(self, packet: Any, size: int | None, names: Sequence[Name], numbered: bool) -> None:
        layout = Layout(_resized(packet, size, numbered))
        self.frame = layout.frame
        self.places = [layout.find(name) for name in names]
        labels = [str(name) for name in names]
        if numbered:
            tag = 8 * (len(self.frame) - TAG.itemsize)
            self.places += [Place(tag, 16), Place(tag + 16, 32)]
            labels += ["the sequence number"] * 2
        _refuse_overlaps(self.places, labels)
        varied = {offset for place in self.places for offset in place.bytes}
        # A checksum that the script itself varies is the script's business.
        self._checksums = [each for each in layout.checksums() if each.offset not in varied]
        for checksum in self._checksums:
            for place, label in zip(self.places, labels, strict=True):
                if not checksum.known and any(map(checksum.includes, place.bytes)):
                    fix = "vary another field" if label in map(str, names) else "give numbered=False"
                    raise TrafficError(
                        f"{label} would change a checksum of {checksum.layer} that the generator cannot "
                        f"work out: {fix}"
                    )
        parts = [part for checksum in self._checksums for part in checksum.covers]
        borders = {border for part in parts for border in (part.start, part.stop)}
        self._pieces = [_pieces(place, borders) for place in self.places]

    def render(self, count: int, values: Sequence[Numbers]) -> Frames:
        """`count` frames, given an array of values for each field."""
        size = len(self.frame)
        tiles = np.full(-(-count // TILE), np.void(self.frame * TILE))
        rows = tiles.view(np.uint8)[: count * size].reshape(count, size)
        frames = Frames(rows, np.full(count, size, np.uint16))
        # For each piece that was written, by how much it made the sum of the frame's 16-bit words grow.
        growths: list[tuple[int, Numbers]] = []
        for pieces, value in zip(self._pieces, values, strict=True):
            for offset, width, shift, mask, whole in pieces:
                bits = value if whole else (value >> shift if shift >= 0 else value << -shift) & mask
                bits = bits.astype(np.uint32, copy=False)
                column = _column(frames, offset, width)
                column[:] = bits if mask + 1 == 1 << 8 * width else column ^ (column & mask) | bits
                growths.append((offset, _growth(self._read(offset, width) & mask, bits, offset + width)))
        for checksum in self._checksums:
            if changes := [growth for offset, growth in growths if checksum.includes(offset)]:
                updated = self._update(checksum, changes, frames)
                _column(frames, checksum.offset, 2)[:] = updated
                if any(outer.includes(checksum.offset) for outer in self._checksums if outer != checksum):
                    growths.append((checksum.offset, _growth(self._read(checksum.offset, 2), updated, 0)))
        return frames

    def _read(self, offset: int, width: int) -> int:
        return int.from_bytes(self.frame[offset : offset + width])

    def _update(self, checksum: Checksum, growths: list[Numbers], frames: Frames) -> Numbers:
        """RFC 1624: a checksum falls by as much as the words under it grew."""
        # With a multiple of 0xffff added, which changes nothing but keeps it above zero.
        total: Any = self._read(checksum.offset, 2) + 2 * 0xFFFF * len(growths)
        for growth in growths:
            total = total - growth
        updated = _reduced(total)
        # 0 and 0xffff are the same number. In UDP 0 means no checksum, and zeros alone do not add up.
        if checksum.layer == "UDP":
            updated[updated == 0] = 0xFFFF
        elif checksum.layer == "ICMP":
            _column(frames, checksum.offset, 2)[:] = 0
            updated[~frames.rows[:, checksum.covers[0].start :].any(axis=1)] = 0xFFFF
        return updated


def _reduced(numbers: Numbers) -> Numbers:
    """Modulo 0xffff, which is a checksum's arithmetic. NumPy divides much faster than it takes remainders."""
    return np.asarray(numbers - numbers // 0xFFFF * 0xFFFF)


def _growth(old: int, new: Numbers, end: int) -> Numbers:
    # 2**16 is 1 in this arithmetic, so all that matters of a piece's place is whether it ends in mid-word.
    growth = _reduced(new) + -old % 0xFFFF
    return _reduced(growth << 8) if end % 2 else growth  # Less than twice 0xffff, either way.


def _column(frames: Frames, offset: int, width: int) -> Numbers:
    """The big-endian number at one offset of every frame, to read or to assign."""
    return np.ndarray(len(frames), f">u{width}", frames.rows.data, offset, frames.rows.strides[:1])


def _resized(packet: Any, size: int | None, numbered: bool) -> Any:
    """The payload is lengthened with zeros, so that no length field of the packet lies."""
    length = len(bytes(packet))
    least = max(MIN_SIZE, length + TAG.itemsize * numbered)
    size = least if size is None else size
    if not least <= size <= MAX_FRAME:
        kinds = "/".join(map(name_of, layers_of(packet)))
        tag = f" and {TAG.itemsize} for a sequence number" if numbered else ""
        raise TrafficError(
            f"a frame of {kinds} ({length} bytes{tag}) has {least} to {MAX_FRAME} bytes without its FCS, "
            f"not {size}"
        )
    return packet / bytes(size - length) if size > length else packet


def _refuse_overlaps(places: list[Place], labels: list[str]) -> None:
    ordered = sorted(zip(places, labels, strict=True))
    for (place, label), (following, other) in pairwise(ordered):
        if place.start + place.bits > following.start:
            raise TrafficError(f"{label} and {other} share bits of the frame: vary only one of them")
