"""The steps of lab 16. The student's app runs in a real graph, whose links are the grader's."""

from __future__ import annotations

import struct
from collections import Counter
from ipaddress import IPv4Address
from typing import NamedTuple

import niclab
from niclab import graph as kit
from niclab.grading.author import step
from niclab.labkit.supplied import Supplied, offered
from pydriver.virtio import VirtioNet

ICMP, TCP, UDP = 1, 6, 17
DONT_FRAGMENT, MORE_FRAGMENTS = 0x4000, 0x2000
NO_FLOW, BUSY = "no flow", "server is busy"
SHIFTED = (
    "packets that leave a link make the later ones move up, so build "
    "`which` from the packets that are waiting now"
)


class Flow(NamedTuple):
    source: int
    destination: int
    protocol: int
    source_port: int
    destination_port: int

    def __str__(self):
        return f"{IPv4Address(self.source)}:{self.source_port}"

    def frame(self, random, options=None, fragment=None, size=None):
        """One of its frames. All that does not make the flow is drawn afresh."""
        options = random.choice([0, 0, 1, 10]) if options is None else options
        fragment = random.choice([0, DONT_FRAGMENT]) if fragment is None else fragment
        payload = (struct.pack("!HH", *self[3:]) + random.randbytes(random.randint(4, 30)))[:size]
        fields = 0x45 + options, random.randbytes(1), 20 + 4 * options + len(payload), random.randbytes(2)
        header = struct.pack("!B1sH2sH", *fields, fragment) + bytes([random.randint(1, 255), self.protocol])
        header += random.randbytes(2) + struct.pack("!II", *self[:2]) + random.randbytes(4 * options)
        return b"\x02" + random.randbytes(11) + b"\x08\x00" + header + payload


