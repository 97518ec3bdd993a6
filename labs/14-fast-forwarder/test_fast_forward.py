"""The steps of lab 14. The cards judge frames and doorbells; `metered` counts what needed Python."""

from itertools import zip_longest

from niclab.grading import metered
from niclab.grading.author import step
from niclab.labkit import Port, bring_up
from niclab.labkit.supplied import Supplied, offered

TAGGED = b"\x81\x00"
HUGE_PAGE = 2 << 20
KEEP = "packets that did not fit must be kept, and must be sent before any newer ones"
LEAK = "a leak: a packet that you drop must go back to the pool"


class Traffic:
    """A table drawn from the seed, and frames with what must become of each."""

    def __init__(self, case):
        self.case, self.random = case, case.random
        # A new number passes too, so that a frame that is translated twice shows.
        passing, self.table = self.random.sample(range(1, 4096), 3000), [0] * 4096
        for vlan in (0, *passing):  # 0, so that the zeros past a frame's end lead somewhere
            self.table[vlan] = self.random.choice(passing)
        self.offered, self.due = [], []  # all frames; and for each that passes, the pair of before and after

    def frame(self, kind):
        [frame] = self.case.frames(1, longest=80)
        vlan = self.random.choice([n for n, new in enumerate(self.table) if bool(new) != (kind == "blocked")])
        priority = self.random.randrange(16) << 12
        head, tag = frame[:12], (priority | vlan).to_bytes(2, "big")
        if isinstance(kind, bytes):  # another EtherType
            return (head + kind + tag + frame[16:],) * 2
        length = kind if isinstance(kind, int) else len(frame)
        new_tag = (priority | self.table[vlan]).to_bytes(2, "big")
        before, after = ((head + TAGGED + each + frame[16:])[:length] for each in (tag, new_tag))
        return before, after if kind != "blocked" and length >= 18 else None

    def make(self, kinds):
        pairs = [self.frame(kind) for kind in kinds]
        self.offered += [before for before, _ in pairs]
        self.due += [pair for pair in pairs if pair[1]]
        return [before for before, _ in pairs]

    def mixed(self, count, runts=True):
        """Every kind of frame, if `count` allows, with two to be dropped in a row."""
        kinds = [b"\x08\x00", b"\x81\x37", b"\x88\xb5", b"\x81\x01", b"\x82\x00"]
        kinds += [14, 16, 17, 18] * runts + ["tagged"] * count
        kinds = self.random.sample(kinds[: count - 3], count - 3)
        place = self.random.randrange(len(kinds))
        return self.make([*kinds[:place], "blocked", "blocked", *kinds[place:], "tagged"])

    def expect(self, seen, missing_because):
        for got, pair in zip_longest(seen, self.due, fillvalue=b""):
            before, after = pair or (b"", b"")
            if got != after:
                because = self.explain(got, before, after) or missing_because + self.describe(before)
                self.case.expect_frames(seen, [each for _, each in self.due], "translated", because)

    def describe(self, missing):
        if not missing or missing[12:14] != TAGGED:
            return ""
        tag = int.from_bytes(missing[14:16], "big")
        return (
            f". Or was it dropped? The frame that belongs here has {len(missing)} bytes and the tag "
            f"{tag:#06x}. All 12 lower bits are its VLAN, whose entry is {self.table[tag & 0xFFF]}"
        )

    def explain(self, got, before, after):
        """Why `got` came out where `before` should have come out as `after`."""
        source = [each for each in self.offered if each[:12] == got[:12]]  # the sender's address is its own
        if not source:
            return ""
        if source[0] not in dict(self.due):
            what = "has a tag and fewer than 18 bytes" if len(got) < 18 else "is of a VLAN whose entry is 0"
            return f"this frame {what}, so it is dropped"
        if source[0] != before:
            return ""
        if before[12:14] != TAGGED:
            return f"a frame of EtherType 0x{before[12:14].hex()} has no tag, and passes unchanged"
        old, new, right = (int.from_bytes(each[14:16], "big") for each in (before, got, after))
        if new & 0xFFF == self.table[right & 0xFFF] != right & 0xFFF:
            return (
                "this frame was translated twice. "
                "It was translated in an earlier round too, when it did not fit the ring"
            )
        if (new ^ right) >> 12:
            return f"the upper four bits of the tag stay as they are: {old:#06x} becomes {right:#06x}"
        return (
            f"the VLAN is all 12 lower bits of the tag, and the table maps {old & 0xFFF} to {right & 0xFFF}"
        )


