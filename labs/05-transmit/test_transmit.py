"""The steps of lab 5. Each one judges what the card saw."""

from niclab.grading.author import piece, step
from niclab.labkit import Feature, bring_up

RING = "VirtIO 1.2, 2.7.13"
DOORBELL = "VirtIO 1.2, 2.7.10"


class Setup:
    """The student's transmitter on a card that is up. The pool's size is such that a leak empties it."""

    def __init__(self, case, device, size, features=0, start=None):
        self.case, self.size = case, size
        self.queue = bring_up(device, size=size, features=features).tx
        if start is not None:
            device.tx.start_at(start)
        self.pool = case.pool(12 * size)
        case.note(f"the transmit queue has {size} descriptors and is empty, both indices at {start or 0}")
        self.driver = case.student.Transmitter(self.queue, self.pool, case.alloc_dma(size * 8 * 16))

    def batch(self, count, room):
        """Offer `count` frames when `room` descriptors are free. Returns the frames that were queued."""
        frames = self.case.frames(count)
        packets = [self.pool.alloc(frame) for frame in frames]
        queued, fit = self.driver.tx_batch(packets), min(count, room)
        more = "you queued more packets than fit, or returned a wrong count"
        fewer = (
            "you count a descriptor as busy that the card has given back. "
            "tx_batch must call reclaim_sent first"
        )
        self.case.expect(
            queued == fit, f"{fit}, as many as fit", str(queued), more if queued > fit else fewer
        )
        self.case.take_back(packets[fit:])
        return frames[:fit]

    def chain(self, count, fits):
        """Offer one frame in `count` pieces. Returns it in a list, or an empty list if there is no room."""
        [frame] = self.case.frames(1, 100, 1500)
        cuts = [0, *sorted(self.case.random.sample(range(1, len(frame)), count - 1)), len(frame)]
        pieces = [piece(self.pool, frame[cuts[n] : cuts[n + 1]]) for n in range(count)]
        queued = self.driver.tx_chain(pieces)
        because = "count the descriptors that this chain needs, and those that came back with earlier ones"
        self.case.expect(
            queued == fits, f"{fits}: there is {'' if fits else 'no '}room", str(queued), because
        )
        self.case.take_back([] if fits else pieces)
        return [frame] * fits

    def expect_reclaimed(self, unsent, still_out):
        count = self.driver.reclaim_sent()
        because = (
            "reclaim_sent returns how many frames the card still has. The card has finished with "
            "those between your own index and used.idx, counted modulo 65536"
        )
        self.case.expect(count == unsent, f"{unsent}", str(count), because, "VirtIO 1.2, 2.7.14")
        out = self.pool.capacity - self.pool.available
        because = "a leak: when the card returns a frame, you must free every packet of that frame"
        self.case.expect(out == still_out, f"{still_out} buffers in use", str(out), because)


def scripted(case, features=0, near_wrap=False):
    nic, size = case.scripted(), case.random.choice([8, 16])
    start = 65536 - case.random.randint(2, size - 2) if near_wrap else 0
    return nic, Setup(case, nic, size, features, start)


def expect_sent(case, nic, frames):
    because = "the descriptor must cover the header and the frame, no more and no less"
    if len(nic.tx.held) < len(frames):
        because = "the card sees a frame only after you have advanced avail.idx past it"
    elif nic.tx.announced < len(frames):
        because = "the frames are published, but the card does not look at them until you ring the doorbell"
    case.expect_frames(nic.transmit(), frames, because=because, look_at=RING)


def shuffled_rounds(case, nic, setup, offer):
    """Keep the ring busy while the card finishes a few frames at a time, in any order."""
    waiting = []  # each frame that the card has, in the order of nic.tx.held, with its count of packets
    for round_number in range(12):
        waiting += offer(setup.size - sum(len(chain.descriptors) for chain in nic.tx.held))
        saw = f"{len(nic.tx.held)} frames"
        case.expect(
            len(nic.tx.held) == len(waiting), f"the card has {len(waiting)} frames", saw, look_at=RING
        )
        # The oldest frame stays behind at first, so that the order can never happen to be the simple one.
        candidates = range(round_number < 3 and len(waiting) > 1, len(waiting))
        chosen = case.random.sample(candidates, case.random.randint(1, len(candidates)))
        chains, done = [nic.tx.held[n] for n in chosen], [waiting[n] for n in chosen]
        case.note(f"the card sends and returns descriptors {[chain.head for chain in chains]}")
        because = "each piece has a descriptor, and only the first begins with the header"
        case.expect_frames(nic.transmit(chains), [frame for frame, _ in done], because=because)
        waiting = [each for n, each in enumerate(waiting) if n not in chosen]
        if round_number % 3 != 2:  # otherwise the next offer has to reclaim
            setup.expect_reclaimed(len(waiting), still_out=sum(packets for _, packets in waiting))
    setup.driver.reclaim_sent()
    setup.expect_reclaimed(len(waiting), still_out=sum(packets for _, packets in waiting))


@step(1, "send one frame", points=2)
def test_one_frame(case):
    nic, setup = scripted(case)
    expect_sent(case, nic, setup.batch(1, room=setup.size))