def some_flows(random, count):
    """As regular as real clients are: a few hosts, whose ports count up in steps."""
    first, service, port = random.getrandbits(28) << 3, random.getrandbits(32), random.randint(1024, 30000)
    return [Flow(first + 4 * (n % 2), service, TCP, port + 60 * (n // 2), 443) for n in range(count)]


def changed(frame, at, data):
    return frame[:at] + data + frame[at + len(data) :]


def without_flow(random):
    """Frames that have none, by what is wrong with them."""
    [flow] = some_flows(random, 1)
    good, other = flow.frame(random, options=0), flow._replace(protocol=ICMP).frame(random, options=0)
    cut, cut_later = (flow.frame(random, options, fragment=0, size=3) + bytes(23) for options in (0, 1))
    return {
        "an ARP frame": changed(good, 12, b"\x08\x06"),
        "a frame of EtherType 0x0900": changed(good, 12, b"\x09\x00"),
        "a frame that ends after its EtherType": good[:14],
        "a frame that ends inside the IPv4 header": good[: random.randint(15, 33)],
        "a datagram of version 6": changed(good, 14, b"\x65"),
        "a datagram whose IHL is 4": changed(good, 14, b"\x44"),
        "a total length that is one more than the frame holds": good[:-1],
        "a total length that is 256 more than the frame holds": changed(good, 16, b"\x01"),
        "ICMP whose total length is less than its header": changed(other, 16, b"\x00\x13"),
        "TCP that ends inside its ports, with padding after it": cut,
        "TCP with options that ends inside its ports": cut_later,
    }


class Link(Supplied):
    """What the student's process gets for a link."""

    def __init__(self, rig, link, port):
        self.rig, self.link, self.port = rig, link, port

    @offered
    def __len__(self) -> int:
        return len(self.link)

    @offered
    def room(self) -> int:
        return self.link.room()

    @offered
    def frames(self) -> list[bytes]:
        return self.link.frames()

    @offered
    def forward(self, to: Link, which: list[bool] | int | None = None) -> int:
        self.check(which)
        self.rig.case.expect(to.port != "clients", "packets go to an output", "forward() to the input")
        self.rig.calls[to.port] += 1
        before, room = to.link.dropped, to.room()
        count = self.link.forward(to.link, which)
        if lost := to.link.dropped - before:
            saw = f"{count + lost} packets for {to.port}, which had room for {room}"
            self.rig.case.fail(
                "no link overflows", saw, "a link drops what does not fit, so ask room() first"
            )
        return count

    @offered
    def drop(self, which: list[bool] | int | None = None, reason: str = "dropped") -> int:
        self.check(which)
        return self.link.drop(which, reason)

    def check(self, which):
        case = self.rig.case
        case.expect(self.port == "clients", "packets are taken off the input", f"some off {self.port}")
        if isinstance(which, list):
            expected = f"a truth value for each of the {len(self)} packets that wait"
            case.expect(len(which) == len(self), expected, f"a list of {len(which)}", SHIFTED)
        elif which is not None:
            case.expect(0 <= which < 1 << 30, "a number of packets", str(which))

    def __repr__(self):
        return self.port


class Remote(kit.App):
    """Stands in the graph for the student's app."""

    inputs, outputs, patient = ["clients"], kit.ANY, False

    def __init__(self, rig, app):
        self.rig, self.app = rig, app

    def start(self):
        self.clients = Link(self.rig, self.input["clients"], "clients")
        outputs = {port: Link(self.rig, link, port) for port, link in self.output.items()}
        self.app.wire({"clients": self.clients}, outputs)
        self.app.start()

    def push(self, link):
        self.rig.calls.clear()
        self.app.push(self.clients)


class Idle(kit.App):
    """The grader itself fills and empties this app's links."""

    inputs = outputs = kit.ANY

    def pull(self):
        pass


class Rig:
    def __init__(self, case, backlog=200):
        self.case, self.calls = case, Counter()
        lab = niclab.Lab(case.bench.platform or case.bench.scripted_platform())
        self.graph = case.bench.enter_context(kit.Graph(lab))
        self.app = Remote(self, case.student.Balancer(backlog))
        self.graph.add(balancer=self.app)

    def breathe(self):
        try:
            self.graph.breathe()
        except kit.AppError as error:
            raise error.__cause__ from None


class Setup(Rig):
    """The balancer between links that the grader holds."""

    def __init__(self, case, servers, backlog=200):
        super().__init__(case, backlog)
        self.graph.add(grader=Idle()).link("grader.clients -> balancer")
        self.servers, self.flows, self.padding = [], {}, Counter()
        for name in servers:
            self.add(name)

    def add(self, name):
        self.graph.link(f"balancer.{name} -> grader.{name}")
        self.servers.append(name)

    def remove(self, name):
        self.graph.unlink(f"balancer.{name} -> grader.{name}")
        self.servers.remove(name)

    def frames_of(self, flows):
        frames = [flow.frame(self.case.random) for flow in flows]
        self.flows |= zip(frames, flows, strict=True)
        return frames

    def leave_room(self, name, room):
        """Fill a server's link with frames of the grader's own."""
        link = self.app.output[name]
        self.padding[name] = link.put([bytes(60)] * (link.room() - room))
        self.case.note(f"the link to {name} has room for {room}")

    def push(self, frames=()):
        """Let frames arrive, take a breath, and return what each server got."""
        self.app.input["clients"].put(frames)
        self.case.note(f"{len(frames)} packets arrive, so {len(self.waiting)} wait")
        self.breathe()
        got = {}
        for name, link in self.app.output.items():
            got[name] = link.frames()[self.padding.pop(name, 0) :]
            link.drop()
        return got

    @property
    def waiting(self):
        return self.app.input["clients"].frames()

    def expect_drops(self, wanted):
        def text(drops):
            return ", ".join(f"{count} dropped as {why!r}" for why, count in drops.items()) or "no drops"

        because = "the widget shows an operator these counts, so each drop needs its own reason"
        self.case.expect(
            self.app.drops == +Counter(wanted), text(+Counter(wanted)), text(self.app.drops), because
        )

    def choices(self, flows):
        """The server of each flow, from one packet of each."""
        chosen = {}
        for first in range(0, len(flows), 200):
            frames = self.frames_of(flows[first : first + 200])
            got = self.push(frames)
            count = sum(map(len, got.values()))
            because = "every server has room, and every packet has a flow"
            self.case.expect(count == len(frames), f"{len(frames)} packets forwarded", str(count), because)
            chosen |= {self.flows[frame]: name for name in got for frame in got[name]}
        return chosen

    def expect_shares(self, chosen):
        counts, fair = Counter(chosen.values()), len(chosen) / len(self.servers)
        saw = ", ".join(f"{name} {counts[name]}" for name in self.servers)
        because = (
            "these clients' addresses and ports are regular, so you need a hash that mixes all bits well"
        )
        even = all(fair / 2 <= counts[name] <= fair * 3 / 2 for name in self.servers)
        self.case.expect(even, f"about {fair:.0f} flows for each server", saw, because)

    def by_server(self, chosen, frames):
        return {name: [each for each in frames if chosen[self.flows[each]] == name] for name in self.servers}

    def expect_got(self, got, wanted, because):
        for name in self.servers:
            self.case.expect_frames(got[name], wanted[name], f"for {name}", because)

    def mixed(self, each):
        """Each flow's server, and shuffled frames of which every server is due `each`."""
        random = self.case.random
        chosen = self.choices(some_flows(random, 120))
        if set(self.servers) - set(chosen.values()):
            self.expect_shares(chosen)
        flows = []
        for name in self.servers:
            flows += random.choices([flow for flow in chosen if chosen[flow] == name][:4], k=each)
        return chosen, self.frames_of(random.sample(flows, len(flows)))


def names(case, count):
    return [f"server{number}" for number in case.random.sample(range(10, 100), count)]


@step(1, "pass packets on", points=1)
def test_pass(case):
    setup = Setup(case, names(case, 1))
    for count in (1, case.random.randint(2, 32), 256):
        frames = setup.frames_of(some_flows(case.random, count))
        setup.expect_got(setup.push(frames), {setup.servers[0]: frames}, "push forwards all that waits")


@step(2, "find a frame's flow", points=3)
def test_flow(case):
    random = case.random

    def key(what, frame):
        case.note(f"the next frame is {what}")
        flow = case.student.flow_of(frame)
        case.expect(flow is not None, f"a flow for {what}", "None", "it passes every check of the task")
        return flow

    def expect_same(first, what, frame, because):
        case.expect(key(what, frame) == first, f"the same flow for {what}", "another", because)

    for protocol, name in ((TCP, "TCP"), (UDP, "UDP")):
        flow = some_flows(random, 1)[0]._replace(protocol=protocol)
        first = key(name, flow.frame(random, options=0, fragment=0))
        for what, options, because in (
            ("its next packet", {"options": 0, "fragment": 0}, "only the five fields count"),
            ("one with Don't Fragment", {"options": 0, "fragment": DONT_FRAGMENT}, "that is no fragment"),
            ("one with the reserved flag", {"options": 0, "fragment": 0x8000}, "that is no fragment"),
            ("one with options", {"options": 1}, "the ports begin where the IHL says"),
            ("one with the most options", {"options": 10}, "the ports begin where the IHL says"),
            ("one that ends after its ports", {"size": 4}, "only the five fields count"),
        ):
            expect_same(first, what, flow.frame(random, **options), because)
        expect_same(
            first, "one with padding", flow.frame(random) + bytes(20), "padding is not part of the datagram"
        )
        for field, bits in zip(Flow._fields, (32, 32, 0, 16, 16), strict=True):
            for flip in (1, 1 << bits - 1) if bits else (TCP ^ UDP,):
                other = flow._replace(**{field: getattr(flow, field) ^ flip})
                what = f"a packet with another {field.replace('_', ' ')}"
                differs = key(what, other.frame(random)) != first
                case.expect(differs, f"another flow for {what}", "the same", "each of the five fields counts")

    first = key("a first fragment", flow.frame(random, fragment=MORE_FRAGMENTS))
    for place in (MORE_FRAGMENTS | random.randint(1, 99), 1, 0x1000):
        later = flow._replace(source_port=random.getrandbits(16), destination_port=random.getrandbits(16))
        because = "a later fragment has data where the ports would be, so no fragment's flow has ports"
        expect_same(first, "a later fragment", later.frame(random, fragment=place), because)
    first = key("ICMP", flow._replace(protocol=ICMP).frame(random))
    for size in (None, 0):
        frame = later._replace(protocol=ICMP).frame(random, options=0, size=size)
        expect_same(first, "more ICMP between the same hosts", frame, "only TCP and UDP have ports")
    differs = key("another protocol", flow._replace(protocol=47).frame(random)) != first
    case.expect(differs, "another flow for another protocol", "the same", "the protocol always counts")
    for what, frame in without_flow(random).items():
        case.note(f"the next frame is {what}")
        none = case.student.flow_of(frame) is None
        case.expect(
            none, f"None for {what}", "a flow", "check each length and header field before you use it"
        )


@step(3, "drop what has no flow", points=2)
def test_drop(case):
    setup = Setup(case, names(case, 1))
    bad = list(without_flow(case.random).values())
    good = setup.frames_of(some_flows(case.random, 12))
    for frames in (case.random.sample(bad + good, len(bad + good)), bad):
        wanted = {setup.servers[0]: [frame for frame in frames if frame in good]}
        setup.expect_got(setup.push(frames), wanted, "only packets that have a flow go on")
        saw = f"{len(setup.waiting)} still wait"
        case.expect(not setup.waiting, "an empty input", saw, "what is not dropped stays there for ever")
    setup.expect_drops({NO_FLOW: 2 * len(bad)})


@step(4, "spread flows over the servers", points=4)
def test_spread(case):
    setup = Setup(case, names(case, 4))
    flows = some_flows(case.random, 400)
    setup.expect_shares(chosen := setup.choices(flows))
    frames = setup.frames_of(case.random.choices(flows[:40], k=100))
    strays = list(without_flow(case.random).values())[:2]
    got = setup.push([*strays, *frames])
    setup.expect_got(got, setup.by_server(chosen, frames), "a flow stays with the server of its first packet")
    name, calls = setup.calls.most_common(1)[0]
    because = "each call costs as much as many packets, so choose for all of them first"
    case.expect(calls == 1, "one forward() for each server", f"{calls} for {name}", because)

    case.note("a second balancer gets the same servers, and some of the flows in another order")
    second = Setup(case, setup.servers).choices(case.random.sample(flows, 60))
    differ = sum(second[flow] != chosen[flow] for flow in second)
    because = "the choice may depend on the flow and the servers, and not on what came before"
    case.expect(not differ, "the same choices", f"{differ} of 60 differ", because)


@step(5, "wait for a full server", points=3)
def test_wait(case):
    setup = Setup(case, names(case, 3))
    chosen, frames = setup.mixed(each=20)
    due = setup.by_server(chosen, frames)
    full, slow, _ = case.random.sample(setup.servers, 3)
    for arriving, rooms in (
        (frames, {full: 0, slow: case.random.randint(2, 9)}),
        ([], {full: 1, slow: 0}),
        ([], {}),
    ):
        for name, room in rooms.items():
            setup.leave_room(name, room)
        wanted = {name: due[name][: rooms.get(name)] for name in due}
        because = "each server gets its oldest packets, as many as fit, however full the others are"
        setup.expect_got(setup.push(arriving), wanted, because)
        due = {name: due[name][len(wanted[name]) :] for name in due}
        left = [frame for frame in frames if any(frame in each for each in due.values())]
        case.expect_frames(setup.waiting, left, "left on the input", "what has no room yet waits there")


@step(6, "bound the backlog", points=3)
def test_backlog(case):
    setup = Setup(case, names(case, 3), backlog := case.random.randint(4, 9))
    chosen, frames = setup.mixed(each=20)
    due = setup.by_server(chosen, frames)
    dead, slow, _ = case.random.sample(setup.servers, 3)
    rooms = {dead: 0, slow: case.random.randint(2, 9)}
    for name, room in rooms.items():
        setup.leave_room(name, room)
    wanted = {name: due[name][: rooms.get(name)] for name in due}
    setup.expect_got(setup.push(frames), wanted, "the backlog limits what waits, and not what is forwarded")
    kept = {name: due[name][len(wanted[name]) :][:backlog] for name in due}
    left = [frame for frame in frames if any(frame in each for each in kept.values())]
    because = f"of what is left after forwarding, the oldest {backlog} for each server stay"
    case.expect_frames(setup.waiting, left, "left on the input", because)
    setup.expect_drops({BUSY: 40 - rooms[slow] - 2 * backlog})
    setup.expect_got(setup.push(), kept, "forward the waiting packets when there is room")


@step(7, "survive a change of servers", points=3)
def test_rewire(case):
    *servers, new = names(case, 5)
    setup, flows = Setup(case, servers), some_flows(case.random, 400)
    before = setup.choices(flows)

    def expect_moves(allowed, expected):
        after = setup.choices(flows)
        moved = [flow for flow in flows if after[flow] != before[flow] and not allowed(flow, after[flow])]
        if moved:
            saw = (
                f"{len(moved)} others moved, such as {moved[0]} from {before[moved[0]]} to {after[moved[0]]}"
            )
            because = (
                "moving a flow breaks its connection. "
                "The choice must not depend on a server's position in the list"
            )
            case.fail(expected, saw, because)
        setup.expect_shares(after)
        before.update(after)

    setup.remove(gone := case.random.choice(servers[:3]))
    case.note(f"{gone} is unlinked")
    expect_moves(lambda flow, _: before[flow] == gone, f"only the flows of {gone} move")
    setup.add(new)
    case.note(f"{new} is linked")
    expect_moves(lambda _, server: server == new, f"flows move only to {new}")
    setup.remove(first := setup.servers[0])
    setup.add(first)
    case.note(f"{first} is unlinked and linked again, so it is now the last")
    expect_moves(lambda *_: False, "no flow moves")


@step(8, "balance between QEMU's cards", points=1)
def test_on_qemu(case):
    clients, *servers = cables = case.qemu(3)
    rig, ports = Rig(case), ["clients", *names(case, 2)]
    for name, cable in zip(ports, cables, strict=True):
        rig.graph.add(**{name: kit.Nic(VirtioNet(cable.device, ring_size=64))})
    rig.graph.link("clients -> balancer", *(f"balancer.{name} -> {name}" for name in ports[1:]))
    flows = some_flows(case.random, 40) * 2
    frames = [flow.frame(case.random) for flow in flows]
    got = [[], []]
    for first in range(0, len(frames), 20):
        clients.send([without_flow(case.random)["an ARP frame"], *frames[first : first + 20]])
        rig.breathe()
        for each, cable in zip(got, servers, strict=True):
            each += cable.frames()
    seen = sorted(got[0] + got[1])
    case.expect_frames(seen, sorted(frames), "on the two cables", "all but the ARP frames go to a server")
    sets = [{flows[frames.index(frame)] for frame in each} for each in got]
    saw = f"{len(sets[0])} and {len(sets[1])}, of which {len(sets[0] & sets[1])} on both"
    because = "each flow has one server, and each server some flows"
    case.expect(all(sets) and not sets[0] & sets[1], "40 flows, divided between the cables", saw, because)
