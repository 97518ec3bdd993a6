"""The steps of lab 8. Each one lets frames arrive at moments of its choosing, and sees who sleeps through."""

from collections import deque
from itertools import count

from niclab.grading.author import step
from niclab.labkit import Feature, Interrupt, Packet, Port, bring_up
from niclab.labkit.supplied import offered
from pydriver.nic import BATCH

SIZE = 8
FLAGS, EVENT_IDX = 0, Feature.EVENT_IDX
SUPPRESSION = "VirtIO 1.2, 2.7.7"
MAX_WAKE_UPS = 40  # in one call, which is far more than the frames that any step sends to one

NO_LOOK = (
    "you did not check every ring before you slept, or you counted wrongly. "
    "A frame that is already waiting raises no new interrupt"
)
NOT_ASKED = "the card was not asked to interrupt for that frame"
TOO_EARLY = (
    "the frame arrived after you last read used.idx, and before you enabled interrupts. "
    "Read used.idx again after you enable them"
)
NO_BARRIER = (
    "you enabled interrupts and then read used.idx, with no full barrier between the two. "
    "The CPU may do the read first"
)
WIPED = "the frame arrived after you last read used.idx, and then acknowledge() cleared its interrupt"
ASLEEP = "while the driver sleeps"


class WatchedPort(Port):
    """Each call is a moment at which a frame can arrive."""

    def __init__(self, card, pool, moment):
        super().__init__(card, pool)
        self.moment = moment

    @offered
    def rx_position(self) -> int:
        self.moment("in rx_position()")
        return super().rx_position()

    @offered
    def rx_ready(self) -> bool:
        ready = super().rx_ready()
        self.moment("at the end of rx_ready()")
        return ready

    @offered
    def rx_batch(self, limit: int = BATCH) -> list[Packet]:
        packets = super().rx_batch(limit)
        self.moment("at the end of rx_batch()")
        return packets


class Alarm(Interrupt):
    """No time passes in a sleep. What is to happen meanwhile happens, and if that wakes nobody it is over."""

    def __init__(self, cards, setup):
        super().__init__(cards, timeout=0)
        self.setup = setup
        self.stale = False  # raised for a frame that was read long ago
        self.events = deque()  # what happens while the driver sleeps
        self.sleeps = self.wake_ups = self.timeouts = 0

    @property
    def raised(self):
        return self.stale or super().sleep()

    @offered
    def sleep(self) -> bool:
        setup, case = self.setup, self.setup.case
        setup.moment("on the way into sleep()")
        if setup.why == TOO_EARLY and not setup.wishes_are_seen():
            setup.why = NO_BARRIER
        self.sleeps += 1
        if not self.raised:
            setup.settle_wishes()
        while not self.raised and not setup.ready() and self.events:
            self.events.popleft()()
        if self.raised:
            self.wake_ups, setup.why = self.wake_ups + 1, NO_LOOK
            because = "the interrupt stays raised until it is acknowledged, so this loop only polls"
            case.expect(self.wake_ups < MAX_WAKE_UPS, "a sleep", "every sleep returns at once", because)
            return True
        saw = "a lost wake-up: the driver keeps sleeping, and no interrupt will come"
        case.expect(
            not setup.ready(),
            "the driver is awake, because the frames have arrived",
            saw,
            setup.why,
            SUPPRESSION,
        )
        self.timeouts += 1
        case.expect(self.timeouts == 1, "it gives up", "it sleeps again", "sleep() has returned False")
        return False

    @offered
    def acknowledge(self) -> None:
        self.setup.moment("on the way into acknowledge()")
        if self.raised and self.setup.why == TOO_EARLY:
            self.setup.why = WIPED
        self.lower()

    def lower(self):
        self.stale = False
        super().acknowledge()


