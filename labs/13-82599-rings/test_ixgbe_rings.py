"""The steps of lab 13. They run on the 82599 model with its clock stopped, and judge what it saw."""

import struct
from typing import NamedTuple

from niclab.grading.author import SteppedCard, is_freed, piece, step
from niclab.labkit.ixgbe import DESCRIPTOR_SIZE, Tail, TxCommand, bring_up
from niclab.labkit.packets import is_free
from pydriver.ixgbe.registers import Rxdctl

LONGEST = 5000  # of a sound frame, in the steps whose frames span buffers
PIECE = 1024


def see(section):
    return f"registers.md, {section}"


class Descriptor(NamedTuple):
    addr: int
    flags: int


class Ring:
    """One ring as the card sees it. A store to it is sure to have arrived only after a write barrier."""

    def __init__(self, setup, way, memory):
        self.setup, self.case, self.card = setup, setup.case, setup.card
        self.way, self.memory, self.size = way, memory, memory.size // DESCRIPTOR_SIZE
        self.register = f"{way.upper()}DT"
        self.head = self.tail = self.writes = 0
        self.given = {}  # by slot, what it held when the tail passed it
        self.visible = self.look()

    def look(self):
        data = self.memory.read_bytes(0, self.memory.size)
        return [Descriptor(*words) for words in struct.iter_unpack("<QQ", data)]

    def slots(self, first, end):
        return [(first + n) % self.size for n in range((end - first) % self.size)]

    def write_tail(self, slot):
        expect, name = self.case.expect, self.register
        because = f"in a ring of {self.size} descriptors, the tail goes from {self.size - 1} back to 0"
        expect(0 <= slot < self.size, f"a slot's number in {name}", str(slot), because, see("Head and tail"))
        expect(
            slot != self.head or self.tail == self.head,
            "a tail that stays behind the head",
            f"{name} went from {self.tail} to {slot}, where the head is",
            "equal indices mean an empty ring, so the card would do nothing: one slot always stays unused",
            see("Head and tail"),
        )
        now = self.look()
        for each in self.slots(self.tail, slot):
            expect(
                now[each] == self.visible[each],
                "descriptors, a write barrier, and then the tail",
                f"{name} passed descriptor {each}, and no write barrier came since that was written",
                "the card may see the new tail before the descriptors that it announces",
                see("Barriers"),
            )
            self.given[each] = now[each]
        self.card.device.regs[f"{self.way}dt[0]"].write(slot)
        self.card.check_rules()
        self.tail = slot
        self.writes += 1

    def follow(self):
        """The card has moved."""
        self.head, self.visible = int(self.card.peek(f"{self.way}dh[0]")), self.look()

    def check_buffers(self):
        for slot in self.slots(self.head, self.tail):
            if is_free(self.setup.pool, self.given[slot].addr):
                self.case.bench.rules.clear()  # a failure runs them once more
                self.case.fail(
                    "a buffer is freed only after the card has finished with it",
                    f"the card has descriptor {slot}, whose buffer is back in the pool",
                    "it was freed before the card was done. Moving the tail only starts the card's work",
                    see("Write-back"),
                )

    def __repr__(self):
        return f"<{self.way}x ring of {self.size}: head={self.head}, tail={self.tail}>"


class Setup:
    """A card that is up, and a pool of such a size that a leak empties it."""

    def __init__(self, case, size=None, longest=1514, head_write_back=False):
        self.case, self.card = case, SteppedCard(case)
        self.size = size or case.random.choice([8, 16])
        self.head = case.alloc_dma(16).part(0, 4) if head_write_back else None
        up = bring_up(self.card.device, size=self.size, longest=longest, head=self.head)
        self.pool = case.pool(4 * self.size + 16)
        self.rx, self.tx = self.rings = Ring(self, "r", up.rx_ring), Ring(self, "t", up.tx_ring)
        self.after_read_barrier = lambda: None
        case.bench.on_barrier = self.on_barrier
        case.bench.rules += [ring.check_buffers for ring in self.rings]
        case.bench.rings += self.rings
        self.card.run()
        case.note(f"the card is up, with empty rings of {self.size} descriptors")

    def on_barrier(self, kind):
        for ring in self.rings if kind != "read" else ():
            ring.visible = ring.look()
        if kind != "write":
            self.after_read_barrier()

    @property
    def out(self):
        return self.pool.capacity - self.pool.available


