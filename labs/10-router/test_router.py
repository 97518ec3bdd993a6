"""The steps of lab 10. The grader plays the hosts on the router's three links."""

import struct
from ipaddress import IPv4Address
from typing import NamedTuple

from niclab.grading.author import step
from niclab.labkit import HEADER_SIZE, Port, bring_up

SIZE = 16
BROADCAST = b"\xff" * 6
IPV4, ARP = b"\x08\x00", b"\x08\x06"
ARP_KIND, REQUEST, REPLY = bytes.fromhex("0001 0800 06 04"), 1, 2
ICMP, UDP, UNREACHABLE, TIME_EXCEEDED = 1, 17, 3, 11
# For naming the first byte that is wrong: where each field ends.
ETHERNET_FIELDS = {6: "destination MAC", 12: "source MAC", 14: "EtherType"}
FIELDS = {
    ARP: {20: "kind", 22: "operation", 28: "sender MAC", 32: "sender", 38: "target MAC", 42: "target"},
    IPV4: {16: "first word", 18: "total length", 20: "id", 22: "fragment field", 23: "TTL", 24: "protocol"}
    | {26: "header checksum", 30: "source", 34: "destination", 2048: "options or payload"},
}


def dotted(address):
    return str(IPv4Address(address))


def checksum(data):
    """Not the task's way: a sum with end-around carry is a remainder modulo 0xFFFF."""
    number = int.from_bytes(data + bytes(len(data) % 2))
    return -number % 0xFFFF if number else 0xFFFF


def sealed(data, at=10, size=None):
    """With the checksum of its first `size` bytes filled in. By default that is an IPv4 header's."""
    blank = data[:at] + bytes(2) + data[at + 2 :]
    return blank[:at] + checksum(blank[: size or (data[0] & 15) * 4]).to_bytes(2) + blank[at + 2 :]


def changed(datagram, at, data, size=None):
    return sealed(datagram[:at] + data + datagram[at + len(data) :], size=size)


class Host(NamedTuple):
    link: int
    mac: bytes
    address: int


def arp(operation, sender, target, to):
    """`to` is the frame's destination."""
    message = struct.pack("!H6sI6sI", operation, sender.mac, sender.address, target.mac, target.address)
    return to + sender.mac + ARP + ARP_KIND + message


def who_has(sender, target):
    return arp(REQUEST, sender, target._replace(mac=bytes(6)), BROADCAST)


def describe(frame):
    if frame[12:14] == ARP and len(frame) >= 42:
        return f"an ARP {'request for' if frame[21] == REQUEST else 'reply to'} {IPv4Address(frame[38:42])}"
    if frame[12:14] == IPV4 and len(frame) >= 34:
        kind = "ICMP" if frame[23] == ICMP else "a datagram"
        return f"{kind} for {IPv4Address(frame[30:34])} with TTL {frame[22]}"
    return f"{len(frame)} bytes of EtherType 0x{frame[12:14].hex()}"


def tolerated(seen, wanted):
    """`wanted`, with what the task leaves open taken from `seen`."""
    if len(seen) < len(wanted) or seen[12:14] != wanted[12:14]:
        return wanted
    if wanted[12:14] == ARP and wanted[21] == REQUEST:
        wanted = wanted[:32] + seen[32:38] + wanted[38:]
    if wanted[12:14] == IPV4 and wanted[24:26] == bytes(2) and seen[24:26] == b"\xff\xff":  # the other zero
        wanted = wanted[:24] + seen[24:26] + wanted[26:]
    return wanted + seen[len(wanted) : 60]


