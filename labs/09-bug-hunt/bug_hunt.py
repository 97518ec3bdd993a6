"""Lab 9: a whole VirtIO driver, with eight bugs in it. README.md has the task.

The comments say what the code is meant to do, and are all true. Sections are those of VirtIO 1.2.
"""

from collections import deque

from niclab.labkit import (
    HEADER_SIZE,
    MAX_FRAME,
    Buffer,
    DescriptorFlags,
    Feature,
    Hardware,
    Packet,
    Pool,
    Queue,
    Status,
    UsedFlags,
    full_barrier,
    read_barrier,
    write_barrier,
)
from pydriver.deadline import wait_until

MTU = 1500
RX, TX = 0, 1

# Configuration space
COMMAND, CAPABILITIES = 0x04, 0x34
VENDOR_CAPABILITY = 0x09
COMMON_CFG, NOTIFY_CFG, DEVICE_CFG = 1, 2, 4
BUS_MASTER = 2

# The common configuration (4.1.4.3): each register's offset and width
DEVICE_FEATURE_SELECT, DEVICE_FEATURE = (0x00, 4), (0x04, 4)
DRIVER_FEATURE_SELECT, DRIVER_FEATURE = (0x08, 4), (0x0C, 4)
DEVICE_STATUS = (0x14, 1)
QUEUE_SELECT, QUEUE_SIZE, QUEUE_ENABLE, QUEUE_NOTIFY_OFF = (0x16, 2), (0x18, 2), (0x1C, 2), (0x1E, 2)
QUEUE_DESC, QUEUE_DRIVER, QUEUE_DEVICE = 0x20, 0x28, 0x30  # 64 bits each, written in halves