class Setup:
    """The student's waker on some cards. Subclasses say what the cards are."""

    def __init__(self, case, cards):
        self.case, self.queues = case, [card.rx for card in cards]
        self.pool = case.pool((len(cards) + 2) * SIZE)
        self.ports = [WatchedPort(card, self.pool, self.moment) for card in cards]
        self.alarm = Alarm(cards, self)
        self.unread = [[] for _ in cards]  # the frames that wait in each ring
        self.wanted, self.why = 1, NO_LOOK
        self.at_moment = lambda when: None
        for number, queue in enumerate(self.queues):
            kind = "EVENT_IDX" if queue.features & EVENT_IDX else "no EVENT_IDX"
            case.note(f"card {number} has {kind}, and its used.idx is {queue.used.idx}")

    def start(self):
        self.driver = self.case.student.Waker(self.queues, self.ports, self.alarm)

    def moment(self, when):
        """The driver does something that the grader can see."""
        for queue in self.queues:
            if queue.features & EVENT_IDX and queue.avail.flags:
                because = "with EVENT_IDX the flags stay 0, and only used_event turns interrupts on and off"
                self.case.fail("avail.flags is 0", str(queue.avail.flags), because, SUPPRESSION)
        self.at_moment(when)

    def wishes_are_seen(self):
        return True

    def settle_wishes(self):
        """From here on the cards see what the driver has stored so far."""

    def ready(self):
        return any(len(frames) >= self.wanted for frames in self.unread)

    def arrive(self, card, number=1, when="", why=NO_LOOK):
        frames = self.case.frames(number)
        self.case.note(f"card {card} receives {number} frame{'s' * (number != 1)} {when}".strip())
        self.deliver(card, frames)
        self.unread[card] += frames
        self.why = why

    def in_sleep(self, *cards):
        """One frame for each, one after another, but only while the driver sleeps."""
        self.alarm.events += [lambda card=card: self.arrive(card, 1, ASLEEP, NOT_ASKED) for card in cards]

    def _begin(self, wanted):
        self.wanted = wanted
        self.alarm.sleeps = self.alarm.wake_ups = self.alarm.timeouts = 0

    def _expect_patience(self):
        because = (
            "a wake-up does not prove that frames have arrived. "
            "Check the rings, and sleep again if they have not"
        )
        because = because if self.alarm.sleeps else "the frames are not there yet, so it must sleep"
        self.case.expect(self.alarm.timeouts, "it sleeps for frames, or until a timeout", "less", because)

    def wait(self, frames=1):
        self._begin(frames)
        result, case = self.driver.wait(frames), self.case
        if not self.ready():
            self._expect_patience()
        because = "wait says whether some queue has that many frames that rx_batch has not read"
        case.expect(result == self.ready(), str(self.ready()), str(result), because)
        for port, queue, unread in zip(self.ports, self.queues, self.unread, strict=True):
            left = (queue.used.idx - Port.rx_position(port)) & 0xFFFF
            case.expect(left == len(unread), "wait leaves the frames in the ring", "it has taken some")

    def receive(self, budget):
        """Returns how many packets came from each card."""
        self._begin(1)
        before = sum(map(len, self.unread))
        packets, shares = self.driver.receive(budget), []
        frames = [bytes(packet) for packet in packets]
        for packet in packets:
            packet.free()
        if not frames and not self.ready():
            self._expect_patience()
        due = min(budget, before or sum(map(len, self.unread)))
        because = (
            "return the packets that are waiting, also after a sleep. The budget is for all ports together"
        )
        self.case.expect(len(frames) == due, f"{due} packets", str(len(frames)), because)
        for card, unread in enumerate(self.unread):
            share = [frame for frame in frames if frame in unread]
            self.case.expect_frames(share, unread[: len(share)], f"from card {card}", "keep a port's order")
            del unread[: len(share)]
            shares.append(len(share))
        return shares

    def drain(self):
        """The caller reads all frames, and no interrupt is left over."""
        for port, unread in zip(self.ports, self.unread, strict=True):
            for packet in Port.rx_batch(port, SIZE) if unread else ():
                packet.free()
            unread.clear()
        self.alarm.lower()
        self.alarm.events.clear()
        self.case.note("the caller reads what has arrived")

    def expect_quiet(self, because, number=2):
        self.drain()
        for card in range(len(self.ports)):
            self.arrive(card, number, "while the driver is awake")
            self.case.expect(not self.alarm.raised, "no interrupt", "one", because, SUPPRESSION)
        self.drain()