class Network:
    """The student's router between three subnets, and a distant one behind `gateway`."""

    def __init__(self, case, qemu=False):
        self.case, self.random = case, case.random
        self.cables = case.qemu(3) if qemu else []
        self.nics = [] if qemu else [case.scripted() for _ in range(3)]
        self.pool = case.pool(7 * SIZE)
        devices = self.nics or [cable.device for cable in self.cables]
        self.ports = [Port(bring_up(device, size=SIZE), self.pool) for device in devices]
        self.now = self.random.randint(10_000, 1 << 40)
        self.stalled = None
        self._subnets = [10 << 24 | n << 10 for n in self.random.sample(range(1 << 14), 3)]
        self._numbers = self.random.sample(range(1, 63), 62)
        self.own = [self.host(link) for link in range(3)]
        self.router = case.student.Router(self.pool)
        self.broadcasts = []
        for port, own in zip(self.ports, self.own, strict=True):
            self.router.add_interface(port, own.mac, own.address, length := self.random.randint(22, 26))
            case.note(f" is {dotted(own.address)}/{length}")
            self.broadcasts.append(own.address | 0xFFFF_FFFF >> length)
        self.alice, self.bob, self.gateway = map(self.host, self.random.sample(range(3), 3))
        self.distant = 172 << 24 | 16 << 16 | self.random.getrandbits(20)
        self.router.add_route(172 << 24 | 16 << 16, 12, self.gateway.link, self.gateway.address)
        case.note(f" leads to 172.16.0.0/12 through {dotted(self.gateway.address)}")

    def host(self, link):
        return Host(link, b"\x02" + self.random.randbytes(5), self._subnets[link] | self._numbers.pop())

    def datagram(self, source, destination, size=None, ttl=None, options=0, protocol=UDP):
        """`options` is a number of words, which hold an option that is kept for experiments."""
        random = self.random
        extra = bytes([30, 4 * options]) + random.randbytes(4 * options - 2) if options else b""
        payload = random.randbytes(random.randint(30, 200) if size is None else size)
        ttl = random.randint(3, 254) if ttl is None else ttl
        fields = 0x45 + options, 4 * random.getrandbits(6), 20 + len(extra + payload), random.getrandbits(16)
        header = struct.pack("!BBHHHBBHII", *fields, 0x4000, ttl, protocol, 0, source, destination)
        return sealed(header + extra + payload)

    def framed(self, sender, datagram):
        frame = self.own[sender.link].mac + sender.mac + IPV4 + datagram
        return frame + self.random.randbytes(max(0, 60 - len(frame)))

    def forwarded(self, datagram, to):
        return to.link, to.mac + self.own[to.link].mac + IPV4 + changed(datagram, 8, bytes([datagram[8] - 1]))

    def asking(self, host):
        return host.link, who_has(self.own[host.link], host)

    def arrive(self, link, frames, what="", cut=None):
        """With `cut`, a frame ends there, though its buffer holds the rest from an earlier use."""
        self.case.note(f"on interface {link} arrives {what or ', then '.join(map(describe, frames[:3]))}")
        if self.cables:
            self.cables[link].send(frames)
        for frame in frames if self.nics else ():
            nic = self.nics[link]
            because = "receive on every interface in each call. Send, keep or free each packet"
            self.case.expect(nic.rx.held, "a card with buffers", f"interface {link} has none", because)
            nic.rx.write(nic.rx.held[0], bytes(HEADER_SIZE) + frame)
            nic.receive(frame[:cut])

    def offer(self, sender, *datagrams, what=""):
        self.arrive(sender.link, [self.framed(sender, datagram) for datagram in datagrams], what)

    def run(self, later=0):
        """Let the router work, `later` ms on. Returns what it sent, each frame with its interface."""
        self.now += later
        if later:
            self.case.note(f"{later} ms pass")
        self.router.process(self.now)
        sent = [cable.frames() for cable in self.cables]
        sent += [[] if link == self.stalled else nic.transmit() for link, nic in enumerate(self.nics)]
        return [(link, frame) for link, frames in enumerate(sent) for frame in frames]

    def expect(self, wanted, because, look_at, later=0, held=0, seen=None):
        """Run, and compare what was sent. `held` is how many packets the router should now be keeping."""
        seen, wanted = self.run(later) if seen is None else seen, sorted(wanted, key=lambda each: each[0])

        def listed(frames):
            items = [f"{describe(frame)}, on interface {link}" for link, frame in frames]
            return "; ".join(items[:4]) + f"; {len(items) - 4} more" * (len(items) > 4) or "nothing is sent"

        alike = [(link, frame[12:14]) for link, frame in seen] == [(n, each[12:14]) for n, each in wanted]
        self.case.expect(alike, listed(wanted), listed(seen), because, look_at)
        for (link, frame), (_, due) in zip(seen, wanted, strict=True):
            if frame != (due := tolerated(frame, due)):
                self.case.fail(listed([(link, due)]), difference(frame, due), because, look_at)
        out = self.pool.capacity - self.pool.available - sum(port.buffers_in_rings for port in self.ports)
        because = (
            "a leak: a packet that is dropped, or that a port did not take, is freed"
            if out > held
            else because
        )
        self.case.expect(out == held, f"it keeps {held} packets", str(out), because)

    def introduce(self, *hosts):
        """Each asks for the router's address, and so makes its own known."""
        for host in hosts:
            self.arrive(host.link, [who_has(host, self.own[host.link]).ljust(60, b"\0")])
        replies = [(host.link, arp(REPLY, self.own[host.link], host, host.mac)) for host in hosts]
        self.expect(replies, "a request for an interface's address is answered, to its sender", "RFC 826")

    def answer(self, host):
        own = self.own[host.link]
        self.arrive(host.link, [arp(REPLY, host, own, own.mac)], f"the ARP reply of {dotted(host.address)}")

    def expect_forwarded(self, sender, datagram, to, because, look_at="RFC 1812, 5.2.1"):
        self.offer(sender, datagram)
        self.expect([self.forwarded(datagram, to)], because, look_at)

    def error(self, kind, datagram, to, seen):
        """The ICMP error about `datagram`, with what the task leaves open taken from the frame in `seen`."""
        frame, least = seen[0][1] if seen else b"", min(len(datagram), (datagram[0] & 15) * 4 + 8)
        quoted = datagram[: min(max(int.from_bytes(frame[16:18]) - 28, least), 548)]
        message = sealed(bytes([kind]) + bytes(7) + quoted, 2, 8 + len(quoted))
        frame, own = frame.ljust(34, b"\0"), self.own[to.link]
        fields = 0x45, frame[15], 20 + len(message), frame[18:20], frame[20] & 0x40, 64, ICMP, own.address
        header = struct.pack("!BBH2sBxBB2xI", *fields) + datagram[12:16]
        return to.link, to.mac + own.mac + IPV4 + sealed(header) + message

    def expect_error(self, kind, datagram, to, because):
        seen = self.run()
        self.expect([self.error(kind, datagram, to, seen)], because, "RFC 1812, 4.3.2", seen=seen)


