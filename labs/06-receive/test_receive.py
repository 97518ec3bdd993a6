"""The steps of lab 6. Each one judges what the card was given, and what became of the frames it delivered."""

from niclab.grading.author import step
from niclab.labkit import HEADER_SIZE, MAX_FRAME, Feature, bring_up
from niclab.labkit.packets import offset_in_frame

FULL_SPAN = HEADER_SIZE + MAX_FRAME
RING = "VirtIO 1.2, 2.7.13"
RECEIVING = "VirtIO 1.2, 5.1.6.4"
LENGTH = (
    "the used element's id says which buffer holds the frame. "
    "The frame's length is the element's len minus the header"
)
JOINING = (
    "the pieces together hold the header and then the frame. "
    "So only the first begins with a header, and the last may be short"
)


class Setup:
    """The student's receiver on a scripted card."""

    def __init__(self, case, features=0, threshold=1, span=FULL_SPAN, size=None, near_wrap=False):
        self.case, self.span, self.nic = case, span, case.scripted()
        self.size = size or case.random.choice([8, 16])
        self.chain_length = 1 if features & Feature.MRG_RXBUF else -(-FULL_SPAN // span)
        self.queue = bring_up(self.nic, size=self.size, features=features).rx
        self.rx = self.nic.rx
        self.rx.start_at(65536 - case.random.randint(2, 6) if near_wrap else 0)
        self.pool = case.pool(3 * self.size)
        self.hoard = []  # the packets that the caller has
        case.note(
            f"the receive queue has {self.size} descriptors and is empty, both indices at {self.rx.next_used}"
        )
        self.driver = case.student.Receiver(self.queue, self.pool, threshold, span)

    def refill(self, due):
        before = len(self.rx.held)
        count = self.driver.refill()
        self.expect_buffers(before + due)
        self.case.expect(
            count == due, f"{due}", str(count), "refill returns the number of buffers that this call added"
        )

    def expect_buffers(self, due=None, because="", waiting=0):
        """By default, as many as the ring takes. `waiting` more are back, with frames not yet asked for."""
        case, held = self.case, self.rx.held
        for chain in held:
            lengths, right = [piece.length for piece in chain.pieces], [self.span] * self.chain_length
            rule = "each descriptor covers `span` bytes, and a buffer has as few of them as the task allows"
            case.expect(lengths == right, f"a buffer whose lengths are {right}", str(lengths), rule)
        due = self.size // self.chain_length if due is None else due
        because = because or "give each free descriptor a buffer, and then advance avail.idx"
        case.expect(len(held) == due, f"the card has {due} buffers", str(len(held)), because, RING)
        because = "the buffers are published, but the card does not look at them until you ring the doorbell"
        case.expect(self.rx.announced == due, "a doorbell", "none", because, RING)
        out = self.pool.capacity - self.pool.available - len(self.hoard)
        lent = len(self.nic.held_pieces) + waiting
        because = (
            "a leak: if you give a buffer neither to the card nor to the caller, put it back into the pool"
        )
        because = because if out > lent else "each descriptor needs its own buffer"
        case.expect(out == lent, f"the driver has {lent} buffers, all in the ring", str(out), because)

    def deliver(self, frames, shuffled=False):
        for frame in frames:
            # With `shuffled` the oldest buffer comes last, so the order is never the simple one by chance.
            oldest, *rest = before = list(self.rx.held)
            chains = [*self.case.random.sample(rest, len(rest)), oldest] if shuffled else before
            assert self.nic.receive(frame, chains)
            heads = [chain.head for chain in chains if chain not in self.rx.held]
            self.case.note(f"a frame of {len(frame)} bytes arrives in descriptors {heads}")
        return frames

    def lie(self, written, num_buffers=1):
        self.case.note(f"the card returns a buffer with len {written} and num_buffers {num_buffers}")
        self.rx.write(self.rx.held[0], bytes(HEADER_SIZE - 2) + num_buffers.to_bytes(2, "little"))
        self.rx.give_back(self.rx.held[0], written)

    def take(self, frames, limit=None, because=LENGTH, keep=False):
        """Expect `frames` of one call. Unless it keeps them, the caller frees the packets."""
        packets = self.driver.rx_batch(self.size if limit is None else limit)
        if len(packets) != len(frames) and because == LENGTH:
            because = "the new elements lie between last_used and used.idx, modulo 65536; take up to `limit`"
        self.case.expect_frames(list(map(bytes, packets)), frames, "from rx_batch", because, RECEIVING)
        lent = {piece.address + HEADER_SIZE for piece in self.nic.held_pieces}
        self.case.expect(
            lent.isdisjoint(packet.device_address for packet in packets),
            "packets that only the caller uses",
            "one of them is in the ring again, where the next frame will overwrite it",
            "for each packet that you return, give the card a new buffer from the pool",
        )
        self.hoard += packets
        self.release(0 if keep else len(packets))

    def release(self, count):
        for _ in range(count):
            self.hoard.pop().free()

    def expect_position(self):
        position, due = self.driver.rx_position(), self.rx.next_used
        because = "last_used goes up by one for each used element that was read, modulo 65536"
        self.case.expect(position == due, f"{due}", str(position), because)


@step(1, "give the card empty buffers", points=2)
def test_refill(case):
    setup = Setup(case)
    setup.refill(setup.size)
    setup.refill(0)
    because = "ring the doorbell once for the whole refill. Do not ring it if you added no buffer"
    case.expect(setup.rx.doorbells == 1, "1 doorbell", str(setup.rx.doorbells), because, RING)
    for piece in setup.nic.held_pieces:
        offset = offset_in_frame(setup.pool, piece.address)
        because = (
            "the card writes its header first, and then the frame. "
            "So the descriptor must start HEADER_SIZE bytes before buffer.address"
        )
        saw = f"descriptor {piece.descriptor} starts at offset {offset}"
        case.expect(
            offset == -HEADER_SIZE, "a descriptor that starts 12 bytes before the frame", saw, because
        )


@step(2, "take frames and refill", points=2)
def test_take(case):
    setup = Setup(case)
    setup.refill(setup.size)
    setup.take([])
    frames = setup.deliver(case.frames(4) + case.frames(1, MAX_FRAME, MAX_FRAME))
    for first, limit in ((0, 0), (0, 1), (1, 2), (3, 7), (5, 1)):
        setup.take(frames[first : first + limit], limit, keep=True)
        waiting = len(frames[first + limit :])
        setup.expect_buffers(setup.size - waiting, "rx_batch ends with a refill", waiting)
    setup.expect_position()


@step(3, "receive in any order, across the wrap", points=3)
def test_any_order(case):
    setup = Setup(case, size=8, near_wrap=True)
    setup.rx.late_elements = True
    setup.refill(8)
    for count in (7, *(case.random.randint(2, 7) for _ in range(3)), 8):
        setup.take(setup.deliver(case.frames(count), shuffled=True))
        setup.expect_buffers()
    setup.expect_position()


@step(4, "survive an empty pool and a lying card", points=3)
def test_adversity(case):
    setup = Setup(case, size=8)
    left = case.random.randint(2, 6)
    setup.hoard += [setup.pool.alloc(bytes(60)) for _ in range(setup.pool.capacity - left)]
    case.note(f"the caller holds most of the pool's buffers, and only {left} are free")
    setup.refill(left)
    setup.take(setup.deliver(case.frames(left)), keep=True)
    because = "the pool is empty, and a refill that adds nothing needs no doorbell"
    case.expect(setup.rx.doorbells == 1, "1 doorbell so far", str(setup.rx.doorbells), because, RING)
    for freed, due in ((1, 1), (12, 8)):
        case.note(f"the caller frees {freed} of its packets")
        setup.release(freed)
        setup.take([])
        because = (
            "rx_batch must refill even if no frame arrived. "
            "A descriptor that got no buffer last time is still free"
        )
        setup.expect_buffers(due, because)
    for lies in ((HEADER_SIZE, FULL_SPAN + 1), (case.random.randrange(HEADER_SIZE), 0xFFFF_FFFF, 0x1_0040)):
        frames = []
        for written in lies:
            setup.lie(written)
            frames += setup.deliver(case.frames(1))
        setup.take(frames, because="a frame with an impossible len is dropped, and the next one is not")
        setup.expect_buffers()


@step(5, "refill in batches", points=2, beyond=True)
def test_threshold(case):
    threshold = case.random.randint(3, 6)
    setup = Setup(case, threshold=threshold, size=8)
    nic, rx, free = setup.nic, setup.rx, 0
    setup.refill(8)
    for count in (1, threshold - 2, 1, threshold - 1, 2):
        before, free = rx.doorbells, (free + count) * (free + count < threshold)
        setup.take(setup.deliver(case.frames(count)))
        because = f"a refill waits until {threshold} descriptors are free, and then fills them all"
        setup.expect_buffers(8 - free, because)
        rung, due = rx.doorbells - before, int(not free)
        case.expect(
            rung == due,
            f"{due or 'no'} doorbell",
            str(rung),
            "ring the doorbell once, and only if you added buffers",
        )

    rx.poll()
    case.note("the card is polling, and has set NO_NOTIFY")
    before = rx.doorbells
    setup.take(setup.deliver(case.frames(threshold)))
    because = "you rang the doorbell although NO_NOTIFY is set in used.flags"
    case.expect(rx.doorbells == before, "no doorbell", "one", because, "VirtIO 1.2, 2.7.10")

    def fall_asleep(kind):
        if kind == "full" and setup.queue.avail.idx != index:
            rx.want_doorbell()

    index, nic.before_barrier = setup.queue.avail.idx, fall_asleep
    case.note("the card will stop polling and ask for doorbells just when you publish the next buffers")
    setup.take(setup.deliver(case.frames(threshold)))
    because = (
        "you wrote avail.idx and then read whether the card wants a doorbell, with no full "
        "barrier between the two. The CPU may do the read first"
    )
    case.expect(rx.doorbells > before, "a doorbell", "none", because, f"{RING}.4")


def awkward_frames(case, span):
    """One that ends with its first piece, one a byte longer, a short one, any, and the longest."""
    lengths = [
        span - HEADER_SIZE,
        span - HEADER_SIZE + 1,
        60,
        case.random.randint(2 * span, MAX_FRAME),
        MAX_FRAME,
    ]
    return [frame for length in lengths for frame in case.frames(1, length, length)]


@step(6, "chain small buffers", points=3, beyond=True)
def test_chains(case):
    # Four of the first span are just enough, and three of the second just too little.
    for span in (FULL_SPAN // 4, (FULL_SPAN - 1) // 3):
        Setup(case, span=span, size=8).refill(2)
    setup = Setup(case, span=case.random.randint(700, 900), size=16)
    setup.hoard += [setup.pool.alloc(bytes(60)) for _ in range(setup.pool.capacity - 8)]
    case.note("the caller holds most of the pool's buffers, and only 8 are free")
    setup.refill(2)
    case.note("the caller frees its packets")
    setup.release(len(setup.hoard))
    setup.refill(3)
    for _ in range(2):
        setup.take(setup.deliver(awkward_frames(case, setup.span), shuffled=True), because=JOINING)
        setup.expect_buffers()
    setup.deliver(case.frames(1, MAX_FRAME + 1, MAX_FRAME + 1))
    setup.take(setup.deliver(case.frames(1)), because="drop a frame that is longer than MAX_FRAME")
    setup.expect_buffers()


@step(7, "merge buffers", points=4, beyond=True)
def test_merge(case):
    setup = Setup(case, Feature.MRG_RXBUF, span=case.random.randint(500, 600), size=16, near_wrap=True)
    setup.refill(16)
    # The first frames take 7 buffers, so the wrap comes amid them.
    frames = setup.deliver(case.frames(1, 1800, 1900) + case.frames(1, 1200, 1400), shuffled=True)
    setup.take(frames[:1], 1, JOINING)
    setup.take(frames[1:], 1, JOINING)
    setup.take(setup.deliver(awkward_frames(case, setup.span), shuffled=True), 5, JOINING)
    setup.expect_buffers()

    setup.deliver(case.frames(1, MAX_FRAME + 1, MAX_FRAME + 1) + case.frames(1, 2500, 3000))
    because = "drop a frame that is longer than MAX_FRAME, and put all of its buffers back"
    setup.take(setup.deliver(case.frames(1)), because=because)
    for written, num_buffers in ((100, 0), (setup.span, 3), (100, 0x101), (setup.span + 1, 1)):
        setup.lie(written, num_buffers)
        because = "a buffer with an impossible len or num_buffers is dropped, and the next one is not"
        setup.take(setup.deliver(case.frames(1)), because=because)
    setup.expect_buffers()
    setup.expect_position()


@step(8, "all of it on QEMU's card", points=3, beyond=True)
def test_on_qemu(case):
    [cable] = case.qemu()
    queue, pool = bring_up(cable.device, size=16, features=Feature.MRG_RXBUF).rx, case.pool(48)
    driver = case.student.Receiver(queue, pool, 4, span := case.random.randint(300, 500))
    driver.refill()
    longest = max(descriptor.len for descriptor in queue.desc)
    case.expect(longest == span, f"descriptors of {span} bytes", str(longest), "each one covers `span` bytes")
    frames, seen = case.frames(8, 1000, 1514) + case.frames(12, 60, 600), []
    case.random.shuffle(frames)
    case.note(f"{len(frames)} frames arrive on the cable, and wait there while the card has no buffers")
    cable.send(frames)
    for _ in frames:
        for packet in (packets := driver.rx_batch(4)):
            seen.append(bytes(packet))
            packet.free()
        if not packets:
            break
    case.expect_frames(seen, frames, "from rx_batch")
    out, lent = pool.capacity - pool.available, (queue.avail.idx - queue.used.idx) & 0xFFFF
    because = "a leak: you return one buffer of each frame. Put its other buffers back into the pool"
    case.expect(out == lent, f"the driver has {lent} buffers, all in the ring", str(out), because)
