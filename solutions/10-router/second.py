"""Another way: a table for each prefix length, checksums updated in place, and one batch for each port."""

from collections import defaultdict, deque
from ipaddress import IPv4Address, IPv4Interface

from niclab.labkit import Packet, Pool, Port

ARP = bytes.fromhex("0806 0001 0800 0604 00")


def checksum(data: bytes) -> int:
    total = 0
    for at in range(0, len(data), 2):
        total += int.from_bytes(data[at : at + 2].ljust(2, b"\0"))
        total -= 0xFFFF * (total > 0xFFFF)
    return 0xFFFF - total


class Router:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.links: list[tuple[Port, bytes, IPv4Interface]] = []
        self.tables: list[dict[int, tuple[int, int]]] = [{} for _ in range(33)]
        self.macs: dict[tuple[int, int], bytes] = {}
        self.parked: dict[tuple[int, int], deque[Packet]] = {}
        self.asked: dict[tuple[int, int], list[int]] = {}
        self.outbox: dict[int, list[Packet]] = defaultdict(list)

    def add_interface(self, port: Port, mac: bytes, address: int, length: int) -> None:
        self.add_route(address, length, len(self.links), 0)
        self.links.append((port, mac, IPv4Interface((address, length))))

    def add_route(self, prefix: int, length: int, interface: int, gateway: int) -> None:
        self.tables[length][prefix >> 32 - length] = interface, gateway

    def lookup(self, destination: int) -> tuple[int, int] | None:
        for length in range(32, -1, -1):
            if found := self.tables[length].get(destination >> 32 - length):
                return found[0], found[1] or destination
        return None

    def process(self, now: int) -> None:
        self.now = now
        for hop, times in list(self.asked.items()):
            if now >= times[-1] + 1000 and len(times) < 3:
                self.ask(hop)
            elif now >= times[-1] + 1000:
                del self.asked[hop]
                for packet in self.parked.pop(hop):
                    packet.free()
        for link, (port, mac, _) in enumerate(self.links):
            for packet in port.rx_batch(32):
                frame = bytes(packet)
                if frame[:6] in (mac, b"\xff" * 6) and frame[12:21] == ARP and len(frame) >= 42:
                    self.arp(link, frame)
                if not (frame[:6] == mac and frame[12:14] == b"\x08\x00" and self.ipv4(packet, frame[14:])):
                    packet.free()
        while self.outbox:
            link, packets = self.outbox.popitem()
            for packet in packets[self.links[link][0].tx_batch(packets) :]:
                packet.free()

    def make(self, contents: bytes) -> Packet | None:
        return self.pool.alloc(bytes(12) + contents.ljust(48, b"\0")) if self.pool.available else None

    def post(self, link: int, to: bytes, packet: Packet | None) -> None:
        if packet:
            packet[0:12] = to + self.links[link][1]
            self.outbox[link].append(packet)

    def post_arp(self, link: int, operation: bytes, mac: bytes, address: bytes) -> None:
        _, own_mac, own = self.links[link]
        self.post(link, mac, self.make(ARP + operation + own_mac + own.ip.packed + mac + address))

    def ask(self, hop: tuple[int, int]) -> None:
        self.asked.setdefault(hop, []).append(self.now)
        self.post_arp(hop[0], b"\1", b"\xff" * 6, hop[1].to_bytes(4))

    def arp(self, link: int, frame: bytes) -> None:
        hop, mac = (link, int.from_bytes(frame[28:32])), frame[22:28]
        mine = frame[38:42] == self.links[link][2].ip.packed
        if mine and frame[21] == 1:
            self.post_arp(link, b"\2", mac, frame[28:32])
        if mine or hop in self.macs:
            self.macs[hop] = mac
            self.asked.pop(hop, None)
            for packet in self.parked.pop(hop, ()):
                self.post(link, mac, packet)

    def deliver(self, hop: tuple[int, int], packet: Packet) -> None:
        if hop in self.macs:
            return self.post(hop[0], self.macs[hop], packet)
        if hop not in self.asked:
            self.ask(hop)
        (parked := self.parked.setdefault(hop, deque())).append(packet)
        return parked.popleft().free() if len(parked) > 3 else None

    def ipv4(self, packet: Packet, data: bytes) -> bool:
        if len(data) < 20 or not 0x45 <= data[0] <= 0x4F:
            return False
        size, total = 4 * (data[0] - 0x40), int.from_bytes(data[2:4])
        if total > len(data) or size > total or checksum(data[:size]) or {data[12], data[16]} & {0, 127}:
            return False
        ends_here = [each for *_, own in self.links for each in (own.ip, own.network.broadcast_address)]
        if max(data[12], data[16]) > 223 or IPv4Address(data[16:20]) in ends_here:
            return False
        hop = self.lookup(int.from_bytes(data[16:20]))
        if hop is None or data[8] < 2:
            self.complain(11 if hop else 3, data[:total], size)
            return False
        updated = int.from_bytes(data[10:12]) + 0x100  # RFC 1141, which can give 0xffff for 0
        packet[22] -= 1
        packet[24:26] = (updated + (updated >> 16) & 0xFFFF).to_bytes(2)
        packet.resize(14 + total)
        self.deliver(hop, packet)
        return True

    def complain(self, kind: int, data: bytes, size: int) -> None:
        hop = self.lookup(int.from_bytes(data[12:16]))
        is_error = data[9] == 1 and set(data[size : size + 1]) & {3, 4, 5, 11, 12}
        if hop is None or is_error or data[6] & 0x1F or data[7]:
            return
        icmp = bytearray([kind, *bytes(7), *data[:548]])
        icmp[2:4] = checksum(bytes(icmp)).to_bytes(2)
        header = bytearray.fromhex(f"45c0 {20 + len(icmp):04x} 1234 4000 4001 0000")
        header += self.links[hop[0]][2].ip.packed + data[12:16]
        header[10:12] = checksum(bytes(header)).to_bytes(2)
        if packet := self.make(b"\x08\x00" + header + icmp):
            self.deliver(hop, packet)