class Scripted(Setup):
    """With `races`, a card sees a new wish for interrupts only after a full barrier."""

    def __init__(self, case, features, races=False, before_wrap=None):
        self.nics = [case.scripted() for _ in features]
        cards = [
            bring_up(nic, size=SIZE, features=each, interrupts=True)
            for nic, each in zip(self.nics, features, strict=True)
        ]
        for nic in self.nics:
            nic.rx.start_at(65536 - before_wrap if before_wrap else case.random.randrange(100, 60000))
        super().__init__(case, cards)
        self.races = races
        self.settle_wishes()
        self.nics[0].before_barrier = self._barrier
        self.start()

    def _wishes(self):
        return [(nic.rx.avail_flags, nic.rx.used_event) for nic in self.nics]

    def settle_wishes(self):
        self.settled = self._wishes()

    def _notice_changes(self):
        pairs = zip(self.settled, self._wishes(), strict=True)
        self.settled = [then if then == now else None for then, now in pairs]

    def _barrier(self, kind):
        self.moment(f"just before {kind}_barrier()")
        if kind == "full":
            self.settle_wishes()

    def wishes_are_seen(self):
        return all(self.settled)

    def moment(self, when):
        self._notice_changes()
        super().moment(when)

    def _begin(self, wanted):
        self._notice_changes()
        super()._begin(wanted)

    def deliver(self, card, frames):
        self._notice_changes()
        for frame in frames:
            assert self.nics[card].receive(frame, interrupt=not self.races or bool(self.settled[card]))

    def at_every_moment(self, card, call, prepare=lambda: None):
        """Call again and again. One frame arrives a moment later each time, and at last in the sleep."""
        for chosen in count():
            moments = count()

            def at_moment(when, chosen=chosen, moments=moments):
                if next(moments) == chosen and self.alarm.events:
                    self.alarm.events.clear()
                    self.arrive(card, 1, when, TOO_EARLY)
                    self.in_time = True

            prepare()
            self.in_sleep(card)
            self.in_time, self.at_moment = False, at_moment
            call()
            self.at_moment = lambda when: None
            self.drain()
            if not self.in_time:
                return


class OnQemu(Setup):
    def __init__(self, case, features):
        self.cables = case.qemu(len(features))
        cards = [
            bring_up(cable.device, size=SIZE, features=each, interrupts=True)
            for cable, each in zip(self.cables, features, strict=True)
        ]
        super().__init__(case, cards)
        self.start()

    def deliver(self, card, frames):
        self.cables[card].send(frames)


def both(case):
    return case.random.sample([0, 1], 2)


@step(1, "sleep until a frame arrives", points=2)
def test_sleep(case):
    setup = Scripted(case, [FLAGS, FLAGS], before_wrap=1)
    for card in both(case):
        setup.in_sleep(card)
        setup.wait()
        setup.drain()
        setup.arrive(card, 2, "before the call, and their interrupt has already been acknowledged")
        setup.alarm.lower()
        setup.wait()
        setup.drain()
    case.note("nothing arrives")
    setup.wait()


def keeps_quiet(setup, card, frames=1):
    setup.expect_quiet("interrupts are off from the start, until the first sleep")
    setup.in_sleep(*[card] * frames)
    setup.wait(frames)
    setup.expect_quiet("interrupts go off again, on every card, when frames have ended the wait")
    setup.arrive(card, frames)
    setup.wait(frames)
    setup.expect_quiet("interrupts are off after a wait that had no need to sleep, too")
    setup.wait(frames)
    setup.expect_quiet("interrupts go off again when the time has run out, too", frames + 1)
    setup.in_sleep(*[1 - card] * frames)
    setup.wait(frames)
    setup.drain()


@step(2, "keep interrupts off while awake", points=2)
def test_quiet(case):
    keeps_quiet(Scripted(case, [FLAGS, FLAGS]), both(case)[0])


@step(3, "never lose the wake-up", points=4)
def test_races(case):
    setup = Scripted(case, [FLAGS, FLAGS], races=True)
    for card in both(case):
        setup.at_every_moment(card, setup.wait)