class Sender:
    """The student's transmitter, and what the grader knows that it must do."""

    def __init__(self, setup):
        self.setup, self.case, self.ring, self.pool = setup, setup.case, setup.tx, setup.pool
        self.driver = self.case.student.Transmitter(self.ring.memory, Tail(self.ring.write_tail), self.pool)
        if setup.head is not None:
            self.driver.use_head_write_back(setup.head)
        self.waiting = []  # the frames that the card has not sent
        self.lent = []  # the packets that must not be free yet, oldest first
        self.reported = []  # those that the next reclaim must free
        self.judges_rs = True

    @property
    def room(self):
        return self.ring.size - 1 - len(self.lent)

    def batch(self, count, longest=200):
        frames = self.case.frames(count, longest=longest)
        packets, before = [self.pool.alloc(frame) for frame in frames], (self.ring.tail, self.ring.writes)
        queued, fit = self.driver.tx_batch(packets), min(count, self.room)
        more = (
            "you queued more packets than fit, or returned a wrong count. "
            "A ring holds one descriptor less than its size"
        )
        fewer = (
            "tx_batch must call reclaim_sent first, and one report frees all the descriptors before it too"
        )
        because = more if queued > fit else fewer
        self.case.expect(queued == fit, f"{fit}, as many as fit", str(queued), because, see("Head and tail"))
        self.queued(before, frames[:fit], [[packet] for packet in packets[:fit]], packets[fit:])

    def chain(self, count):
        [frame] = self.case.frames(1, 100, 1500)
        cuts = [0, *sorted(self.case.random.sample(range(1, len(frame)), count - 1)), len(frame)]
        self.offer(frame, [piece(self.pool, frame[cuts[n] : cuts[n + 1]]) for n in range(count)])

    def offer(self, frame, pieces):
        before, fits = (self.ring.tail, self.ring.writes), len(pieces) <= self.room
        queued = self.driver.tx_chain(pieces)
        expected = f"{fits}: {self.room} descriptors are free"
        because = "each piece takes a descriptor, and tx_chain must call reclaim_sent first"
        self.case.expect(queued == fits, expected, str(queued), because, see("Head and tail"))
        self.queued(before, [frame] * fits, [pieces] * fits, [] if fits else pieces)

    def queued(self, before, frames, chains, refused):
        expect, ring, (tail, writes) = self.case.expect, self.ring, before
        rung, due = ring.writes - writes, int(bool(frames))
        because = "write the tail once for the whole batch. Do not write it for an empty batch"
        expect(rung == due, f"{due} write to TDT", str(rung), because, see("Head and tail"))
        slots, packets = ring.slots(tail, ring.tail), [packet for chain in chains for packet in chain]
        because = "the tail names the first descriptor that is not the card's"
        expected = f"TDT is {(tail + len(packets)) % ring.size}"
        expect(len(slots) == len(packets), expected, str(ring.tail), because, see("Head and tail"))
        commands = iter(ring.given[slot].flags for slot in slots)
        for chain in chains:
            first, *_ = flags = [next(commands) for _ in chain]
            because = "without it the card takes the frame's last four bytes for its CRC"
            saw = TxCommand.names(first)
            expect(
                first & TxCommand.IFCS, "IFCS in a frame's first descriptor", saw, because, see("Transmit")
            )
            ends = [n + 1 for n, each in enumerate(flags) if each & TxCommand.EOP]
            expected, saw = f"EOP in the last of a frame's {len(chain)} descriptors", f"in {ends or 'none'}"
            expect(ends == [len(chain)], expected, saw, "the card ends a frame at EOP", see("Transmit"))
        asking = [slot for slot in slots if ring.given[slot].flags & TxCommand.RS]
        if self.judges_rs and slots:
            many = (
                "a write-back costs a transfer on the bus, and one write-back "
                "also covers all descriptors before it"
            )
            because = many if slots[-1] in asking else "the card reports only where RS asks it to"
            expected = f"RS in descriptor {slots[-1]} alone, the last of this call"
            expect(asking == slots[-1:], expected, f"in {asking or 'none'}", because, see("Write-back"))
        self.waiting += frames
        self.lent += packets
        self.check_freed()
        self.case.take_back(refused)

    def let_send(self, count=None):
        count, ring = len(self.waiting) if count is None else count, self.ring
        clean = (ring.tail - len(self.lent)) % ring.size
        seen = self.setup.card.frames(count)
        ring.follow()
        self.case.note(
            f"the card sends {len(seen)} of its {len(self.waiting)} frames; its head is {ring.head}"
        )
        because = "a descriptor has its packet's address, and that packet's length in DTALEN"
        self.case.expect_frames(seen, self.waiting[:count], because=because, look_at=see("Transmit"))
        del self.waiting[:count]
        sent = ring.slots(clean, ring.head)
        done = max((n + 1 for n, slot in enumerate(sent) if ring.given[slot].flags & TxCommand.RS), default=0)
        self.reported += self.lent[:done]
        del self.lent[:done]

    def check_freed(self):
        early = sum(is_freed(packet) for packet in self.lent)
        because = (
            "it was freed before the card had reported it. DD may still be set from the slot's previous use"
        )
        expected = "packets are freed only after the card reports them"
        self.case.expect(not early, expected, f"{early} were freed", because, see("Write-back"))
        kept, due = sum(not is_freed(packet) for packet in self.reported), len(self.reported)
        because = (
            "a leak: only the descriptor with RS is reported, and that report "
            "also covers all descriptors before it"
        )
        if self.setup.head is not None:
            because = "with head write-back the card sets no DD: it reports the slot that it sends next"
        self.case.expect(not kept, f"{due} packets are freed", f"{due - kept}", because, see("Write-back"))
        self.reported = []

    def reclaim(self):
        count, due = self.driver.reclaim_sent(), len(self.lent)
        self.check_freed()
        because = "reclaim_sent returns the number of packets that the card still has"
        self.case.expect(count == due, str(due), str(count), because)

    def rounds(self, offer):
        """Go round the ring a few times, while the card sends only a part of what it has."""
        for round_number in range(9):
            offer()
            self.reclaim()
            self.let_send(self.case.random.randint(len(self.waiting) // 3, len(self.waiting) - 1))
            if round_number % 3:  # otherwise the next offer has to reclaim
                self.reclaim()
        self.let_send()
        self.reclaim()
        self.reclaim()
        # At every place in the ring a report must work, and a DD that is left there must mean nothing.
        for _ in range(self.ring.size + 1):
            self.batch(1)
            self.let_send()
        self.reclaim()

    def batches_until_full(self):
        for count in (*(self.case.random.randint(1, 5) for _ in range(3)), self.ring.size):
            self.batch(count)

    def chains_until_full(self):
        while self.room > 7:
            self.chain(self.case.random.randint(1, 8))
        self.chain(self.room + 1)
        if self.room:
            self.chain(self.room)


class Taker:
    """The student's receiver."""

    def __init__(self, setup):
        self.setup, self.case, self.ring, self.pool = setup, setup.case, setup.rx, setup.pool
        self.driver = self.case.student.Receiver(self.ring.memory, Tail(self.ring.write_tail), self.pool)
        self.call(self.driver.refill)
        self.expect_full()

    def call(self, function, *arguments):
        tail, writes = self.ring.tail, self.ring.writes
        result = function(*arguments)
        rung, due = self.ring.writes - writes, int(self.ring.tail != tail)
        because = "write the tail once in each call. Do not write it if you added no buffer"
        self.case.expect(rung == due, f"{due} write to RDT", str(rung), because, see("Head and tail"))
        for slot in self.ring.slots(tail, self.ring.tail):
            status, because = (
                self.ring.given[slot].flags,
                "the card would read this word as the address of a header buffer",
            )
            expected = f"0 in the second word of descriptor {slot}"
            self.case.expect(not status, expected, f"{status:#x}", because, see("Receive"))
        self.setup.card.run()  # frames that wait on the chip get the new buffers
        self.ring.follow()
        return result

    def arrive(self, frames):
        self.setup.card.send(frames)
        self.ring.follow()

    def batch(self, limit):
        packets = self.call(self.driver.rx_batch, limit)
        self.case.expect(
            len(packets) <= limit,
            f"at most {limit}",
            str(len(packets)),
            "you returned more packets than `limit`",
        )
        return packets

    def take(self, packets):
        frames = list(map(bytes, packets))
        for packet in packets:
            packet.free()
        return frames

    def expect_batch(self, limit, wanted, because):
        frames = self.take(self.batch(limit))
        self.case.expect_frames(frames, wanted, "from rx_batch", because, see("Receive"))

    def expect_chain(self, frame, because):
        pieces = self.call(self.driver.rx_chain)
        wanted = [frame[at : at + PIECE] for at in range(0, len(frame), PIECE)]
        lengths, due = list(map(len, pieces)), list(map(len, wanted))
        expected, saw = (f"pieces of {each} bytes" if each else "no pieces" for each in (due, lengths))
        self.case.expect(lengths == due, expected, saw, because, see("Receive"))
        self.case.expect_frames(list(map(bytes, pieces)), wanted, "from rx_chain", because, see("Receive"))
        return pieces

    def expect_full(self):
        ring = self.ring
        has = len(ring.slots(ring.head, ring.tail))
        because = "give the card every descriptor except one. Refill each descriptor that you have emptied"
        expected = f"the card has {ring.size - 1} descriptors"
        self.case.expect(has == ring.size - 1, expected, str(has), because, see("Head and tail"))
        because = "a leak: a buffer that is neither returned nor in the ring goes back to the pool"
        expected = f"at most {ring.size} buffers in use"  # the unused slot may have one
        self.case.expect(self.setup.out <= ring.size, expected, str(self.setup.out), because)


@step(1, "send one frame", points=2)
def test_one_frame(case):
    sender = Sender(Setup(case))
    sender.judges_rs = False
    sender.batch(1, longest=1514)
    sender.let_send()


@step(2, "send batches until the ring is full", points=2)
def test_batches(case):
    sender = Sender(setup := Setup(case))
    sender.judges_rs = False
    for count in (0, 3, 1, setup.size, 2):
        sender.batch(count, longest=1514)
    sender.let_send()


@step(3, "ask for reports, and reclaim", points=3)
def test_reclaim(case):
    sender = Sender(Setup(case, size=24))
    sender.rounds(sender.batches_until_full)


@step(4, "receive and refill", points=3)
def test_receive(case):
    taker = Taker(Setup(case, size=24))
    taker.expect_batch(8, [], "nothing has arrived, so no descriptor has DD")
    because = "write-back has overwritten the address, so you must remember which buffer each slot has"
    for count in (1, 23, *(case.random.randint(8, 20) for _ in range(3))):
        case.note(f"{count} frames arrive" if count > 1 else "a frame arrives")
        taker.arrive(frames := case.frames(count, longest=1514))
        limit = case.random.randint(2, 7)
        taker.expect_batch(limit, frames[:limit], because)
        taker.expect_batch(32, frames[limit:], because)
        taker.expect_full()


def expect_read_barrier(case, setup, taker):
    """Of a frame whose DD is seen after the last read barrier, the CPU may have loaded the old bytes."""
    barriers = []

    def arrive_after_the_first():
        barriers.append("read")
        if len(barriers) == 1:
            setup.card.send(case.frames(1))
            setup.rx.head = int(setup.card.peek("rdh[0]"))

    def expect_fenced(fenced):
        because = "the CPU may load the frame's bytes before DD, and get what the buffer held earlier"
        expected = "a read barrier between seeing DD and returning the packet"
        case.expect(fenced, expected, "no read barrier came after DD was set", because, see("Barriers"))

    setup.after_read_barrier = lambda: barriers.append("read")
    case.note("a frame arrives")
    taker.arrive(frames := case.frames(1))
    taker.expect_batch(1, frames, "it has DD")
    expect_fenced(barriers)

    case.note("if the next call makes a read barrier, a frame arrives just after it")
    barriers.clear()
    setup.after_read_barrier = arrive_after_the_first
    expect_fenced(not taker.take(taker.batch(1)) or len(barriers) > 1)
    setup.after_read_barrier = lambda: None
    taker.take(taker.batch(1))


@step(5, "receive in bad times", points=3, beyond=True)
def test_bad_times(case):
    taker = Taker(setup := Setup(case, size=16))
    expect_read_barrier(case, setup, taker)

    [plain, checked, tagged, last], damaged = case.frames(4), case.frames(3, 1600, 1900)
    checked = checked[:12] + bytes.fromhex("0800 4500 0014 0000 0000 40fd 0000") + checked[26:]
    setup.card.poke("rxdctl[0]", setup.card.peek("rxdctl[0]") | Rxdctl.VME)
    tag = b"\x81\x00" + case.random.randint(1, 4094).to_bytes(2, "big")
    case.note("7 frames arrive: numbers 2, 3 and 6 are damaged, 4 has a wrong IPv4 checksum, 5 a VLAN tag")
    taker.arrive([plain, *damaged[:2], checked, tagged[:12] + tag + tagged[12:], damaged[2], last])
    frames = [frame for _ in range(4) for frame in taker.take(taker.batch(3))]
    because = "a frame with RXE is dropped, and no other. The length is 16 bits of the word, not all the rest"
    case.expect_frames(frames, [plain, checked, tagged, last], "from rx_batch", because, see("Receive"))
    taker.expect_full()

    hoard = list(iter(setup.pool.take, None))
    case.note(
        f"the pool is empty, and {2 * setup.size} frames arrive. Frames that find no buffer wait in the card"
    )
    taker.arrive(frames := case.frames(2 * setup.size))
    early = [packet for _ in range(3) for packet in taker.batch(setup.size)]
    because = "a slot that the card does not have still holds the DD from its previous use"
    case.expect_frames(
        list(map(bytes, early)), frames[: len(early)], "from rx_batch", because, see("Receive")
    )
    taker.take(early)
    for buffer in hoard:
        setup.pool.put(buffer)
    case.note("the pool has buffers again")
    late = [frame for _ in range(4) for frame in taker.take(taker.batch(setup.size))]
    because = "the ring must be refilled even in a call that finds no frame"
    case.expect_frames(late, frames[len(early) :], "from rx_batch", because, see("Receive"))
    taker.expect_full()


@step(6, "send a frame that lies in pieces", points=3, beyond=True)
def test_tx_chains(case):
    sender = Sender(Setup(case, size=24))
    sender.rounds(sender.chains_until_full)


@step(7, "receive a frame that spans buffers", points=3, beyond=True)
def test_rx_chains(case):
    taker = Taker(setup := Setup(case, size=24, longest=LONGEST))
    ring, random = setup.rx, case.random
    taker.expect_chain(b"", "nothing has arrived, so no descriptor has DD")
    for _ in range(3):
        lengths = random.sample([60, PIECE, PIECE + 1, 3 * PIECE, random.randint(4100, LONGEST)], 5)
        case.note(f"frames of {lengths} bytes arrive")
        taker.arrive(frames := [case.frames(1, length, length)[0] for length in lengths])
        for frame in frames:
            taker.take(taker.expect_chain(frame, "each descriptor has its own length, and the last has EOP"))

        taker.arrive([frame := case.frames(1, 2100, LONGEST)[0]])
        last = (ring.head - 1) % ring.size
        written = ring.memory.read_bytes(16 * last, 16)
        ring.memory.write_bytes(16 * last, struct.pack("<QQ", *ring.given[last]))
        case.note(f"a frame is arriving: the card has written all of its descriptors but the last, {last}")
        taker.expect_chain(b"", "a frame is whole only when a descriptor with DD has EOP")
        ring.memory.write_bytes(16 * last, written)
        case.note("the card writes that descriptor")
        taker.take(
            taker.expect_chain(
                frame, "the pieces that had arrived before the previous call are part of this frame too"
            )
        )

        case.note("two damaged frames arrive, and then a good one")
        taker.arrive([*case.frames(2, LONGEST + 1, 6 * PIECE), frame := case.frames(1, 1100, 2000)[0]])
        because = "only a frame's last descriptor has RXE. Drop all of its pieces, and go on to the next"
        taker.take(taker.expect_chain(frame, because))
        taker.expect_full()


@step(8, "reclaim by head write-back", points=2, beyond=True)
def test_head_write_back(case):
    sender = Sender(Setup(case, size=24, head_write_back=True))
    sender.rounds(sender.batches_until_full)


@step(9, "echo jumbo frames", points=1, beyond=True)
def test_echo(case):
    setup = Setup(case, size=16, longest=LONGEST, head_write_back=True)
    taker, sender = Taker(setup), Sender(setup)
    case.note("12 frames arrive. Frames that find no buffer wait in the card")
    taker.arrive(frames := case.frames(12, longest=LONGEST))
    for frame in frames:
        pieces = taker.expect_chain(frame, "this is step 7 again")
        while sender.room < len(pieces):
            sender.let_send(1)
        sender.offer(frame, pieces)
    sender.let_send()
    sender.reclaim()
    taker.expect_full()
