"""The steps of lab 11. All run on QEMU's card, and also hold the driver to what a real one would demand."""

import struct
import time

from niclab.grading.author import step
from niclab.labkit import Hardware, Region
from niclab.labkit.supplied import offered
from pydriver import pci, primitives
from pydriver.e1000 import E1000, Ctrl, Eerd, Rctl, Tctl

MTA = range(0x5200, 0x5400, 4)
# QEMU's timer is due one second after the write to RCTL, and the next access makes it run, under any load.
RECEIVE_PAUSE = 1.01


def see(section):
    return f"registers.md, {section}"


class SlowEeprom(Region):
    """BAR0. QEMU's EEPROM answers at once; here DONE and the data take two reads to come."""

    def __init__(self, bar):
        super().__init__(bar.space, bar.size, max_width=bar.max_width)
        self.bar, self.delay = bar, 0

    def _load(self, offset, width):
        value = self.bar.read(offset, width)
        if offset == E1000.eerd.offset and self.delay:
            self.delay -= 1
            return value & Eerd.ADDR
        return value

    def _store(self, offset, width, value):
        self.bar.write(offset, width, value)
        if offset == E1000.eerd.offset:
            self.delay = 2


class LikeSilicon(Hardware):
    def __init__(self, device):
        super().__init__(device)
        self.registers = SlowEeprom(device.bar(0))

    @offered
    def bar(self, index: int) -> Region:
        return super().bar(index) if index else self.registers