def difference(seen, wanted):
    at = next((n for n, (one, other) in enumerate(zip(seen, wanted, strict=False)) if one != other), None)
    if at is None:
        return f"a frame of {len(seen)} bytes, not {len(wanted)}"
    fields = ETHERNET_FIELDS | FIELDS[wanted[12:14]]
    end = min((end for end in fields if end > at), default=at + 1)
    start = max(each for each in (0, *fields) if each <= at) if end - at <= 6 else at
    found, right = (frame[start:end][:8].hex(" ") for frame in (seen, wanted))
    return f"its {fields.get(end, 'padding')} at byte {start} reads {found}, not {right}"


@step(1, "compute the checksum", points=2)
def test_checksum(case):
    random = case.random
    word = random.randint(2, 0xFFFE)
    for data, because in (
        (bytes([1, 2, 3, random.getrandbits(6)]), "the words are big-endian, and the sum is inverted"),
        (random.randbytes(20), "a carry out of 16 bits is added in at the bottom"),
        (struct.pack("!3H", 0xFFFF, word, 0x10000 - word), "adding the carry in can make another carry"),
        (
            random.randbytes(2 * random.randint(4, 30)) + b"\x81",
            "an odd last byte is the high half of a word",
        ),
        (
            sealed(b"\x45" + random.randbytes(19)),
            "over a header with the right checksum in it, the result is 0",
        ),
        (b"\xff" * 1400 + random.randbytes(80), "the sum needs more than 16 bits until it is folded"),
    ):
        answer, due = case.student.checksum(data), checksum(data)
        saw = f"{answer:#06x} for {data[:20].hex(' ', -2)}{' ...' * (len(data) > 20)}"
        case.expect(answer == due, f"{due:#06x}", saw, because, "RFC 1071")


