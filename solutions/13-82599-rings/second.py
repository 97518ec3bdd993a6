"""Lab 13, another way: counters that never wrap, raw words, and a buffer in every receive slot.

As in DPDK, a frame is taken only once there are buffers to put in its place.
"""

from niclab.labkit import Buffer, Memory, Packet, Pool, full_barrier
from niclab.labkit.ixgbe import Tail

DATA, EOP, IFCS, RS = 1 << 29 | 3 << 20, 1 << 24, 1 << 25, 1 << 27


class Transmitter:
    def __init__(self, ring: Memory, tdt: Tail, pool: Pool) -> None:
        self.ring, self.size, self.tdt, self.pool = ring, ring.size // 16, tdt, pool
        self.head: Memory | None = None
        self.queued = 0
        self.calls: list[
            tuple[int, list[Packet]]
        ] = []  # the count of descriptors after each, and its packets

    def use_head_write_back(self, head: Memory) -> None:
        self.head = head

    def room(self) -> int:
        return self.size - 1 - self.reclaim_sent()

    def submit(self, packets: list[Packet], commands: list[int]) -> None:
        commands[-1] |= RS | EOP
        for packet, command in zip(packets, commands, strict=True):
            at = 16 * (self.queued % self.size)
            self.ring.write(at + 8, 8, DATA | command | len(packet))
            self.ring.write(at, 8, packet.device_address)
            self.queued += 1
        self.calls.append((self.queued, packets))
        full_barrier()
        self.tdt.write(self.queued % self.size)

    def tx_batch(self, packets: list[Packet]) -> int:
        if packets := packets[: self.room()]:
            self.submit(packets, [EOP | IFCS | len(packet) << 46 for packet in packets])
        return len(packets)

    def tx_chain(self, pieces: list[Packet]) -> bool:
        if fits := len(pieces) <= self.room():
            self.submit(pieces, [IFCS | sum(len(p) for p in pieces) << 46] + [0] * (len(pieces) - 1))
        return fits

    def is_reported(self, end: int) -> bool:
        if self.head is None:
            return bool(self.ring.read(16 * ((end - 1) % self.size) + 12, 1) & 1)
        return end <= self.queued - (self.queued - self.head.read(0, 4)) % self.size

    def reclaim_sent(self) -> int:
        done = []
        while self.calls and self.is_reported(self.calls[0][0]):
            done += self.calls.pop(0)[1]
        for packet in reversed(done):
            packet.free()
        return sum(len(packets) for _, packets in self.calls)


class Receiver:
    def __init__(self, ring: Memory, rdt: Tail, pool: Pool) -> None:
        self.ring, self.size, self.rdt, self.pool = ring, ring.size // 16, rdt, pool
        self.buffers: dict[int, Buffer] = {}
        self.taken = 0
        self.announced: int | None = None

    def arm(self, slot: int, buffer: Buffer) -> None:
        self.buffers[slot] = buffer
        self.ring.write_bytes(16 * slot, buffer.address.to_bytes(16, "little"))

    def refill(self) -> None:
        for slot in range(len(self.buffers), self.size):
            self.arm(slot, self.pool.take())
        if self.announced != self.taken:
            self.announced = self.taken
            full_barrier()
            self.rdt.write((self.taken - 1) % self.size)

    def take(self) -> list[Packet]:
        full_barrier()  # needless, and allowed
        slots: list[int] = []
        while True:
            slots.append(slot := (self.taken + len(slots)) % self.size)
            status = self.ring.read(16 * slot + 8, 4)
            if not status & 1 or len(slots) > self.pool.available:
                return []
            if not status & 2:
                continue
            full_barrier()
            pieces = [Packet(self.buffers[each], self.ring.read(16 * each + 12, 2)) for each in slots]
            damaged = status >> 29 & 1
            for each in slots:
                self.arm(each, self.buffers[each] if damaged else self.pool.take())
            self.taken += len(slots)
            if not damaged:
                return pieces
            slots = []

    def rx_batch(self, limit: int) -> list[Packet]:
        packets = [packet for _ in range(limit) for packet in self.take()]
        self.refill()
        return packets

    def rx_chain(self) -> list[Packet]:
        pieces = self.take()
        self.refill()
        return pieces