class Ring:
    """The driver's half of one queue. Each packet takes one descriptor."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.free = deque(range(queue.size))
        self.in_flight: dict[int, Buffer] = {}  # by descriptor

    def offer(self, buffers: list[Buffer], lengths: list[int], flags: int) -> None:
        """Give buffers to the card (2.7.13). Each buffer starts with the header, in the headroom."""
        queue, index = self.queue, self.queue.avail.idx
        for buffer, length in zip(buffers, lengths, strict=True):
            number = self.free.popleft()
            queue.desc[number].addr = buffer.address - HEADER_SIZE
            queue.desc[number].len = HEADER_SIZE + length
            queue.desc[number].flags = flags
            queue.avail_ring[index % queue.size].id = number
            self.in_flight[number] = buffer
            index = (index + 1) & 0xFFFF
        write_barrier()
        queue.avail.idx = index

    def notify_if_wanted(self) -> None:
        """Ring the doorbell, unless the card is polling (2.7.13.4)."""
        write_barrier()
        if not self.queue.used.flags & UsedFlags.NO_NOTIFY:
            self.queue.notify()

    def take_used(self, limit: int) -> list[tuple[Buffer, int]]:
        """Take back up to `limit` buffers, each with the number of bytes that the card wrote (2.7.14)."""
        queue = self.queue
        # Whatever was offered and is no longer in flight has been taken back.
        index = (queue.avail.idx - len(self.in_flight)) & 0xFFFF
        count = queue.used.idx - index
        read_barrier()
        taken = []
        for position in range(index, index + min(count, limit)):
            slot = position % queue.size
            number = queue.avail_ring[slot].id
            taken.append((self.in_flight.pop(number), queue.used_ring[slot].len))
            self.free.append(number)
        return taken


class Driver:
    """One card, with queues of `size` descriptors."""

    def __init__(self, hardware: Hardware, pool: Pool, size: int) -> None:
        self.hardware, self.pool = hardware, pool
        self._find_structures()

        # 3.1.1: reset, set ACKNOWLEDGE and DRIVER, agree on features, set up the queues, set DRIVER_OK.
        self._write(DEVICE_STATUS, 0)
        wait_until(lambda: self._read(DEVICE_STATUS) == 0, "the reset")
        config = hardware.config
        config.write(COMMAND, 2, config.read(COMMAND, 2) | BUS_MASTER)
        self._add_status(Status.ACKNOWLEDGE)
        self._add_status(Status.DRIVER)
        features = self._negotiate(Feature.VERSION_1 | Feature.MAC | Feature.ACCESS_PLATFORM)
        self.rx = Ring(self._make_queue(RX, size, features))
        self.tx = Ring(self._make_queue(TX, size, features))
        self._add_status(Status.DRIVER_OK)
        self._refill()
        self.rx.notify_if_wanted()

    def _find_structures(self) -> None:
        """Walk the capabilities, which say in which BAR each structure lies, and where (4.1.4)."""
        config = self.hardware.config
        self.structures = {}
        at = config.read(CAPABILITIES, 1)
        while at:
            kind = config.read(at + 3, 1) if config.read(at, 1) == VENDOR_CAPABILITY else None
            if kind in (COMMON_CFG, NOTIFY_CFG, DEVICE_CFG):
                self.structures[kind] = self.hardware.bar(config.read(at + 4, 1)), config.read(at + 8, 4)
            if kind == NOTIFY_CFG:
                self.notify_off_multiplier = config.read(at + 16, 4)
            at = config.read(at + 1, 1)

    def _read(self, register: tuple[int, int]) -> int:
        bar, base = self.structures[COMMON_CFG]
        return bar.read(base + register[0], register[1])

    def _write(self, register: tuple[int, int], value: int) -> None:
        bar, base = self.structures[COMMON_CFG]
        bar.write(base + register[0], register[1], value)

    def _add_status(self, bit: int) -> None:
        self._write(DEVICE_STATUS, self._read(DEVICE_STATUS) | bit)

    def _negotiate(self, wanted: int) -> int:
        """Accept those of the wanted features that are offered. Each access has 32 of the bits."""
        offered = 0
        for word in (0, 1):
            self._write(DEVICE_FEATURE_SELECT, word)
            offered |= self._read(DEVICE_FEATURE) << 32 * word
        features = wanted & offered
        for word in (0, 1):
            self._write(DEVICE_FEATURE_SELECT, word)
            self._write(DRIVER_FEATURE, features >> 32 * word & 0xFFFF_FFFF)
        self._add_status(Status.FEATURES_OK)
        if not self._read(DEVICE_STATUS) & Status.FEATURES_OK:
            raise RuntimeError("the card refuses these features")
        return features

    def _make_queue(self, index: int, size: int, features: int) -> Queue:
        self._write(QUEUE_SELECT, index)
        self._write(QUEUE_SIZE, size)
        bar, base = self.structures[NOTIFY_CFG]
        doorbell = base + self._read(QUEUE_NOTIFY_OFF) * self.notify_off_multiplier
        queue = Queue(index, size, features, self.hardware.alloc_dma(Queue.memory_size(size)), bar, doorbell)
        parts = queue.layout
        for offset, address in {
            QUEUE_DESC: parts.desc,
            QUEUE_DRIVER: parts.avail,
            QUEUE_DEVICE: parts.used,
        }.items():
            self._write((offset, 4), address & 0xFFFF_FFFF)
            self._write((offset + 4, 4), address >> 32)
        self._write(QUEUE_ENABLE, 1)
        return queue

    def mac(self) -> bytes:
        bar, base = self.structures[DEVICE_CFG]
        return bytes(bar.read(base + n, 1) for n in range(6))

    def tx_batch(self, packets: list[Packet]) -> int:
        """Free what was sent, then queue the first packets, as many as fit, and return how many."""
        for buffer, _ in self.tx.take_used(self.tx.queue.size):
            self.pool.put(buffer)
        packets = packets[: len(self.tx.free)]
        for packet in packets:
            packet.clear_headroom(HEADER_SIZE)
        if packets:
            buffers, lengths = zip(*map(self.pool.hand_to_card, packets), strict=True)
            self.tx.offer(list(buffers), list(lengths), 0)
            self.tx.notify_if_wanted()
        return len(packets)

    def rx_batch(self, limit: int) -> list[Packet]:
        """Return up to `limit` packets that have arrived, and give the card fresh buffers."""
        packets = []
        for buffer, written in self.rx.take_used(limit):
            packet = Packet(buffer, written)
            packets.append(packet)
        self._refill()
        return packets

    def _refill(self) -> int:
        """Offer a buffer for each free descriptor, until the pool is empty. Returns how many."""
        buffers: list[Buffer] = []
        while len(buffers) < len(self.rx.free) and (buffer := self.pool.take()):
            buffers.append(buffer)
        self.rx.offer(buffers, [MTU] * len(buffers), DescriptorFlags.WRITE)
        return len(buffers)