class Setup:
    """The student's driver on a card that its last driver left in disorder, and a record of what it did."""

    def __init__(self, case, cable, pool, size):
        self.case, self.cable, self.pool, self.size = case, cable, pool, size
        self.regs, self.bar = cable.device.regs, cable.device.bar(0)
        self.accesses = []  # "read" or "write", the register's name, the value
        self.barriers = []
        self.visible = {}  # of each ring, what the driver had written by its last write barrier
        self.unfenced = ""  # a tail that announced more than that
        self.written = {}
        self.leave_in_disorder()
        earlier = case.bench.on_barrier
        case.bench.on_barrier = lambda kind: (earlier(kind), self.on_barrier(kind))
        primitives.observers.append(self.on_access)
        case.bench.callback(primitives.observers.remove, self.on_access)
        self.driver = case.student.E1000(LikeSilicon(cable.device), pool, size)
        self.started = time.monotonic()
        self.idle = pool.available

    def leave_in_disorder(self):
        for name in ("rdh", "rdt", "tdh", "tdt", "rdbah", "tdbah"):
            self.poke(name, self.case.random.randint(1, 7))
        self.poke("ral", self.case.random.getrandbits(31) << 1)
        self.poke("rah", 0)
        self.poke("ims", 0x80)
        self.poke("ctrl", self.peek("ctrl") & ~Ctrl.SLU)
        for offset in MTA:
            self.bar.poke(offset, 4, 0xFFFF_FFFF)
        self.case.note("the card is as its last driver left it")

    def peek(self, name):
        return self.bar.peek(self.regs[name].offset, 4)

    def poke(self, name, value):
        self.bar.poke(self.regs[name].offset, 4, value)

    def on_access(self, kind, region, offset, width, value):
        if region is self.cable.device.config and kind == "write" and offset == pci.Header.command.offset:
            self.accesses.append((kind, "command", value))
        elif region is self.bar:
            register = E1000.register_at(offset)
            name = register.name if register else hex(offset)
            self.accesses.append((kind, name if width == 4 else f"{name} with width {width}", value))
            if kind == "write":
                self.written[name] = value
                if name in ("rdt", "tdt") and value and self.addresses(name[0]) != self.visible_in(name[0]):
                    self.unfenced = self.unfenced or name.upper()

    def on_barrier(self, kind):
        self.barriers.append(kind)
        if kind != "read":
            self.visible = {ring: self.addresses(ring) for ring in "rt"}

    def visible_in(self, ring):
        """A barrier that came before the ring's registers were set counts too: nothing is known of it."""
        if ring in self.visible and self.visible[ring] is None:
            return self.addresses(ring)
        return self.visible.get(ring, [0] * self.size)

    def ring(self, ring):
        low, high = (self.written.get(f"{ring}dba{half}") for half in "lh")
        return low is not None and self.case.bench.platform.dma.find((high or 0) << 32 | low, 16 * self.size)

    def addresses(self, ring):
        memory = self.ring(ring)
        return [memory.read(16 * slot, 8) for slot in range(self.size)] if memory else None

    def writes_to(self, name):
        return sum(access[:2] == ("write", name) for access in self.accesses)

    def expect_register(self, name, wanted, because, section, mask=0xFFFF_FFFF):
        value, register = self.peek(name), self.regs[name].register
        expected = f"{name.upper()} is {register.format(wanted)}"
        self.case.expect(value & mask == wanted, expected, register.format(value), because, see(section))

    def expect_ring(self, ring, section):
        address = self.peek(f"{ring}dbah") << 32 | self.peek(f"{ring}dbal")
        self.case.expect(
            self.case.bench.platform.dma.find(address, 16 * self.size) and self.ring(ring),
            "a ring in DMA memory",
            f"{ring.upper()}DBAH and {ring.upper()}DBAL say {address:#x}",
            "both halves are written, and make a device address, never a virtual one",
            see(section),
        )
        self.expect_register(f"{ring}dlen", 16 * self.size, "the length is in bytes", section)
        self.expect_register(f"{ring}dh", 0, "QEMU's reset leaves the head where it was", section)

    def expect_fenced(self):
        saw = f"{self.unfenced} was written with no write barrier since the last descriptor"
        because = "the card may see the new tail before the descriptors that it announces"
        self.case.expect(
            not self.unfenced, "descriptors, a barrier, then the tail", saw, because, see("Rings")
        )

    def send(self, count, room, longest=200):
        """Offer `count` frames when `room` descriptors are free. Returns the frames that were queued."""
        frames = self.case.frames(count, longest=longest)
        packets, before = [self.pool.alloc(frame) for frame in frames], self.writes_to("tdt")
        queued, fit = self.driver.tx_batch(packets), min(count, room)
        more = "with every descriptor in use the tail would equal the head, which means an empty ring"
        fewer = (
            "you count a descriptor as busy that the card has finished with. "
            "tx_batch must call reclaim_sent first"
        )
        because = more if queued > fit else fewer
        self.case.expect(queued == fit, f"{fit}, as many as fit", str(queued), because, see("Rings"))
        rung, due = self.writes_to("tdt") - before, int(fit > 0)
        because = "write the tail once for the whole batch. Do not write it for an empty batch"
        self.case.expect(rung == due, f"{due} write to TDT", str(rung), because)
        self.expect_fenced()
        self.case.take_back(packets[fit:])
        return frames[:fit]

    def expect_sent(self, frames):
        because = "the card sends the descriptors from the head up to the tail, and ends a frame at EOP"
        self.case.expect_frames(self.cable.frames(), frames, because=because, look_at=see("Transmit"))

    def wait_for_receiver(self):
        self.expect_ring("r", "Receive")
        wanted = Rctl.EN | Rctl.BAM | Rctl.SECRC
        self.expect_register("rctl", wanted, "the task says which frames to take, and how", "Receive")
        because = "the card has the descriptors from the head up to, but not including, the tail"
        self.expect_register("rdt", self.size - 1, because, "Rings")
        self.expect_fenced()
        time.sleep(max(0.0, self.started + RECEIVE_PAUSE - time.monotonic()))
        self.cable.settle()

    def receive(self, limit):
        self.barriers.clear()
        before = self.writes_to("rctl"), self.writes_to("rdt")
        packets = self.driver.rx_batch(limit)
        expect = self.case.expect
        expect(
            len(packets) <= limit,
            f"at most {limit} packets",
            str(len(packets)),
            "you returned more packets than `limit`",
        )
        because = "QEMU receives nothing for a second after each one"
        expect(self.writes_to("rctl") == before[0], "no write to RCTL", "one", because, see("Receive"))
        rung = self.writes_to("rdt") - before[1]
        expect(rung <= 1, "at most 1 write to RDT", str(rung), "write the tail once for the whole batch")
        because = "the CPU may read the length or the frame before DD, and get what was there earlier"
        fenced = not packets or {"read", "full"} & set(self.barriers)
        expect(fenced, "a read barrier after DD was seen", "none", because, see("Rings"))
        self.expect_fenced()
        return packets


def start(case, cards=1):
    """Every card of one step has the same address."""
    mac, size = b"\x02" + case.random.randbytes(5), case.random.choice([8, 16])
    cables = case.qemu(cards, "e1000", f"mac={mac.hex(':')}")
    pool = case.pool(5 * size)
    return mac, *(Setup(case, cable, pool, size) for cable in cables)


