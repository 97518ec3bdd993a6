"""The steps of lab 7. Each one judges what two cards saw, a round at a time."""

from niclab.grading.author import step
from niclab.labkit import Port, bring_up

SIZE = 16
NO_LIMIT = 65535
SIDES = ("left", "right")
LEAK = "a leak: a packet that no port has taken is still yours. Keep it or free it"


class Lane:
    """One direction, as the cards at its two ends see it."""

    def __init__(self, case, source, destination, side):
        self.case, self.source, self.destination, self.side = case, source, destination, side
        self.name = f"from {SIDES[side]} to {SIDES[1 - side]}"
        self.offered, self.out = [], []  # the frames that came down one cable, and that left by the other
        self.stalled = False
        self.sent = self.tx_doorbells = self.rx_doorbells = 0  # in the latest round

    def arrive(self, count):
        frames = self.case.frames(count)
        self.offered += frames
        self.source.wire += frames
        if count:
            self.case.note(f"{count} frame{'s' * (count != 1)} arrive on the {SIDES[self.side]} cable")

    def stall(self, stalled=True):
        self.stalled = stalled
        self.case.note(f"the {SIDES[1 - self.side]} card {'stops sending' if stalled else 'sends again'}")

    def run_cards(self):
        wire = self.source.wire
        while wire and self.source.receive(wire[0]):
            wire.popleft()
        self.out += [] if self.stalled else self.destination.transmit()

    def counters(self):
        return self.destination.tx.next_avail, self.destination.tx.doorbells, self.source.rx.doorbells

    def expect_sent(self, due, because):
        self.case.expect(self.sent == due, f"{due} sent {self.name} in this round", str(self.sent), because)

    def expect_delivered(self, because, frames=None):
        frames = self.offered if frames is None else frames
        self.case.expect_frames(self.out, frames, f"forwarded {self.name}", because)


class Setup:
    """The student's forwarder between two scripted cards. `lanes` is in an order drawn from the seed."""

    def __init__(self, case, batch, patience=0, backlog=0, packets=8 * SIZE):
        self.case, self.batch = case, batch
        nics = [case.scripted(), case.scripted()]
        cards = [bring_up(nic, size=SIZE) for nic in nics]
        self.pool = case.pool(packets)
        self.ports = [Port(card, self.pool) for card in cards]
        self.lanes = [Lane(case, nics[side], nics[1 - side], side) for side in case.random.sample([0, 1], 2)]
        case.note(f"each ring has {SIZE} descriptors, and the pool {packets} packets")
        self.driver = case.student.Forwarder(*self.ports, self.pool, batch, patience, backlog)

    @property
    def held(self):
        """How many packets are neither free nor in a ring."""
        return self.pool.capacity - self.pool.available - sum(port.buffers_in_rings for port in self.ports)

    def round(self, budget=NO_LIMIT):
        for lane in self.lanes:
            lane.run_cards()
        before = [lane.counters() for lane in self.lanes]
        count = self.driver.forward(budget)
        for lane, old in zip(self.lanes, before, strict=True):
            changes = (now - then for now, then in zip(lane.counters(), old, strict=True))
            lane.sent, lane.tx_doorbells, lane.rx_doorbells = changes
            lane.run_cards()
        taken = sum(lane.sent for lane in self.lanes)
        because = "forward returns how many packets the two ports took in this round"
        self.case.expect(count == taken, f"{taken}", str(count), because)
        return taken

    def expect_few_doorbells(self):
        for lane in self.lanes:
            for queue, rung in (("transmit", lane.tx_doorbells), ("receive", lane.rx_doorbells)):
                saw = f"{rung} on the {queue} queue for {lane.sent} packets {lane.name}"
                because = (
                    "every call that moves packets rings the doorbell once, even for one packet. "
                    "So make one call for the whole batch"
                )
                self.case.expect(rung <= 1, "at most one doorbell on each queue in each round", saw, because)

    def finish(self, because, rounds):
        for _ in range(rounds):
            if any(len(lane.out) < len(lane.offered) for lane in self.lanes):
                self.round()
        for lane in self.lanes:
            lane.expect_delivered(because)
        self.expect_no_leak()

    def expect_no_leak(self):
        self.case.expect(not self.held, "every packet is free or in a ring", f"{self.held} are not", LEAK)


