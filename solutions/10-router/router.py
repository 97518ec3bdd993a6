"""Lab 10: an IPv4 router. README.md has the task. Addresses are integers: 10.0.0.1 is 0x0A000001."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from niclab.labkit import Packet, Pool, Port

BATCH = 32
MAX_WAITING, MAX_REQUESTS, RETRY_MS = 3, 3, 1000  # for step 6

BROADCAST = b"\xff" * 6
ETHERNET_SIZE, TYPE_IPV4, TYPE_ARP = 14, b"\x08\x00", b"\x08\x06"
ARP = struct.Struct("!6sH6sI6sI")  # kind, operation, sender's MAC and address, target's MAC and address
ARP_KIND, REQUEST, REPLY = bytes.fromhex("0001 0800 06 04"), 1, 2
# Version and IHL, type of service, total length, id, fragment, TTL, protocol, checksum, source, destination
IPV4 = struct.Struct("!BBHHHBBHII")
ICMP, OWN_TTL = 1, 64
ICMP_ERRORS, UNREACHABLE, TIME_EXCEEDED = (3, 4, 5, 11, 12), 3, 11


class Interface(NamedTuple):
    port: Port
    mac: bytes
    address: int
    broadcast: int  # the last address of its subnet


class Route(NamedTuple):
    prefix: int
    length: int  # of the prefix, 0 to 32 bits
    interface: int
    gateway: int  # 0 if the destination itself is on that link


class Hop(NamedTuple):
    interface: int
    address: int


@dataclass
class Question:
    """For step 6: a neighbour that was sent an ARP request and has not replied yet."""

    asked_at: int = 0
    requests: int = 0
    waiting: list[Packet] = field(default_factory=list)


def checksum(data: bytes) -> int:
    """The Internet checksum (RFC 1071)."""
    # solution: step 1: add 16-bit words, fold the carries in, and invert
    total = (sum(data[0::2]) << 8) + sum(data[1::2])
    while total >> 16:  # folding a carry in can make another
        total = (total & 0xFFFF) + (total >> 16)
    return total ^ 0xFFFF
    # end solution


# solution:
def with_checksum(data: bytes, at: int) -> bytes:
    before, after = data[:at], data[at + 2 :]
    return before + checksum(before + after).to_bytes(2) + after


def is_martian(address: int) -> bool:
    """This network, loopback, multicast and reserved (RFC 1812, 5.3.7)."""
    return address >> 24 in (0, 127) or address >> 24 >= 224


def split_datagram(data: bytes) -> tuple[bytes, bytes] | None:
    """Its header and its payload without the link's padding, if it passes RFC 1812, 5.2.2."""
    if len(data) < IPV4.size:
        return None
    version, header_size, total = data[0] >> 4, (data[0] & 15) * 4, int.from_bytes(data[2:4])
    if version != 4 or not IPV4.size <= header_size <= total <= len(data) or checksum(data[:header_size]):
        return None
    return data[:header_size], data[header_size:total]


def deserves_error(header: bytes, payload: bytes) -> bool:
    """An error about an error could go round for ever (RFC 1812, 4.3.2.7)."""
    later_fragment = int.from_bytes(header[6:8]) & 0x1FFF
    return not later_fragment and not (header[9] == ICMP and payload and payload[0] in ICMP_ERRORS)