@step(1, "reset the card and read its address", points=3)
def test_reset(case):
    mac, card = start(case)
    answer, accesses = card.driver.mac(), card.accesses

    def first(kind, name, holds, after=-1):
        found = (n for n, each in enumerate(accesses) if each[:2] == (kind, name) and holds(each[2]))
        return next((n for n in found if n > after), len(accesses))

    def expect(holds, expected, saw, because):
        case.expect(holds, expected, saw, because, see("Reset"))

    narrow = [name for _, name, _ in accesses if "width" in name]
    expect(not narrow, "accesses of 4 bytes", f"one to {narrow[:1]}", "the card takes no other width")
    reset = first("write", "ctrl", lambda value: value & Ctrl.RST)
    expect(reset < len(accesses), "a write to CTRL with RST", "none", "the card was not reset")
    for name in ("rctl", "tctl"):
        stopped = first("write", name, lambda value: not value & Tctl.EN) < reset
        expect(stopped, f"{name.upper()} is cleared before the reset", "it is not", "stop the card first")
    done = first("read", "ctrl", lambda value: not value & Ctrl.RST, reset)
    expect(done == reset + 1, "CTRL is read until RST clears", "it is not", "a real card takes a while")
    master = first("write", "command", lambda value: value & pci.Command.BUS_MASTER)
    saw = "it comes first" if master < done else "it stays off"
    because = (
        "without bus mastering there is no DMA. "
        "But before the reset, the card may still use its last driver's addresses"
    )
    expect(done < master < len(accesses), "bus mastering goes on after the reset", saw, because)
    card.expect_register("ims", 0, "this driver polls, and only IMC disables interrupts", "Reset")
    card.expect_register("ctrl", Ctrl.SLU, "a real card's link stays down without it", "Reset", Ctrl.SLU)
    because = "the address is in words 0 to 2, low byte first; RAL and RAH hold whatever was last put there"
    if not any(answer):
        because = "DATA is valid only once DONE is set, and that takes a while"
    case.expect(answer == mac, mac.hex(":"), answer.hex(":"), because, see("The EEPROM"))


@step(2, "send frames", points=4)
def test_send(case):
    _, card = start(case)
    card.expect_ring("t", "Transmit")
    card.expect_register("tdt", 0, "the ring starts empty", "Rings")
    card.expect_register("tctl", 0x0004_00FA, "a real card needs all four fields", "Transmit")
    gap, because = card.written.get("tipg", 0), "a real card needs the gap between frames"  # QEMU has no TIPG
    case.expect(gap == 0x0060_200A, "TIPG is 0x0060200a", f"{gap:#010x}", because, see("Transmit"))
    for count in (1, 0, 4):
        card.expect_sent(card.send(count, room=count, longest=1514))
    for slot, (command,) in enumerate(struct.iter_unpack("11xB4x", card.ring("t").read_bytes(0, 16 * 5))):
        because = "without IFCS a real card sends no CRC, and without RS it never sets DD"
        saw = f"{command:#04x} in descriptor {slot}"
        case.expect(command == 0x0B, "the command EOP | IFCS | RS", saw, because, see("Transmit"))