@step(1, "forward in both directions", points=2)
def test_both_directions(case):
    setup = Setup(case, batch=8)
    one, other = setup.lanes
    for counts in ((1, 0), (0, 0), (0, 2), (case.random.randint(1, 8), case.random.randint(1, 8))):
        one.arrive(counts[0])
        other.arrive(counts[1])
        setup.round()
        setup.finish("in each round, each port sends what the other one has received", rounds=0)


@step(2, "ring once for a batch", points=2)
def test_doorbells(case):
    setup = Setup(case, batch := case.random.randint(4, 7))
    for lane in setup.lanes:
        lane.arrive(3 * batch + 1)
    for due in (batch, batch, batch, 1):
        setup.round()
        setup.expect_few_doorbells()
        for lane in setup.lanes:
            lane.expect_sent(due, f"a round moves what is waiting, but no more than one batch of {batch}")
    setup.finish("a batch keeps its order", rounds=0)


@step(3, "hold on under back-pressure", points=3)
def test_back_pressure(case):
    setup = Setup(case, batch := case.random.choice([5, 6, 7]))  # so that one batch fits only in part
    for jammed, free in (setup.lanes, reversed(setup.lanes)):
        jammed.stall()
        jammed.arrive(2 * SIZE + batch)
        for _ in range(6):
            free.arrive(1)
            setup.round()
            free.expect_sent(1, "when one direction is blocked, the other direction must keep forwarding")
            saw = f"{setup.held} are neither free nor in a ring"
            because = f"you receive more packets than you may hold. Or it is {LEAK}"
            case.expect(setup.held <= batch, f"it holds {batch} packets at most", saw, because)
        jammed.stall(False)
        setup.finish(
            "packets that did not fit must be kept, and must be sent before any newer ones", rounds=8
        )


@step(4, "recover from an empty pool", points=2)
def test_empty_pool(case):
    setup = Setup(case, batch=SIZE, packets=2 * SIZE)
    for lane in setup.lanes:
        lane.arrive(2 * SIZE + case.random.randint(1, 8))
        because = (
            "the pool is empty, and the sent packets are still in a transmit ring. "
            "Only tx_batch or reclaim_sent frees them"
        )
        setup.finish(because, rounds=12)


TOO_SOON = (
    "it is too early to send: "
    "the batch is not full, and its oldest packet has not waited for `patience` rounds"
)
OVERDUE = "the oldest packet has waited for `patience` rounds since the one in which it was received"


def trickle(setup, lane, script):
    """Play rounds: each is how many frames arrive, how many are due to be sent, and why."""
    for arrivals, due, because in script:
        lane.arrive(arrivals)
        setup.round()
        lane.expect_sent(due, because)
        setup.expect_few_doorbells()


@step(5, "coalesce a trickle into batches", points=4, beyond=True)
def test_coalescing(case):
    batch, patience = case.random.randint(6, 7), case.random.randint(2, 4)
    setup = Setup(case, batch, patience)
    one, other = setup.lanes
    quiet, full = (0, 0, TOO_SOON), "send a full batch at once. Send at most one batch in each round"
    trickle(setup, one, [quiet, *[(1, 0, TOO_SOON)] * patience, (1, patience + 1, OVERDUE)])
    trickle(setup, one, [(batch - 1, 0, TOO_SOON), (1, batch, full)])
    # Each direction has a clock of its own: the other's frame comes one round later, and leaves so.
    trickle(setup, one, [(1, 0, TOO_SOON)])
    other.arrive(1)
    trickle(setup, one, [*[quiet] * (patience - 1), (0, 1, OVERDUE)])
    trickle(setup, other, [(0, 1, OVERDUE)])

    other.stall()
    spare = SIZE - 2 * batch
    trickle(setup, other, [(batch, batch, full)] * 2)
    trickle(setup, other, [(spare + 1, 0, TOO_SOON), *[quiet] * (patience - 1), (0, spare, OVERDUE)])
    other.stall(False)
    trickle(setup, other, [(0, 1, "a packet for which the port had no room is still overdue")])
    setup.finish("coalescing keeps the order", rounds=0)


