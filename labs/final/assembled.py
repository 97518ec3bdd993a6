"""Your answers to labs 1 to 8, joined into a forwarder. There is nothing to change here.

Your modules are imported where they are used, because the grader reads this file without running yours.
"""

from niclab.labkit import BUFFER_SIZE, Buffer, Feature, Hardware, Interrupt, Memory, Packet, Queue, Region
from niclab.labkit.packets import BasePool
from pydriver import DeviceError, OwnershipError

VIRTIO_NET = 0x1AF4, 0x1041
REQUIRED = Feature.VERSION_1 | Feature.MAC
OPTIONAL = [Feature.ACCESS_PLATFORM, Feature.EVENT_IDX]
NO_VECTOR = 0xFFFF
PAGE_SIZE = 4096


class Pool(BasePool):
    """Lab 3's pool, with the buffers that the later labs expect.

    Those are larger than lab 3's, which are half a page. So each takes a whole page: the first half goes in
    and out of lab 3's pool, and the second half stays taken.
    """

    def __init__(self, memory: Memory, pagemap: Region) -> None:
        import dma_pool

        self.memory = memory
        self.buffers = dma_pool.Buffers(pagemap, memory.virtual_address, memory.size)
        halves = [self.buffers.take() for _ in range(self.buffers.available)]
        for virtual_address, _ in filter(None, halves):
            if virtual_address % PAGE_SIZE == 0:
                self.buffers.put(virtual_address)

    @property
    def capacity(self) -> int:
        return self.memory.size // PAGE_SIZE

    @property
    def available(self) -> int:
        return self.buffers.available

    def take(self) -> Buffer | None:
        if (buffer := self.buffers.take()) is None:
            return None
        virtual_address, device_address = buffer
        part = self.memory.part(virtual_address - self.memory.virtual_address, BUFFER_SIZE, traced=False)
        if device_address != part.device_address:  # without an IOMMU, the card could write anywhere
            raise DeviceError(f"lab 3 puts a buffer at {device_address:#x}, not at {part.device_address:#x}")
        return Buffer(self, part)

    def _release(self, buffer: Buffer) -> None:
        if not self.buffers.put(buffer.headroom.virtual_address):
            raise OwnershipError("lab 3's pool refuses a buffer that it gave out")


class Port:
    """One card: found by lab 1, mapped by lab 2, brought up by lab 4, and driven by labs 5 and 6."""

    def __init__(self, hardware: Hardware, pool: Pool, size: int, vector: int) -> None:
        import bars
        import bring_up
        import pci_scan
        import receive
        import transmit

        config = hardware.config
        identity = pci_scan.identify(config, 0)
        if identity is None or tuple(identity)[:2] != VIRTIO_NET:
            raise DeviceError(f"lab 1 finds {identity}, which is not a modern VirtIO card")
        structures = pci_scan.find_structures(config)
        sizes = {number: length for number, _, length, *_ in bars.size_bars(config)}
        places = {}
        for name, (bar, offset, length, _) in structures.items():
            if offset + length > sizes.get(bar, 0):
                raise DeviceError(f"lab 1 finds the {name} structure outside the BARs that lab 2 finds")
            places[name] = bar, offset
        common, notify = bars.Window(hardware, *places["common"]), bars.Window(hardware, *places["notify"])
        *_, multiplier = structures["notify"]

        setup = bring_up.Setup(hardware, common, multiplier)
        if (ready := setup.initialise(REQUIRED, list(OPTIONAL), size, [vector, NO_VECTOR])) is None:
            raise DeviceError("lab 4 gives up on this card")
        features, queues = ready
        self.mac = bars.read_mac(hardware, places["common"], places["device"])
        self.rx, self.tx = (
            Queue(index, count, features, memory, notify, doorbell)
            for index, (count, memory, doorbell) in enumerate(queues)
        )

        tables = hardware.alloc_dma(self.tx.size * 8 * 16)
        self.transmitter = transmit.Transmitter(self.tx, pool, tables)
        receiver = receive.Receiver(self.rx, pool)
        receiver.refill()
        self.rx_position = receiver.rx_position
        self.pool, self.reclaim_sent = pool, self.transmitter.reclaim_sent
        self._receiver = receiver
        self.jammed = False

    def rx_batch(self, limit: int = 32) -> list[Packet]:
        return self._receiver.rx_batch(limit)

    def rx_ready(self) -> bool:
        self._receiver.refill()
        return self.rx.used.idx != self.rx_position()

    def tx_batch(self, packets: list[Packet]) -> int:
        taken = self.transmitter.tx_batch(packets)
        self.jammed |= taken < len(packets)
        return taken


class Driver:
    """Lab 7 forwards between two cards. If there is an interrupt, lab 8 sleeps on it."""

    def __init__(
        self, cards: list[Hardware], pagemap: Region, size: int, interrupt: Interrupt | None
    ) -> None:
        import forward
        import wakeup

        # Enough for four full rings, and for a batch in each direction.
        self.pool = Pool(cards[0].alloc_dma(5 * size * PAGE_SIZE), pagemap)
        self.ports = [Port(card, self.pool, size, 0 if interrupt else NO_VECTOR) for card in cards]
        self.forwarder = forward.Forwarder(*self.ports, self.pool, size // 2)
        self.waker = interrupt and wakeup.Waker([port.rx for port in self.ports], self.ports, interrupt)

    def macs(self) -> list[bytes | None]:
        return [port.mac for port in self.ports]

    def run(self) -> int:
        """One round. Returns how many frames it forwarded; if there were none, it first sleeps for some."""
        for port in self.ports:
            port.jammed = False
        count = self.forwarder.forward()
        # No interrupt says that a transmit ring has room again, so a jam is polled.
        if not count and self.waker and not any(port.jammed for port in self.ports) and self.waker.wait():
            count = self.forwarder.forward()
        return count

    def unsent(self) -> int:
        """How many frames the cards have been given and have not sent yet."""
        return sum((port.tx.avail.idx - port.tx.used.idx) & 0xFFFF for port in self.ports)

    def free_buffers(self) -> int:
        return self.pool.available