@step(3, "fill the ring and reclaim", points=4)
def test_reclaim(case):
    _, card = start(case)
    card.expect_ring("t", "Transmit")
    running, waiting = card.peek("tctl"), []
    card.poke("tctl", running & ~Tctl.EN)
    case.note("the cable is busy: the card sends only when the grader lets it")

    def let_through(count):
        tail = card.peek("tdt")
        card.poke("tdt", (card.peek("tdh") + count) % card.size)
        card.poke("tctl", running)
        card.poke("tctl", running & ~Tctl.EN)
        card.poke("tdt", tail)
        case.note(f"the card sends {count} of its {len(waiting)} frames")
        card.expect_sent(waiting[:count])
        del waiting[:count]

    def expect_reclaimed():
        count, due = card.driver.reclaim_sent(), len(waiting)
        early = (
            "you took back a descriptor that the card still has. "
            "DD may still be set from the slot's previous use"
        )
        late = "every finished descriptor has DD, if its command had RS"
        expected = f"{due}, the frames that the card still has"
        case.expect(count == due, expected, str(count), early if count < due else late, see("Transmit"))
        out = card.idle - card.pool.available
        because = "free each packet when the card is done with it, and not earlier"
        case.expect(out == len(waiting), f"{len(waiting)} packets in use", str(out), because)

    for round_number in range(6):
        for count in (2, card.size, 1):
            waiting += card.send(count, room=card.size - 1 - len(waiting))
        expect_reclaimed()
        let_through(case.random.randint(card.size // 2, card.size - 2))
        if round_number % 2:  # otherwise the next batch has to reclaim
            expect_reclaimed()
    let_through(len(waiting))
    expect_reclaimed()
    expect_reclaimed()


@step(4, "count what was sent", points=2)
def test_counter(case):
    _, card = start(case)
    card.expect_ring("t", "Transmit")

    def expect_count(due, because):
        count = card.driver.frames_sent()
        case.expect(count == due, str(due), str(count), because, see("Counters"))

    total = 0
    for count in (case.random.randint(1, 3), 0, 2):
        card.expect_sent(card.send(count, room=count))
        expect_count(total := total + count, "reading the counter clears it")
    card.poke("tctl", card.peek("tctl") & ~Tctl.EN)
    case.note("the cable is busy, so the next frame stays in the ring")
    card.send(1, room=1)
    expect_count(total, "a frame that is queued has not left yet: ask the card")


def addressed(destination, frames):
    return [destination + frame[6:] for frame in frames]


def expect_received(case, card, wanted, because):
    frames = []
    while len(frames) <= len(wanted) and (packets := card.receive(case.random.randint(3, card.size))):
        frames += map(bytes, packets)
        for packet in packets:
            packet.free()
    case.expect_frames(frames, wanted, "from rx_batch", because, see("Receive"))


@step(5, "receive", points=5)
def test_receive(case):
    mac, card = start(case)
    card.wait_for_receiver()
    stale = [offset for offset in MTA if card.bar.peek(offset, 4)]
    because = "the last driver's multicast groups are still in the multicast table"
    case.expect(not stale, "an empty multicast table", f"{len(stale)} words are set", because, see("Receive"))
    expect_received(case, card, [], "nothing has arrived, so no descriptor has DD")
    wanted = [*case.frames(1), *addressed(mac, [*case.frames(1, 60, 60), *case.frames(1, 1514, 1514)])]
    case.note("a broadcast, a frame for another card, and two for this one arrive")
    card.cable.send([wanted[0], *addressed(mac[:5] + bytes([mac[5] ^ 1]), case.frames(1)), *wanted[1:]])
    expect_received(case, card, wanted, "the filter needs the address, low byte first, and AV")
    case.note(f"{3 * card.size} frames arrive, and wait on the cable until there are buffers")
    card.cable.send(wanted := addressed(mac, case.frames(3 * card.size)))
    expect_received(case, card, wanted, "a descriptor goes back with a fresh buffer and its status cleared")
    because = "every descriptor that was emptied goes back to the card"
    card.expect_register("rdt", (card.peek("rdh") - 1) % card.size, because, "Rings")


@step(6, "forward through bad times", points=4)
def test_forward(case):
    _, one, other = start(case, cards=2)
    one.wait_for_receiver()
    pool, size = one.pool, one.size

    def forward(wanted, because):
        for _ in range(len(wanted) // (size - 1) + 3):  # one call may do no more than refill the ring
            packets = one.receive(size - 1)
            queued = other.driver.tx_batch(packets)
            case.expect(queued == len(packets), f"{len(packets)}", str(queued), "the ring has room for all")
        case.expect_frames(other.cable.frames(), wanted, "on the second cable", because, see("Receive"))
        other.driver.reclaim_sent()
        one.receive(1)
        missing = other.idle - pool.available
        because = "a leak: a buffer that is neither returned nor in a ring goes back to the pool"
        case.expect(not missing, "every buffer is accounted for", f"{missing} are not", because)

    one.cable.send(frames := case.frames(5))
    damaged = case.random.randint(1, 3)
    one.ring("r").write(16 * damaged + 13, 1, case.random.choice([0x01, 0x02, 0x80]))
    case.note(f"5 frames arrive, and the card reports an error in descriptor {damaged}")
    del frames[damaged]
    forward(frames, "a frame with an error is dropped, and those after it are not")

    hoard = list(iter(pool.take, None))
    case.note(f"the pool is empty, and {2 * size} frames arrive")
    one.cable.send(frames := case.frames(2 * size))
    early = [packet for _ in range(3) for packet in one.receive(size)]
    case.expect_frames(list(map(bytes, early)), frames[: len(early)], "from rx_batch", "DD was left set")
    for buffer in hoard:
        pool.put(buffer)
    for packet in early:
        packet.free()
    case.note("the pool has buffers again")
    forward(frames[len(early) :], "the ring must be refilled even in a call that finds no frame")
