"""Lab 12, another way: plain offsets in place of `regs`, and all queues started before any is waited for."""

import time

from niclab.labkit import Hardware, Memory

CTRL, STATUS, CTRL_EXT, EIMC, EEC, LINKS = 0x0, 0x8, 0x18, 0x888, 0x10010, 0x42A4
RDRXCTL, RXCTRL, FCTRL, MCSTCTRL, MTA, RAL = 0x2F00, 0x3000, 0x5080, 0x5090, 0x5200, 0xA200
SECRXCTRL, SECRXSTAT, RTTDCS, DMATXCTL = 0x8D00, 0x8D04, 0x4900, 0x4A80
RX, TX = 0x1000, 0x6000
BAL, BAH, LEN, DCA, HEAD, SRRCTL, TAIL, CONTROL, ENABLE = 0x0, 0x4, 0x8, 0xC, 0x10, 0x14, 0x18, 0x28, 1 << 25
COUNTERS = 0x1030, 0x1034, 0x1038, 0x1430, 0x3FA0, 0x4000, 0x4080, 0x4090, 0x4094


class Adapter:
    def __init__(self, hardware: Hardware, regs: object) -> None:
        self.config, self.bar = hardware.config, hardware.bar(0)
        self.stations: list[bytes] = []

    def get(self, offset: int) -> int:
        return self.bar.read(offset, 4)

    def put(self, offset: int, value: int) -> None:
        self.bar.write(offset, 4, value)

    def change(self, offset: int, on: int = 0, off: int = 0) -> None:
        self.put(offset, self.get(offset) & ~off | on)

    def reaches(self, offset: int, mask: int, value: int) -> bool:
        return any(self.get(offset) & mask == value or time.sleep(0.002) for _ in range(50))

    def demand(self, offset: int, mask: int, value: int) -> None:
        if not self.reaches(offset, mask, value):
            raise TimeoutError

    def allow_dma(self, on: bool) -> None:
        self.config.write(4, 1, self.config.read(4, 1) & ~4 | 4 * on)

    def place(self, queue: int, ring: Memory) -> None:
        high, low = divmod(ring.device_address, 1 << 32)
        for offset, value in ((LEN, ring.size), (BAH, high), (BAL, low), (HEAD, 0), (TAIL, 0)):
            self.put(queue + offset, value)

    def fill(self, queue: int) -> None:
        self.demand(queue + CONTROL, ENABLE, ENABLE)
        self.put(queue + TAIL, self.get(queue + LEN) // 16 - 1)

    def reset(self) -> None:
        self.put(RXCTRL, 0)
        self.put(EIMC, 0xFFFF_FFFF)
        self.change(CTRL, on=1 << 2)
        self.reaches(STATUS, 1 << 19, 0)
        self.put(CTRL, both := 1 << 26 | 1 << 3)
        time.sleep(0.001)
        self.demand(CTRL, both, 0)
        time.sleep(0.01)
        self.allow_dma(True)
        self.put(EIMC, 0xFFFF_FFFF)

    def wait_until_ready(self) -> bytes:
        self.change(CTRL_EXT, on=1 << 16 | 1 << 28)
        self.demand(RDRXCTL, 1 << 3, 1 << 3)
        self.demand(EEC, 1 << 9, 1 << 9)
        return b"".join(self.get(RAL + half).to_bytes(4, "little") for half in (0, 4))[:6]

    def link_speed(self) -> int:
        return 10 ** (1 + (self.get(LINKS) >> 28 & 3)) if self.get(LINKS) >> 30 & 1 else 0

    def start_receiver(self, rings: list[Memory]) -> None:
        self.change(SECRXCTRL, on=2)
        self.put(FCTRL, 1 << 10)
        self.change(RDRXCTL, on=1 << 1 | 3 << 25, off=31 << 17)
        self.set_groups(set())
        queues = [RX + 0x40 * n for n in range(len(rings))]
        for queue, ring in zip(queues, rings, strict=True):
            self.place(queue, ring)
            self.put(queue + SRRCTL, 1 << 28 | 1 << 25 | 2)
            self.put(queue + CONTROL, ENABLE)
        for queue in queues:
            self.fill(queue)
            self.change(queue + DCA, off=1 << 12)
        self.demand(SECRXSTAT, 1, 1)
        self.put(RXCTRL, 1)
        self.change(SECRXCTRL, off=2)

    def start_transmitter(self, rings: list[Memory]) -> None:
        self.change(RTTDCS, on=1 << 6)
        for offset, value in ((0x4950, 150), (0xCC00, 160 * 1024), (0x8100, 0xFFF)):
            self.put(offset, value)
        self.change(RTTDCS, off=1 << 6)
        for n, ring in enumerate(rings):
            self.place(TX + 0x40 * n, ring)
            self.put(TX + 0x40 * n + CONTROL, 1 << 8 | 32)
        self.change(DMATXCTL, on=1)
        for n in range(len(rings)):
            self.change(TX + 0x40 * n + CONTROL, on=ENABLE)
        for n in range(len(rings)):
            self.demand(TX + 0x40 * n + CONTROL, ENABLE, ENABLE)

    def set_groups(self, hashes: set[int]) -> None:
        for word in range(128):
            self.put(MTA + 4 * word, sum(1 << bit % 32 for bit in hashes if bit // 32 == word))

    def accept(self, addresses: list[bytes]) -> None:
        for entry in range(1, len(self.stations) + 1):
            self.change(RAL + 8 * entry + 4, off=1 << 31)
        self.stations = [address for address in addresses if address[0] % 2 == 0]
        for entry, address in enumerate(self.stations, 1):
            self.put(RAL + 8 * entry, int.from_bytes(address[:4], "little"))
            self.put(RAL + 8 * entry + 4, int.from_bytes(address[4:] + b"\x00\x80", "little"))
        self.change(MCSTCTRL, on=4)
        self.set_groups({address[5] << 4 | address[4] >> 4 for address in addresses if address[0] % 2})

    def replace_rx_ring(self, n: int, ring: Memory) -> None:
        self.put((queue := RX + 0x40 * n) + CONTROL, 0)
        self.demand(queue + CONTROL, ENABLE, 0)
        time.sleep(0.001)
        self.place(queue, ring)
        self.put(queue + CONTROL, ENABLE)
        self.fill(queue)

    def stop_tx_queue(self, n: int) -> int:
        queue = TX + 0x40 * n
        self.reaches(queue + HEAD, 0xFFFF, tail := self.get(queue + TAIL))
        self.put(queue + CONTROL, 0)
        self.demand(queue + CONTROL, ENABLE, 0)
        head = self.get(queue + HEAD)
        return tail - head if tail >= head else tail + self.get(queue + LEN) // 16 - head

    def initialise(self, rx_rings: list[Memory], tx_rings: list[Memory]) -> bytes | None:
        try:
            self.reset()
            address = self.wait_until_ready()
            for counter in COUNTERS:
                self.get(counter)
            self.start_receiver(rx_rings)
            self.start_transmitter(tx_rings)
        except TimeoutError:
            self.allow_dma(False)
            return None
        return address
