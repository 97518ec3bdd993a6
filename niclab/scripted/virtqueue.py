"""The device's half of a split virtqueue (VirtIO 1.2, 2.7), as strict as the specification allows.

It plays a weakly ordered CPU against the driver. A store to avail.idx reaches the device at once, and the
stores to descriptors and ring slots only at the next write barrier. So a driver that publishes too early
is caught every time, and not once in a million frames.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from pydriver.primitives import Memory
from pydriver.virtio import AvailFlags, DescriptorFlags, Feature, UsedFlags
from pydriver.virtio.rings import QUEUE_NAMES, RingLayout

DESCRIPTOR = struct.Struct("<QIHH")
MASK = 0xFFFF


@dataclass
class Complaint(Exception):
    """A rule that the driver broke."""

    code: str
    saw: str
    rule: str
    spec: str


class Piece(NamedTuple):
    descriptor: int  # its number in the queue's table, or in the indirect one
    address: int
    length: int
    writable: bool


@dataclass(frozen=True)
class Chain:
    """One buffer as the driver offered it."""

    head: int
    pieces: tuple[Piece, ...]
    descriptors: tuple[int, ...]  # those that it takes up in the queue's table
    indirect: bool

    @property
    def length(self) -> int:
        return sum(piece.length for piece in self.pieces)


class DeviceQueue:
    def __init__(
        self, index: int, layout: RingLayout, features: int, find: Callable[[int, int], Memory | None]
    ) -> None:
        self.name = QUEUE_NAMES[index]
        self.size = size = layout.size
        self.features = features
        self._find = find
        self._desc = self._ring("descriptor table", layout.desc, 16 * size, align=16)
        self._avail = self._ring("available ring", layout.avail, 6 + 2 * size, align=2)
        self._used = self._ring("used ring", layout.used, 6 + 8 * size, align=4)
        self.held: list[Chain] = []  # published and not yet returned, oldest first
        self.doorbells = 0
        self.announced = 0  # how many of `held` the device has been told of
        self.next_avail = self.next_used = 0
        # Whether a new used element reads as 0xdd until the driver's next read or full barrier, as if the
        # CPU had loaded it before used.idx.
        self.late_elements = False
        self.unseen: dict[int, bytes] = {}  # those elements, by their offset in the used ring
        self._polling = False
        self._visible = self._snapshot()
        self._last_table = b""

    def _ring(self, what: str, address: int, size: int, align: int) -> Memory:
        memory = self._find(address, size)
        if memory is None or address % align:
            problem = "is not in DMA memory" if memory is None else f"is not aligned to {align} bytes"
            saw = f"the {self.name} queue's {what}, {size} bytes at {address:#x}, {problem}"
            raise Complaint(
                "bad-ring",
                saw,
                "each ring must be in DMA memory and aligned. Give the device its device address",
                "2.7",
            )
        return memory

    def start_at(self, index: int) -> None:
        """Make an empty queue look as if `index` buffers had passed through it, to bring a wrap near."""
        self.next_avail = self.next_used = index & MASK
        self._avail.write(2, 2, self.next_avail)
        self._used.write(2, 2, self.next_used)
        self._avail.write(4 + 2 * self.size, 2, self.next_used)
        self.want_doorbell()

    # What the driver wrote

    def _snapshot(self) -> tuple[bytes, bytes]:
        return self._desc.read_bytes(0, 16 * self.size), self._avail.read_bytes(4, 2 * self.size)

    def look(self, write_barrier: bool = False) -> None:
        """Take in what was published. Called at each barrier, register access and return."""
        index, now = self._avail.read(2, 2), self._snapshot()
        new = (index - self.next_avail) & MASK
        if new + len(self.held) > self.size:
            saw = (
                f"{self.name} avail.idx went from {self.next_avail} to {index}; "
                f"the card had {len(self.held)} buffers"
            )
            rule = (
                "avail.idx goes up by one for each buffer, modulo 65536. "
                f"The card can have at most {self.size} buffers"
            )
            raise Complaint("index-jump", saw, rule, "2.7.13.3")
        if self._used.read(2, 2) != self.next_used:
            saw = f"the driver changed {self.name} used.idx"
            raise Complaint("used-written", saw, "only the device writes to the used ring", "2.7.8")
        for _ in range(new):
            self._take(self.next_avail % self.size, now)
            self.next_avail = (self.next_avail + 1) & MASK
        changed, self._last_table = now[0] != self._last_table, now[0]
        for chain in self.held if changed else ():
            if self._walk_or_none(chain.head, now[0]) != chain:
                saw = f"the chain at {self.name} descriptor {chain.head} changed while the device had it"
                rule = "a descriptor belongs to the device until the used ring returns its chain"
                raise Complaint("descriptor-changed", saw, rule, "2.7.14")
        if write_barrier:
            self._visible = now
        if self._polling:
            self.announced = len(self.held)

    def _take(self, slot: int, now: tuple[bytes, bytes]) -> None:
        head, head_then = (
            int.from_bytes(ring[2 * slot : 2 * slot + 2], "little") for _, ring in (now, self._visible)
        )
        where = f"{self.name} available slot {slot} names descriptor {head}"
        chain = self._walk(head, now[0], where)
        if taken := set(chain.descriptors).intersection(n for other in self.held for n in other.descriptors):
            saw = f"{where}, and descriptor {min(taken)} belongs to a buffer that the device still has"
            rule = (
                "a free descriptor's number goes into slot avail.idx modulo the size. "
                "The slot and the descriptor's number are unrelated"
            )
            raise Complaint("descriptor-reused", saw, rule, "2.7.13.2")
        if head_then != head or self._walk_or_none(head, self._visible[0]) != chain:
            saw = f"{where}, but you wrote them and then avail.idx with no write barrier between the two"
            rule = (
                "the card sees your descriptor writes only after you call write_barrier(). "
                "Write the descriptors and the slot, then call it, then write avail.idx"
            )
            raise Complaint("published-early", saw, rule, "2.7.13")
        self.held.append(chain)

    def _walk_or_none(self, head: int, table: bytes) -> Chain | None:
        try:
            return self._walk(head, table, "")
        except Complaint:
            return None

    def _walk(self, head: int, table: bytes, where: str) -> Chain:
        def bad(code: str, what: str, rule: str, spec: str = "2.7.5") -> NoReturn:
            raise Complaint(code, f"{where}, and {what}", rule, spec)

        pieces: list[Piece] = []
        numbers, indirect, number = [], False, head
        while True:
            entry = f"{'indirect ' * indirect}descriptor {number}"
            if 16 * number >= len(table):
                bad("bad-descriptor", f"there is no {entry}", "a descriptor's number lies within its table")
            if len(pieces) >= min(self.size, len(table) // 16):
                bad("loop", "the chain does not end", "the last descriptor of a chain has NEXT clear")
            address, length, flags, following = DESCRIPTOR.unpack_from(table, 16 * number)
            numbers += [] if indirect else [number]
            memory = self._find(address, length)
            if length == 0:
                bad(
                    "zero-length",
                    f"the length of {entry} is 0",
                    "the slot names a descriptor that is filled in",
                )
            if memory is None:
                what = f"{entry} points to {address:#x}, outside DMA memory"
                bad("bad-address", what, "a descriptor holds a device address, never a virtual one")
            if flags & DescriptorFlags.INDIRECT:
                if not self.features & Feature.INDIRECT_DESC:
                    bad(
                        "bad-indirect",
                        "it is indirect",
                        "INDIRECT needs the feature INDIRECT_DESC",
                        "2.7.5.3",
                    )
                if indirect or length % 16 or flags & DescriptorFlags.NEXT:
                    rule = (
                        "an indirect table holds a whole number of descriptors, and none of them is "
                        "indirect. A descriptor with INDIRECT must not have NEXT"
                    )
                    bad("bad-indirect", f"{entry} has flags {flags:#x} and length {length}", rule, "2.7.5.3")
                table, indirect, number = memory.read_bytes(0, length), True, 0
                continue
            writable = bool(flags & DescriptorFlags.WRITE)
            if pieces and pieces[-1].writable and not writable:
                bad(
                    "bad-flags",
                    f"{entry} lacks WRITE",
                    "in a chain, all descriptors without WRITE come before those with WRITE",
                    "2.7.4",
                )
            pieces.append(Piece(number, address, length, writable))
            if not flags & DescriptorFlags.NEXT:
                return Chain(head, tuple(pieces), tuple(numbers), indirect)
            number = following

    # Moving data

    def read(self, chain: Chain) -> bytes:
        return b"".join(self._memory(p).read_bytes(0, p.length) for p in chain.pieces if not p.writable)

    def write(self, chain: Chain, data: bytes) -> None:
        for piece in chain.pieces:
            if piece.writable:
                self._memory(piece).write_bytes(0, data[: piece.length])
                data = data[piece.length :]

    def _memory(self, piece: Piece) -> Memory:
        memory = self._find(piece.address, piece.length)
        assert memory is not None  # checked when the chain was taken
        return memory

    def give_back(self, chain: Chain, written: int) -> bool:
        """Put a chain into the used ring, and return whether the driver asked to be interrupted for it."""
        if self.held.index(chain) < self.announced:
            self.announced -= 1
        self.held.remove(chain)
        offset, element = 4 + 8 * (self.next_used % self.size), struct.pack("<II", chain.head, written)
        if self.late_elements:
            self.unseen[offset], element = element, b"\xdd" * 8
        self._used.write_bytes(offset, element)
        index, self.next_used = self.next_used, (self.next_used + 1) & MASK
        self._used.write(2, 2, self.next_used)
        if self.features & Feature.EVENT_IDX:
            return self.used_event == index  # 2.7.7.2
        return not self._avail.read(0, 2) & AvailFlags.NO_INTERRUPT

    def show_elements(self) -> None:
        while self.unseen:
            self._used.write_bytes(*self.unseen.popitem())

    @property
    def used_event(self) -> int:
        return self._avail.read(4 + 2 * self.size, 2)

    @property
    def avail_flags(self) -> int:
        return self._avail.read(0, 2)

    # Doorbells (2.7.10)

    def ring(self) -> None:
        self.doorbells += 1
        self.announced = len(self.held)
        if not self._polling:
            self.want_doorbell()

    def poll(self) -> None:
        """Tell the driver that no doorbell is needed, and from now on find new buffers unasked."""
        self._polling = True
        self.announced = len(self.held)
        if self.features & Feature.EVENT_IDX:
            self._used.write(4 + 8 * self.size, 2, (self.next_avail - 1) & MASK)
        else:
            self._used.write(0, 2, UsedFlags.NO_NOTIFY)

    def want_doorbell(self, after: int = 0) -> None:
        """Stop polling. With EVENT_IDX, the next `after` buffers still need no doorbell."""
        self._polling = False
        self._used.write(0, 2, 0)
        if self.features & Feature.EVENT_IDX:
            self._used.write(4 + 8 * self.size, 2, (self.next_avail + after) & MASK)