# end solution
class Router:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.interfaces: list[Interface] = []
        self.routes: list[Route] = []
        self.neighbours: dict[Hop, bytes] = {}  # their MAC addresses
        self.questions: dict[Hop, Question] = {}

    def add_interface(self, port: Port, mac: bytes, address: int, length: int) -> None:
        """Interfaces are numbered from 0. Each brings a route to its own subnet, of `length` bits."""
        hosts = 0xFFFF_FFFF >> length
        self.add_route(address & ~hosts, length, len(self.interfaces), 0)
        self.interfaces.append(Interface(port, mac, address, address | hosts))

    def add_route(self, prefix: int, length: int, interface: int, gateway: int) -> None:
        self.routes.append(Route(prefix, length, interface, gateway))

    def lookup(self, destination: int) -> Hop | None:
        """Where a datagram for `destination` goes next, or None if there is no route."""
        # solution: step 2: find the longest prefix that matches
        matches = [route for route in self.routes if not (route.prefix ^ destination) >> 32 - route.length]
        if not matches:
            return None
        best = max(matches, key=lambda route: route.length)
        return Hop(best.interface, best.gateway or destination)
        # end solution

    def process(self, now: int) -> None:
        """Handle up to BATCH packets from each interface. `now` is the time in milliseconds."""
        # solution: step 3: receive on every interface, and answer ARP requests
        for number, interface in enumerate(self.interfaces):
            for packet in interface.port.rx_batch(BATCH):
                # A method that is given the packet sends, keeps or frees it, and the caller lets go of it.
                frame = bytes(packet)
                destination, kind, data = frame[:6], frame[12:14], frame[ETHERNET_SIZE:]
                if kind == TYPE_ARP and destination in (interface.mac, BROADCAST):
                    self._arp(number, packet, data)
                elif kind == TYPE_IPV4 and destination == interface.mac:  # never a broadcast (5.3.4)
                    self._ipv4(packet, data)
                else:
                    packet.free()
        self._ask(now)
        # end solution

    # solution:
    def _transmit(self, number: int, packet: Packet, destination: bytes) -> None:
        interface = self.interfaces[number]
        packet[:12] = destination + interface.mac
        if not interface.port.tx_batch([packet]):
            packet.free()

    def _fill(self, packet: Packet, kind: bytes, data: bytes) -> None:
        packet.resize(ETHERNET_SIZE + len(data))
        packet[12:] = kind + data

    def _arp(self, number: int, packet: Packet, data: bytes) -> None:
        """RFC 826."""
        if len(data) < ARP.size or not data.startswith(ARP_KIND):
            return packet.free()
        _, operation, mac, address, _, target = ARP.unpack_from(data)
        own, sender = self.interfaces[number], Hop(number, address)
        if target == own.address or sender in self.neighbours:
            self.neighbours[sender] = mac
            for waiting in self.questions.pop(sender, Question()).waiting:
                self._transmit(number, waiting, mac)
        if target != own.address or operation != REQUEST:
            return packet.free()
        self._fill(packet, TYPE_ARP, ARP.pack(ARP_KIND, REPLY, own.mac, own.address, mac, address))
        return self._transmit(number, packet, mac)

    def _ipv4(self, packet: Packet, data: bytes) -> None:
        if not (parts := split_datagram(data)):
            return packet.free()
        header, payload = parts
        *_, ttl, _, _, source, destination = IPV4.unpack_from(header)
        local = any(destination in (each.address, each.broadcast) for each in self.interfaces)
        if local or is_martian(source) or is_martian(destination):
            return packet.free()
        hop = self.lookup(destination)
        if hop and ttl > 1:  # tested before the decrement, or 0 would become 255
            header = with_checksum(header[:8] + bytes([ttl - 1]) + header[9:], 10)
            packet[ETHERNET_SIZE : ETHERNET_SIZE + len(header)] = header
            return self._send(hop, packet)
        if not deserves_error(header, payload) or not (back := self.lookup(source)):
            return packet.free()
        kind = TIME_EXCEEDED if hop else UNREACHABLE
        message = with_checksum(bytes([kind]) + bytes(7) + header + payload[:8], 2)
        own = self.interfaces[back.interface].address  # of the interface that it leaves by (4.3.2.4)
        header = IPV4.pack(0x45, 0, IPV4.size + len(message), 0, 0, OWN_TTL, ICMP, 0, own, source)
        self._fill(packet, TYPE_IPV4, with_checksum(header, 10) + message)
        return self._send(back, packet)

    def _send(self, hop: Hop, packet: Packet) -> None:
        if hop in self.neighbours:
            return self._transmit(hop.interface, packet, self.neighbours[hop])
        question = self.questions.setdefault(hop, Question())
        question.waiting.append(packet)
        if len(question.waiting) > MAX_WAITING:
            question.waiting.pop(0).free()
        return None

    def _ask(self, now: int) -> None:
        for hop, question in list(self.questions.items()):
            if question.requests and now - question.asked_at < RETRY_MS:
                continue
            if question.requests == MAX_REQUESTS:
                for packet in self.questions.pop(hop).waiting:
                    packet.free()
                continue
            question.asked_at, question.requests = now, question.requests + 1
            if self.pool.available:
                request = self.pool.alloc(bytes(ETHERNET_SIZE))
                own = self.interfaces[hop.interface]
                message = ARP.pack(ARP_KIND, REQUEST, own.mac, own.address, b"", hop.address)
                self._fill(request, TYPE_ARP, message)
                self._transmit(hop.interface, request, BROADCAST)

    # end solution
