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
    raise NotImplementedError("step 1: add 16-bit words, fold the carries in, and invert")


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
        raise NotImplementedError("step 2: find the longest prefix that matches")

    def process(self, now: int) -> None:
        """Handle up to BATCH packets from each interface. `now` is the time in milliseconds."""
        raise NotImplementedError("step 3: receive on every interface, and answer ARP requests")