@step(2, "find the longest prefix", points=2)
def test_lookup(case):
    net, random = Network(case), case.random

    def expect(destination, hop, because):
        found = net.router.lookup(destination)
        due, saw = (
            f"{dotted(h[1] & 0xFFFF_FFFF)} on interface {h[0]}" if h else "no route" for h in (hop, found)
        )
        case.expect(found == hop, f"for {dotted(destination)}, {due}", saw, because, "RFC 1812, 5.2.4.3")

    def add(prefix, length, gateway):
        net.router.add_route(prefix & ~(0xFFFF_FFFF >> length), length, gateway.link, gateway.address)
        case.note(f" is a /{length} through {dotted(gateway.address)}")

    expect(net.distant, (net.gateway.link, net.gateway.address), "the next hop is the route's gateway")
    for host in (net.alice, net.bob):
        expect(host.address, (host.link, host.address), "with no gateway, the next hop is the destination")
    target = 198 << 24 | random.getrandbits(24)
    expect(target, None, "no prefix matches")
    lengths = [0, random.randint(5, 7), random.randint(9, 15), random.randint(17, 23), 31, 32]
    gateways = {length: net.host(n % 3) for n, length in enumerate(lengths)}
    for n in (2, 0, 5, 1, 4, 3):
        add(target, lengths[n], gateways[lengths[n]])
    for common in sorted({*lengths, *(length - 1 for length in lengths[1:])}, reverse=True):
        best = gateways[length := max(each for each in lengths if each <= common)]
        because = f"the longest prefix that matches has {length} bits; the order of the routes means nothing"
        expect(target ^ 0x8000_0000 >> common, (best.link, best.address), because)


@step(3, "answer ARP requests", points=3)
def test_arp(case):
    net = Network(case)
    net.expect([], "nothing has arrived", "")
    net.introduce(net.alice)
    net.introduce(net.bob, net.gateway, net.host(net.bob.link))
    alice, own = net.alice, net.own[net.alice.link]
    request, other = who_has(alice, own), net.host(alice.link)
    net.arrive(alice.link, [own.mac + request[6:]], "a request that is not broadcast, and has no padding")
    because = "a host that checks an old entry sends its request straight to the router"
    net.expect([(alice.link, arp(REPLY, own, alice, alice.mac))], because, "RFC 1122, 2.3.2.1")
    wrong_kind = [request[:at] + b"\x10" + request[at + 1 :] for at in (15, 16, 18, 19)]
    for what, frames, cut in (
        ("a request for another host", [who_has(alice, other)], None),
        ("a request for another interface's address", [who_has(alice, net.own[net.bob.link])], None),
        ("a request in a frame for another card", [other.mac + request[6:]], None),
        ("a reply", [arp(REPLY, alice, own, own.mac)], None),
        ("ARP for another kind of link or address", wrong_kind, None),
        ("a frame of another EtherType", [request[:12] + b"\x80\x35" + request[14:]], None),
        ("a request without its last byte", [request], 41),
    ):
        net.arrive(alice.link, frames, what, cut)
        net.expect([], f"{what} gets no answer", "RFC 826")