@step(2, "send batches until the ring is full", points=2)
def test_batches(case):
    nic, setup = scripted(case)
    frames = []
    for count in (0, 3, 1, setup.size, 2):
        before = nic.tx.doorbells
        frames += (queued := setup.batch(count, room=setup.size - len(frames)))
        rung, due = nic.tx.doorbells - before, int(bool(queued))
        because = "ring the doorbell once for the whole batch. Do not ring it for an empty batch"
        case.expect(rung == due, f"{due or 'no'} doorbell", str(rung), because, RING)
    expect_sent(case, nic, frames)


@step(3, "reclaim in any order, across the wrap", points=3)
def test_reclaim(case):
    nic, setup = scripted(case, near_wrap=True)
    nic.tx.late_elements = True

    def offer(room):
        return [(frame, 1) for frame in setup.batch(case.random.randint(4, setup.size), room)]

    shuffled_rounds(case, nic, setup, offer)


def race(case, nic, setup):
    """The card stops polling at the worst moment: after the store to avail.idx, before that is visible."""
    nic.tx.poll()
    index, before = setup.queue.avail.idx, nic.tx.doorbells

    def fall_asleep(kind):
        if kind == "full" and setup.queue.avail.idx != index:
            nic.tx.want_doorbell()

    nic.before_barrier = fall_asleep
    case.note("the card is polling. It will stop and ask for doorbells just when you publish the next frame")
    frames = setup.batch(1, room=setup.size)
    because = (
        "you wrote avail.idx and then read whether the card wants a doorbell, with no full "
        "barrier between the two. The CPU may do the read first"
    )
    case.expect(
        nic.tx.doorbells > before,
        "a doorbell",
        "no doorbell, so the frame is never sent",
        because,
        f"{RING}.4",
    )
    nic.before_barrier = lambda kind: None
    expect_sent(case, nic, frames)


@step(4, "ring only when the card wants it", points=2)
def test_no_notify(case):
    nic, setup = scripted(case)
    nic.tx.poll()
    case.note("the card is polling, and has set NO_NOTIFY")
    frames = setup.batch(2, room=setup.size)
    because = "you rang the doorbell although NO_NOTIFY is set in used.flags"
    case.expect(not nic.tx.doorbells, "no doorbell", str(nic.tx.doorbells), because, DOORBELL)
    expect_sent(case, nic, frames)
    race(case, nic, setup)


def chains_until_full(case, setup, descriptors_for):
    def offer(room):
        queued = []
        for count in (min(max(room, 1), 4), *(case.random.randint(1, 8) for _ in range(setup.size)), 1):
            fits = descriptors_for(count) <= room
            queued += [(frame, count) for frame in setup.chain(count, fits)]
            room -= descriptors_for(count) * fits
        return queued

    return offer


@step(5, "send a frame that lies in pieces", points=4, beyond=True)
def test_chains(case):
    nic, setup = scripted(case)
    shuffled_rounds(case, nic, setup, chains_until_full(case, setup, lambda pieces: pieces))


@step(6, "ring by event index", points=3, beyond=True)
def test_event_index(case):
    nic, setup = scripted(case, Feature.EVENT_IDX, near_wrap=True)
    for round_number in range(3):
        # The card asks for the batch's last index, its first, the one after it, and one already past.
        count = case.random.randint(2, 5) if round_number else setup.size  # the first one spans the wrap
        for after in (count - 1, *case.random.sample([0, count, -1], 3)):
            nic.tx.want_doorbell(after)
            case.note(f"avail.idx is {setup.queue.avail.idx}, and avail_event {setup.queue.avail_event}")
            before = nic.tx.doorbells
            frames = setup.batch(count, room=setup.size)
            rung, due = nic.tx.doorbells - before, int(0 <= after < count)
            because = "ring the doorbell only if avail_event is one of the indices that this batch filled"
            case.expect(rung == due, f"{due or 'no'} doorbell", str(rung), because, DOORBELL)
            case.expect_frames(nic.transmit(nic.tx.held), frames)
    race(case, nic, setup)


@step(7, "use indirect descriptors", points=3, beyond=True)
def test_indirect(case):
    nic, setup = scripted(case, Feature.INDIRECT_DESC)
    frames = setup.chain(3, fits=True)
    taken = sum(len(chain.descriptors) for chain in nic.tx.held)
    because = "with INDIRECT_DESC the chain goes into a table of its own"
    case.expect(
        taken == 1, "the frame takes 1 descriptor", f"it takes {taken}", because, "VirtIO 1.2, 2.7.5.3"
    )
    expect_sent(case, nic, frames)
    shuffled_rounds(case, nic, setup, chains_until_full(case, setup, lambda pieces: 1))


@step(8, "all of it on QEMU's card", points=3, beyond=True)
def test_on_qemu(case):
    [cable] = case.qemu()
    setup = Setup(case, cable.device, 16, Feature.EVENT_IDX | Feature.INDIRECT_DESC)
    for _ in range(6):
        frames = setup.batch(case.random.randint(1, 20), room=16)
        case.expect_frames(cable.frames(), frames)
        frames = setup.chain(case.random.randint(2, 8), fits=True)
        case.expect_frames(cable.frames(), frames)
    setup.expect_reclaimed(0, still_out=0)