@step(4, "take an interrupt as a hint", points=2)
def test_stale_interrupts(case):
    setup = Scripted(case, [FLAGS, FLAGS])

    def leave_raised():
        case.note("the interrupt is still raised, for a frame that was read long ago")
        setup.alarm.stale = True

    leave_raised()
    setup.wait()
    setup.alarm.events += [leave_raised, leave_raised]
    setup.in_sleep(card := both(case)[0])
    setup.wait()
    setup.drain()
    setup.at_every_moment(card, setup.wait, leave_raised)


@step(5, "use event indices", points=3, beyond=True)
def test_event_index(case):
    features = case.random.sample([EVENT_IDX, FLAGS], 2)
    # Two frames come before the first sleep, which so begins at index 0.
    setup = Scripted(case, features, races=True, before_wrap=2)
    keeps_quiet(setup, card := features.index(EVENT_IDX))
    setup.at_every_moment(card, setup.wait)
    setup.wait()
    setup.races = False
    setup.expect_quiet("used_event must name an index that the card is not about to fill", SIZE)


@step(6, "wake once for several frames", points=3, beyond=True)
def test_several_frames(case):
    features = case.random.sample([EVENT_IDX, FLAGS], 2)
    setup = Scripted(case, features, races=True, before_wrap=2)
    card, other = features.index(EVENT_IDX), features.index(FLAGS)
    for waiting, frames in ((0, case.random.randint(3, 5)), (2, case.random.randint(5, SIZE))):
        if waiting:
            setup.arrive(card, waiting)
        setup.in_sleep(*[card] * (frames - waiting))
        setup.wait(frames)
        because = "set used_event to the index that the last of these frames will fill"
        case.expect(setup.alarm.wake_ups == 1, "1 wake-up", str(setup.alarm.wake_ups), because, SUPPRESSION)
        setup.drain()
    setup.in_sleep(other, other, other)
    setup.wait(3)
    setup.drain()
    setup.in_sleep(card, other, card, other)  # four in all, but three on neither
    setup.wait(3)
    setup.expect_quiet("interrupts go off again when the time has run out", 3)
    setup.at_every_moment(card, lambda: setup.wait(3), lambda: setup.arrive(card, 2))


@step(7, "poll while there is work", points=3, beyond=True)
def test_polling(case):
    setup = Scripted(case, [FLAGS] * 3)
    one, other, idle = case.random.sample(range(3), 3)

    def stay_off(when):
        because = "frames are waiting: poll first, and enable interrupts only if no port has a frame"
        case.expect(all(nic.rx.avail_flags for nic in setup.nics), "interrupts stay off", "not so", because)

    setup.at_moment = stay_off
    setup.arrive(one, 2)
    setup.arrive(other, 3)
    setup.receive(4)
    setup.receive(4)
    budget, served = case.random.randint(2, 4), []
    for _ in range(6):
        for card in (one, other):
            if missing := SIZE - len(setup.unread[card]):
                setup.arrive(card, missing)
        served.append(setup.receive(budget))
        for card in (one, other) if len(served) >= 3 else ():
            saw, because = f"card {card} got none", "the same port always goes first and uses up the budget"
            case.expect(
                any(each[card] for each in served[-3:]),
                "each port is served at least once in any three calls",
                saw,
                because,
            )
    setup.at_moment = lambda when: None
    setup.drain()
    case.note("nothing arrives")
    setup.receive(budget)
    setup.races = True
    setup.at_every_moment(idle, lambda: setup.receive(budget))


@step(8, "all of it on QEMU's cards", points=3, beyond=True)
def test_on_qemu(case):
    features = case.random.sample([EVENT_IDX, FLAGS], 2)
    setup = OnQemu(case, features)
    for card in both(case):
        setup.in_sleep(card)
        setup.receive(4)
    setup.expect_quiet("interrupts are off while the driver is awake")
    for card in both(case):
        setup.in_sleep(*[card] * (frames := case.random.randint(3, 5)))
        setup.wait(frames)
        if features[card]:
            because = "with EVENT_IDX, only the last of the frames has to raise an interrupt"
            case.expect(setup.alarm.wake_ups == 1, "1 wake-up", str(setup.alarm.wake_ups), because)
        setup.receive(2)
        setup.receive(SIZE)
        setup.drain()
    case.note("nothing arrives")
    setup.receive(4)