@step(6, "drop from a bounded backlog", points=3, beyond=True)
def test_backlog(case):
    batch, backlog, patience = 4, case.random.choice([5, 6, 7, 9, 10, 11]), 4
    setup, drops = Setup(case, batch, patience, backlog), 0
    for lane in setup.lanes:
        lane.stall()
        for count in range(batch, SIZE + 3 * batch + 1, batch):
            lane.arrive(batch)
            setup.round()
            due = min(max(count - SIZE, 0), backlog)
            because = (
                "with a backlog, receive in every round, and free the packets that do not fit the backlog"
            )
            case.expect(setup.held == due, f"it holds {due} packets", str(setup.held), because)
        # The backlog is full. What arrives now makes it overflow only if the drop comes before the send.
        lane.stall(False)
        trickle(setup, lane, [(batch, batch, "send one batch of the backlog in each round")])
        own = "count each packet's waiting time from its own arrival, whatever happened to earlier packets"
        script = [(0, batch, "send one batch of the backlog in each round")] * (backlog // batch)
        trickle(setup, lane, [*script, *[(0, 0, own)] * (patience - 1 - len(script))])
        trickle(setup, lane, [(0, backlog % batch, own)])
        lost = 3 * batch - backlog
        kept = lane.offered[:SIZE] + lane.offered[SIZE + lost :]
        lane.expect_delivered("after sending, the oldest packets that it holds are dropped", kept)
        drops, count = drops + lost, setup.driver.dropped()
        case.expect(count == drops, f"{drops}", str(count), "count each dropped packet, in both directions")
    setup.expect_no_leak()


@step(7, "share a budget fairly", points=3, beyond=True)
def test_budget(case):
    setup = Setup(case, batch := case.random.randint(4, 6))
    one, other = setup.lanes
    budgets = [batch - 1] * 4 + [batch + 1] * 4
    for lane in setup.lanes:
        lane.arrive(6 * batch)
    for budget in budgets:
        taken = setup.round(budget)
        because = (
            "the budget is for both directions together, and one direction may use what the other does not"
        )
        case.expect(taken == budget, f"{budget} packets sent", str(taken), because)
        setup.expect_few_doorbells()
        saw = f"{len(one.out)} so far {one.name}, and {len(other.out)} {other.name}"
        because = "the same direction always goes first and uses up the budget, so the other one starves"
        case.expect(abs(len(one.out) - len(other.out)) <= batch, "fair shares", saw, because)
    setup.finish("packets that the budget did not cover are kept for a later round", rounds=6)
    for lane in setup.lanes:
        lane.arrive(2 * batch - 2)
        for _ in range(2):
            setup.round(batch - 1)
            lane.expect_sent(batch - 1, "while one direction is idle, the other may use the whole budget")


@step(8, "all of it on QEMU's cards", points=3, beyond=True)
def test_on_qemu(case):
    cables = case.qemu(2)
    pool, patience, budget = case.pool(8 * SIZE), case.random.randint(2, 3), 12
    ports = [Port(bring_up(cable.device, size=SIZE), pool) for cable in cables]
    driver = case.student.Forwarder(*ports, pool, 8, patience, 0)
    bursts = [case.frames(case.random.randint(SIZE + 1, 24)) for _ in cables]
    case.note(f"{len(bursts[0])} frames arrive on the left cable, and {len(bursts[1])} on the right one")
    for cable, frames in zip(cables, bursts, strict=True):
        cable.send(frames)
    for _ in range(7 + patience):
        sent = driver.forward(budget)
        case.expect(sent <= budget, f"at most {budget}", str(sent), "the budget is for both directions")
    for side, cable in enumerate(cables):
        case.expect_frames(cable.frames(), bursts[1 - side], f"on the {SIDES[side]} cable")

    case.note("one frame arrives on the left cable")
    cables[0].send(lone := case.frames(1))
    for waited in range(patience + 1):
        driver.forward(budget)
        due, because = (lone, OVERDUE) if waited == patience else ([], TOO_SOON)
        case.expect_frames(cables[1].frames(), due, "on the right cable", because)
    held = pool.capacity - pool.available - sum(port.buffers_in_rings for port in ports)
    case.expect(not held, "every packet is free or in a ring", f"{held} are not", LEAK)