class Ports(Supplied):
    """Two cards, as the paths in the student's process reach them."""

    def __init__(self, case, devices, ring, turn):
        self.pool, self.turn, self.taken = case.pool(4 * ring), turn, 0  # three rings, and a batch
        self.source, self.destination = (Port(bring_up(each, size=ring), self.pool) for each in devices)

    @offered
    def receive(self, limit: int) -> list[bytes]:
        self.turn()
        packets = self.source.rx_batch(limit)
        frames = [bytes(packet) for packet in packets]
        for packet in packets:
            packet.free()
        return frames

    @offered
    def send(self, frames: list[bytes]) -> int:
        self.turn()
        packets = [self.pool.alloc(frame) for frame in frames[: self.pool.available]]
        taken = self.destination.tx_batch(packets)
        for packet in packets[taken:]:
            packet.free()
        self.taken += taken
        return taken

    @offered
    def reclaim(self) -> int:
        return self.destination.reclaim_sent()


class Setup:
    """The student's forwarder between two scripted cards."""

    def __init__(self, case, size, ring, compiled=False):
        self.case, self.size, self.compiled = case, size, compiled
        self.source, self.destination = case.scripted(), case.scripted()
        self.traffic, self.out, self.stalled = Traffic(case), [], False
        self.ports = Ports(case, (self.source, self.destination), ring, self.turn)
        case.note(f"each ring has {ring} descriptors, and `size` is {size}")
        self.forwarder = start(case, compiled, self.ports, self.traffic, size)

    def turn(self):
        while self.source.wire and self.source.receive(self.source.wire[0]):
            self.source.wire.popleft()
        self.out += [] if self.stalled else self.destination.transmit()

    def arrive(self, frames):
        self.source.wire += frames
        self.case.note(f"{len(frames)} frames arrive on the cable")

    def stall(self, stalled):
        self.stalled = stalled
        self.case.note(f"the card {'stops sending' if stalled else 'sends again'}")

    def play(self, rounds=1):
        queues = {"receive": self.source.rx, "transmit": self.destination.tx}
        rung, taken = [queue.doorbells for queue in queues.values()], self.ports.taken
        counts = self.forwarder.run(rounds) if self.compiled else self.forwarder.forward()
        self.turn()
        self.sent = self.ports.taken - taken
        for (name, queue), before in zip(queues.items(), rung, strict=True):
            saw = f"{queue.doorbells - before} on the {name} queue in {rounds} round{'s' * (rounds != 1)}"
            because = (
                "every call of a path that moves packets rings the doorbell once, even for one packet. "
                "So make one call for the whole batch"
            )
            self.case.expect(
                queue.doorbells - before <= rounds,
                "at most one doorbell on each queue in each round",
                saw,
                because,
            )
        because = "it returns how many packets the transmit path took"
        self.case.expect(counts.returned == self.sent, str(self.sent), str(counts.returned), because)
        return counts

    def play_whole_batches(self, rounds):
        """So many batches arrive, and must be through after as many rounds."""
        self.arrive(self.traffic.mixed(rounds * self.size))
        counts = [self.play(each) for each in ([rounds] if self.compiled else [1] * rounds)]
        self.traffic.expect(self.out, f"a round takes a whole batch of {self.size} and sends all that passes")
        self.case.expect(not counts[-1].held, "it holds no packet", f"it holds {counts[-1].held}", LEAK)
        return counts[-1]

    def jam(self, ring):
        for _ in range(2):  # the second jam finds the batch as the first has left it
            self.stall(True)
            self.arrive(self.traffic.mixed(2 * ring + 3 * self.size))
            for _ in range(2 * ring // self.size + 4):
                held = self.play().held
                because = f"you receive more packets than you may hold. Or it is {LEAK}"
                self.case.expect(
                    held <= 2 * self.size, f"it holds at most {2 * self.size}", str(held), because
                )
            self.stall(False)
            for _ in range(ring // self.size + 7):
                held = self.play().held
            self.traffic.expect(self.out, KEEP)
            self.case.expect(not held, "it holds no packet", f"it holds {held}", LEAK)


def start(case, compiled, ports, traffic, size):
    kind = "CompiledForwarder" if compiled else "Forwarder"
    trial = case.through(metered, compiled=compiled).Trial
    return trial(kind, ports, case.alloc_dma(HUGE_PAGE), traffic.table, size)


@step(1, "ring once for a batch", points=2)
def test_doorbells(case):
    setup = Setup(case, size=case.random.randint(6, 9), ring=32)
    setup.play()
    setup.play_whole_batches(3)
    setup.arrive(setup.traffic.make(["tagged"]))
    setup.play()
    setup.traffic.expect(setup.out, "a single frame must not wait for a batch to fill")


@step(2, "keep what does not fit", points=3)
def test_back_pressure(case):
    Setup(case, size=case.random.randint(6, 7), ring=16).jam(16)


@step(3, "spend no Python on a packet", points=4)
def test_python_calls(case):
    small, large = 16, case.random.randint(56, 64)
    setup, counts = Setup(case, size=large, ring=64), {}
    for count in (large, small, large):  # the first round may do what is done only once
        setup.arrive(setup.traffic.mixed(count))
        counts[count] = setup.play()
        setup.traffic.expect(setup.out, "a round sends all of its batch that passes")
    for what in ("calls", "lines"):
        few, many = getattr(counts[small], what), getattr(counts[large], what)
        each = (many - few) / (large - small)
        saw = f"{each:.1f}: {few} {what} for {small} packets, and {many} for {large}"
        because = "a loop or a comprehension runs for each packet, where NumPy takes a whole column at once"
        case.expect(each <= 0.1, f"at most 0.1 Python {what} a packet", saw, because, "batch.headers")


@step(4, "compile the loop", points=4)
def test_without_the_gil(case):
    setup = Setup(case, size=case.random.randint(6, 9), ring=32, compiled=True)
    setup.play(2)
    for rounds in (3, case.random.randint(4, 6)):
        counts = setup.play_whole_batches(rounds)
        saw = f"it held the GIL in {counts.paths_with_gil} calls of a path"
        because = (
            "compiled code that handles Python objects is hardly faster. "
            "`with cython.nogil` forbids Python objects"
        )
        case.expect(not counts.paths_with_gil, "rounds without the GIL", saw, because)
        saw = f"it took the GIL {counts.gil_taken} times in {rounds} rounds"
        because = (
            "the loop has `with cython.nogil` or `with cython.gil` inside it, or calls a function without "
            "@cython.exceptval, after which Cython takes the GIL to look for an exception"
        )
        case.expect(counts.gil_taken <= 1, "it takes the GIL once, to return", saw, because)
    setup.arrive(setup.traffic.make(["tagged"] * (2 * setup.size + 1)))
    for rounds, due in ((0, 0), (2, 2 * setup.size), (1, 1)):
        setup.play(rounds)
        because = "it does as many rounds as it is told to, each with what has arrived, up to `size`"
        case.expect(setup.sent == due, f"{due} sent in {rounds} rounds", str(setup.sent), because)


@step(5, "keep what does not fit, compiled", points=3)
def test_compiled_back_pressure(case):
    Setup(case, size=case.random.randint(6, 7), ring=16, compiled=True).jam(16)


@step(6, "the compiled loop on QEMU's cards", points=2)
def test_on_qemu(case):
    cables, traffic = case.qemu(2), Traffic(case)
    ports = Ports(case, [cable.device for cable in cables], 16, turn=lambda: None)
    forwarder = start(case, True, ports, traffic, 8)
    burst = traffic.mixed(case.random.randint(20, 24), runts=False)  # QEMU may pad a short frame
    case.note(f"{len(burst)} frames arrive on the cable")
    cables[0].send(burst)
    counts = forwarder.run(8)
    traffic.expect(cables[1].frames(), "eight rounds are enough for three batches")
    case.expect(not counts.held, "it holds no packet", f"it holds {counts.held}", LEAK)