@step(4, "forward datagrams", points=4)
def test_forward(case):
    net = Network(case)
    alice, bob, gateway = net.alice, net.bob, net.gateway
    net.introduce(alice, bob, gateway, carol := net.host(alice.link))
    plain = "both MAC addresses are new, the TTL is one less, and the checksum is updated"

    def to_bob(**shape):
        return net.datagram(alice.address, bob.address, **shape)

    net.expect_forwarded(alice, to_bob(), bob, plain)
    net.expect_forwarded(gateway, net.datagram(net.distant, alice.address, size=1480, ttl=255), alice, plain)
    because = "the frame goes to the next hop, which need not be the destination"
    net.expect_forwarded(bob, net.datagram(bob.address, net.distant, ttl=2), gateway, because)
    because = "a datagram may leave by the interface that it came from"
    net.expect_forwarded(alice, net.datagram(alice.address, carol.address), carol, because)
    for words in (1, 10):
        net.expect_forwarded(alice, to_bob(options=words), bob, "the checksum covers the options too")
    net.expect_forwarded(alice, to_bob(size=0), bob, "padding makes a frame longer than its datagram")
    net.arrive(alice.link, [net.framed(alice, bare := to_bob(size=0))], "a header alone, unpadded", cut=34)
    net.expect([net.forwarded(bare, bob)], "20 bytes are a whole datagram", "RFC 1812, 5.2.2")
    for before in (0xFF00 + case.random.randint(0, 0xFE), 0xFEFF):
        # The id is chosen so that the checksum comes out as `before`.
        datagram = changed(to_bob(), 4, bytes(2))
        datagram = changed(datagram, 4, ((int.from_bytes(datagram[10:12]) - before) % 0xFFFF).to_bytes(2))
        net.expect_forwarded(alice, datagram, bob, "an update of the checksum has a carry too", "RFC 1624")

    bob = bob._replace(mac=b"\x02" + case.random.randbytes(5))
    what = f"a request for another host, which shows that {dotted(bob.address)} has a new card"
    request = who_has(bob, relay := net.host(bob.link))
    net.arrive(bob.link, [request[:6] + relay.mac + request[12:]], f"{what}; a third card has sent the frame")
    impostor = bob._replace(link=alice.link, mac=carol.mac)
    net.arrive(alice.link, [who_has(impostor, alice)], "a request from the same address, on another link")
    net.expect([], "neither is for the router", "RFC 826")
    net.offer(alice, *(burst := [to_bob() for _ in range(SIZE - 1)]), what=f"{SIZE - 1} datagrams")
    because = (
        "the datagrams leave in order. "
        "Any ARP message updates the entry of a neighbour that is already known on that interface"
    )
    net.expect([net.forwarded(datagram, bob) for datagram in burst], because, "RFC 826")


def malformed(net):
    """Frames from alice that fail one check each: what each is, the frame, and where it is cut."""
    alice, bob = net.alice, net.bob
    good, long = (net.datagram(alice.address, bob.address, options=words) for words in (0, 2))
    frame = net.framed(alice, good)
    for kind in (b"\x86\xdd", b"\x81\x00"):
        yield f"a frame whose EtherType is 0x{kind.hex()}", frame[:12] + kind + frame[14:], None
    yield "a frame for another card", frame[:5] + bytes([frame[5] ^ 1]) + frame[6:], None
    yield "a datagram in a broadcast frame", BROADCAST + frame[6:], None
    for cut in (10, 14, 33, len(frame) - 1):
        yield f"a frame that ends after {cut} of its {len(frame)} bytes", frame, cut
    for what, datagram in (
        ("a bad checksum", good[:11] + bytes([good[11] ^ 4]) + good[12:]),
        ("a checksum that leaves out the options", sealed(long, size=20)),
        ("version 5", changed(good, 0, b"\x55")),
        ("an IHL of 4", changed(good, 0, b"\x44")),
        ("an IHL of 4, and a checksum over 20 bytes", changed(good, 0, b"\x44", size=20)),
        ("a total length below its header's", changed(long, 2, (27).to_bytes(2))),
    ):
        yield f"a datagram with {what}", net.framed(alice, datagram), None


@step(5, "drop what must not pass", points=5)
def test_drop(case):
    net, random = Network(case), case.random
    alice, bob, gateway = net.alice, net.bob, net.gateway
    net.introduce(alice, bob, gateway)
    for what, frame, cut in malformed(net):
        net.arrive(alice.link, [frame], what, cut)
        net.expect([], f"{what} is dropped", "RFC 1812, 5.2.2 and 5.3.4")

    def starting(first):
        return first << 24 | random.getrandbits(24)

    for what, destination, ttl in (
        ("no route", starting(198), 9),
        *((f"TTL {n}", bob.address, n) for n in (1, 0)),
    ):
        net.offer(alice, net.datagram(alice.address, destination, ttl=ttl))
        seen = [each for each in net.run() if each[1][23:24] != bytes([ICMP])]  # that is step 7's business
        net.expect([], f"a datagram with {what} goes no further", "RFC 1812, 5.3.1", seen=seen)
    net.router.add_route(0, 0, gateway.link, gateway.address)
    case.note(" is a default route")
    for address in (*map(starting, (0, 127, 224, 240)), 0xFFFF_FFFF):
        pair = net.datagram(address, bob.address), net.datagram(alice.address, address)
        net.offer(alice, *pair, what=f"a datagram from {dotted(address)}, and one for it")
        net.expect([], "such an address is never forwarded, as source or as destination", "RFC 1812, 5.3.7")
    for own, broadcast in zip(net.own, net.broadcasts, strict=True):
        net.offer(alice, net.datagram(alice.address, own.address), net.datagram(alice.address, broadcast))
        net.expect(
            [],
            "a datagram for an interface's own address or broadcast address is not forwarded",
            "RFC 1812, 5.2.3",
        )
    good = [net.datagram(starting(first), starting(first)) for first in (1, 126, 128, 223)]
    net.offer(alice, *good)
    net.expect(
        [net.forwarded(each, gateway) for each in good], "these addresses are ordinary", "RFC 1812, 5.3.7"
    )

    net.stalled = bob.link
    case.note(f"the card of interface {bob.link} stops sending")
    burst = [net.datagram(alice.address, bob.address) for _ in range(SIZE + 4)]
    for half in (burst[:10], burst[10:]):
        net.offer(alice, *half, what=f"10 datagrams for {dotted(bob.address)}")
        net.expect([], "what does not fit is dropped", "")
    net.stalled = None
    case.note("it sends again")
    net.expect([net.forwarded(each, bob) for each in burst[:SIZE]], "what fits the ring is sent", "")


@step(6, "ask for unknown neighbours", points=4)
def test_resolve(case):
    net = Network(case)
    alice, bob, gateway, rule = net.alice, net.bob, net.gateway, "RFC 1122, 2.3.2"

    def offer(destination, count=1):
        datagrams = [net.datagram(alice.address, destination) for _ in range(count)]
        net.offer(alice, *datagrams, what=f"{count} for {dotted(destination)}")
        return datagrams

    net.arrive(bob.link, [who_has(bob, net.host(bob.link))])
    net.expect([], "it is for another host", "RFC 826")
    near, far = offer(bob.address), offer(net.distant, 2)
    because = (
        "the router sends one ARP request for each unknown next hop, and keeps the datagrams. "
        "It does not learn new neighbours from requests for other hosts"
    )
    net.expect([net.asking(bob), net.asking(gateway)], because, rule, held=3)
    far += offer(net.distant, 3)
    net.expect(
        [], "send one request a second at most, and keep the newest 3 datagrams", rule, later=400, held=4
    )
    net.answer(gateway)
    because = "after the ARP reply, send the newest 3 datagrams in order, and only those for that neighbour"
    net.expect([net.forwarded(each, gateway) for each in far[-3:]], because, rule, held=1)
    net.answer(gateway)
    net.expect([], "after a second ARP reply, no datagram is left to send", rule, held=1)
    for later in (599, 999):
        net.expect([], "a request is repeated after 1000 ms, and no sooner", rule, later=later, held=1)
        net.expect([net.asking(bob)], "a request is repeated after 1000 ms", rule, later=1, held=1)
    near += offer(bob.address)
    net.expect([], "wait 1000 ms after the third request too", rule, later=999, held=2)
    net.expect([], "after 3 requests it gives up", rule, later=1)

    for port in net.ports:
        port.tx_batch([])  # so that no buffer can come back from a transmit ring
    hoard, carol = list(iter(net.pool.take, None)), net.host(bob.link)
    case.note("the pool is empty")
    near = offer(bob.address)
    net.expect([], "a request for which there is no buffer is lost", rule, held=len(hoard) + 1)
    for buffer in hoard:
        net.pool.put(buffer)
    case.note("the pool has buffers again")
    net.expect(
        [net.asking(bob)],
        "after the router has given up on a neighbour, a new datagram starts new requests",
        rule,
        later=1000,
        held=1,
    )
    offer(carol.address)
    net.expect([net.asking(carol)], "each neighbour has its own timer", rule, later=500, held=2)
    net.expect([net.asking(bob)], "each neighbour has its own timer", rule, later=500, held=2)
    net.answer(bob)
    net.expect(
        [net.forwarded(near[0], bob)], "after the ARP reply, send the datagram that was waiting", rule, held=1
    )
    net.expect(
        [net.asking(carol)],
        "send no more requests for a neighbour that has replied",
        rule,
        later=1000,
        held=1,
    )


@step(7, "report errors with ICMP", points=3)
def test_icmp(case):
    net, nowhere = Network(case), 198 << 24 | case.random.getrandbits(24)
    alice, bob, gateway = net.alice, net.bob, net.gateway
    net.introduce(alice, bob, gateway)

    def dying(at=0, data=b"", **shape):
        return changed(net.datagram(alice.address, bob.address, ttl=1, **shape), at, data)

    for datagram, because in (
        (dying(), "it quotes the datagram as it arrived, and both checksums are filled in"),
        (dying(8, b"\0", size=1400, options=3), "it quotes the whole header, and has 576 bytes at most"),
        (dying(size=3), "padding is not part of a datagram, and a message may have an odd length"),
        (dying(6, b"\x20\x00"), "a first fragment gets its error"),
        (
            dying(20, b"\x08", protocol=ICMP),
            "an echo request is not an ICMP error, so the router may send an error about it",
        ),
        (dying(20, b"\x03"), "only ICMP has a type"),
    ):
        net.offer(alice, datagram)
        net.expect_error(TIME_EXCEEDED, datagram, alice, because)
    empty = dying(size=0, protocol=ICMP)
    net.arrive(alice.link, [net.framed(alice, empty + b"\x03")], "ICMP with TTL 1 and no payload")
    net.expect_error(
        TIME_EXCEEDED, empty, alice, "padding is not part of a datagram, so this is not an ICMP error"
    )
    net.offer(bob, datagram := net.datagram(net.distant, nowhere))
    because = "an error is routed like any datagram, and has the address of the interface that it leaves by"
    net.expect_error(UNREACHABLE, datagram, gateway, because)
    errors = [dying(20 + 4 * (n % 2), bytes([n]), protocol=ICMP, options=n % 2) for n in (3, 4, 5, 11, 12)]
    for what, datagrams in (
        ("ICMP errors", errors),
        ("later fragments", [dying(6, offset) for offset in (b"\x00\x01", b"\x30\x00")]),
        ("datagrams with no way back", [dying(12, nowhere.to_bytes(4))]),
        ("datagrams for the router", [dying(16, net.own[bob.link].address.to_bytes(4))]),
    ):
        net.offer(alice, *datagrams, what=f"{what} with TTL 1")
        net.expect([], f"{what} get no error", "RFC 1812, 4.3.2.7")


@step(8, "carry a traceroute on QEMU's cards", points=3)
def test_on_qemu(case):
    net = Network(case, qemu=True)
    alice, gateway = net.alice, net.gateway
    net.offer(alice, probe := net.datagram(alice.address, net.distant, ttl=1))
    net.expect([net.asking(alice)], "an error waits for its next hop like any datagram", "", held=1)
    net.answer(alice)
    net.expect_error(TIME_EXCEEDED, probe, alice, "the TTL of the first probe ends at this router")
    net.offer(alice, probe := net.datagram(alice.address, net.distant, ttl=2))
    net.expect([net.asking(gateway)], "the second probe needs the gateway's address", "", later=20, held=1)
    net.answer(gateway)
    net.expect([net.forwarded(probe, gateway)], "the second probe passes", "")
    for _ in range(3):
        out = [net.datagram(alice.address, net.distant) for _ in range(7)]
        back = [net.datagram(net.distant, alice.address, size=case.random.randint(0, 1480)) for _ in range(7)]
        net.offer(alice, *out, what="7 datagrams")
        net.offer(gateway, *back, what="7 datagrams")
        wanted = [net.forwarded(each, gateway) for each in out] + [
            net.forwarded(each, alice) for each in back
        ]
        net.expect(wanted, "both directions are served in one call", "", later=1)
