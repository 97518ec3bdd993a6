"""The steps of lab 12. They run on the 82599 model with its clock stopped, and watch every access."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from niclab.grading.author import SteppedCard, step
from niclab.labkit import Hardware, Region
from niclab.labkit.ixgbe import PracticeRx, PracticeTx, restart, start_queues
from niclab.labkit.supplied import offered
from pydriver import pci
from pydriver.ixgbe import registers as bits
from pydriver.ixgbe.registers import REGISTERS, Ixgbe
from pydriver.registers import Registers

ALL_CAUSES = 0x7FFF_FFFF
COUNTERS = "qprc", "qbrc_l", "qbrc_h", "qprdc", "rxmpc", "crcerrs", "gptc", "gotcl", "gotch"
ETQS, ETQS_ENABLE, OUR_ETHERTYPE = 0xEC00, 1 << 31, 0x88B5
NEVER = 1 << 30
# The registers that the sheet marks "keep", each with bits that the task does not name and that are set.
KEPT = {"ctrl_ext": 1 << 17, "rdrxctl": 1 << 11, "secrxctrl": 1, "rttdcs": 3 << 22, "dca_rxctrl[0]": 1 << 9}
KEEP = {"ctrl_ext", "rdrxctl", "secrxctrl", "rttdcs", "dca_rxctrl", "dmatxctl"}
# A wait of the sequence: the bit that is polled, and what it reads as while the card is not done.
WAITS = {
    "status": (bits.Status.MASTER_ENABLED, 1),
    "ctrl": (bits.Ctrl.RST, 1),
    "eec": (bits.Eec.AUTO_RD, 0),
    "rdrxctl": (bits.Rdrxctl.DMAIDONE, 0),
    "rxdctl[0]": (bits.Rxdctl.ENABLE, 0),
    "secrxstat": (bits.Secrxstat.SECRX_RDY, 0),
    "txdctl[0]": (bits.Txdctl.ENABLE, 0),
}


def see(section):
    return f"registers.md, {section}"


class Access(NamedTuple):
    kind: str
    name: str
    value: int


@dataclass
class Delay:
    """A bit that keeps its old value for some reads, where the model would change it at once."""

    field: int
    value: int
    reads: int


class Watched(Region):
    """A region whose accesses pass through the setup."""

    def __init__(self, region, read, write):
        super().__init__(region.space, region.size, max_width=region.max_width)
        self._load, self._store, self._peek = read, write, region.peek


class WatchedHardware(Hardware):
    def __init__(self, setup):
        super().__init__(device := setup.card.device)
        self.registers = Watched(device.bar(0), setup.read, setup.write)
        self.header = Watched(device.config, device.config.read, setup.write_config)

    @property
    @offered
    def config(self) -> Region:
        return self.header

    @offered
    def bar(self, index: int) -> Region:
        return super().bar(index) if index else self.registers


class Setup:
    """The student's adapter on a card, and a record of what it did."""

    def __init__(self, case):
        self.case, self.card = case, SteppedCard(case)
        self.device, self.bar = self.card.device, self.card.device.bar(0)
        self.mac = b"\x02" + case.random.randbytes(5)
        self.log, self.delays = [], {}
        self.resetting = False
        self.before_access = lambda access: None
        self.stale_groups = [0, *case.random.sample(range(1, 127), 3), 127]
        hardware = WatchedHardware(self)
        watched = SimpleNamespace(region=lambda space: hardware.registers, read_only=False)
        case.bench.rings.append(self)
        self.driver = case.student.Adapter(hardware, Registers(watched, REGISTERS))

    def __repr__(self):
        last = (f"{kind} {name} {value:#x}" for kind, name, value in self.log[-3:])
        return f"the last accesses: {', '.join(last) or 'none'}"

    # The card's states

    def rings(self, kind, count):
        """Of different sizes. A mask in place of a remainder gets each of them wrong."""
        sizes = self.case.random.sample([24, 40, 56, 72], count)
        return [kind(self.case.alloc_dma, size) for size in sizes]

    def ready(self):
        restart(self.device)
        self.load_settings()
        self.load_address()
        self.case.note("the card has been reset and is ready")

    def running(self, rx, tx):
        restart(self.device)
        self.load_address()
        self.card.poke("fctrl", bits.Fctrl.BAM)
        start_queues(self.device, memory_of(rx), memory_of(tx))
        for n, ring in enumerate(rx):
            self.card.poke(f"rdt[{n}]", ring.size - 1)
        self.card.run()
        self.case.note(f"the card is running (receive queues: {len(rx)}, transmit queues: {len(tx)})")

    def abandoned(self):
        self.running(self.rings(PracticeRx, 1), self.rings(PracticeTx, 1))
        self.card.poke("eims", 0xFFFF)
        self.device.header.command &= ~pci.Command.BUS_MASTER
        self.case.note(" as its last driver left it")

    def load_settings(self):
        """The model's reset leaves zeros in places where a card has settings, or rubbish."""
        for name, others in KEPT.items():
            self.card.poke(name, self.card.peek(name) | others)
        self.card.poke("rdrxctl", bits.Rdrxctl.RSCFRSTSIZE.insert(self.card.peek("rdrxctl"), 8))
        for index in self.stale_groups:
            self.card.poke(f"mta[{index}]", 0xFFFF_FFFF)

    def load_address(self):
        self.card.poke("ral", int.from_bytes(self.mac[:4], "little"))
        self.card.poke("rah", int.from_bytes(self.mac[4:], "little") | bits.Rah.AV)

    def delay(self, name, field, value):
        self.delays.setdefault(name, Delay(field, value, self.case.random.randint(2, 4)))

    # Accesses, as they happen

    def name_of(self, offset):
        return register.name if (register := Ixgbe.register_at(offset)) else hex(offset)

    def admit(self, access):
        self.before_access(access)
        self.case.expect(
            not self.resetting or access[:2] == ("read", "ctrl"),
            "CTRL is read until RST clears, and nothing else is touched meanwhile",
            f"a {access.kind} of {access.name.upper()}",
            "a card loses writes while it is resetting. "
            "The grader's card has a stopped clock, so sleeping does not help: poll the register",
            see("Reset"),
        )

    def read(self, offset, width):
        self.admit(Access("read", name := self.name_of(offset), 0))
        value = self.bar.read(offset, width)
        if (delay := self.delays.get(name)) and delay.reads and (name != "ctrl" or self.resetting):
            delay.reads -= 1
            value = delay.field.insert(value, delay.value)
        if self.resetting and not value & bits.Ctrl.RST:
            self.resetting = False
            self.load_settings()
        if name == "eec" and value & bits.Eec.AUTO_RD:
            self.load_address()
        self.log.append(Access("read", name, value))
        if value == (1 << 8 * width) - 1:  # what a read gives that the card has refused
            self.card.check_rules()
        return value

    def write(self, offset, width, value):
        self.admit(access := Access("write", name := self.name_of(offset), value))
        family = name.partition("[")[0]
        if family in KEEP:
            register = Ixgbe.register_at(offset)
            changed = (value ^ self.card.peek(name)) & ~sum(register.fields.declared.values())
            self.case.expect(
                not changed,
                f"the other bits of {name.upper()} keep their values",
                f"the write changed the bits {changed:#x}",
                "the register holds more settings than those that the task names",
                see("Conventions"),
            )
        if family in ("rxdctl", "txdctl") and self.card.peek(name) & ~value & bits.Rxdctl.ENABLE:
            self.delay(name, bits.Rxdctl.ENABLE, 1)
        elif name == "secrxctrl" and value & bits.Secrxctrl.RX_DIS:
            self.delay("secrxstat", *WAITS["secrxstat"])
        elif name == "ctrl" and value & bits.Ctrl.MASTER_DISABLE:
            self.delay("status", *WAITS["status"])
        self.resetting = name == "ctrl" and bool(value & bits.Ctrl.RST)
        self.bar.write(offset, width, value)
        self.log.append(access)
        if family != "mta" or width != 4:  # asking takes time, and this long table has no rules
            self.card.check_rules()

    def write_config(self, offset, width, value):
        self.device.config.write(offset, width, value)
        self.log.append(Access("write", "command", int(self.device.header.command)))

    # Judging

    def first(self, kind, name, mask=0, wanted=None, after=-1):
        """The place in the record of the first such access, or a place past its end."""
        wanted = mask if wanted is None else wanted
        found = (
            n for n, each in enumerate(self.log) if each[:2] == (kind, name) and each[2] & mask == wanted
        )
        return next((n for n in found if n > after), NEVER)

    def expect_order(self, section, because, *events):
        """Each event is its description, and the arguments of `first`."""
        place, earlier = -1, ""
        for what, *access in events:
            anywhere, place = self.first(*access), self.first(*access, after=place)
            saw = "that never happened" if anywhere == NEVER else "that happened only earlier"
            expected = f"{what}, after {earlier}" if earlier else what
            self.case.expect(place < NEVER, expected, saw, because, see(section))
            earlier = what
        return place

    def expect_register(self, name, wanted, because, section, mask=0xFFFF_FFFF):
        value = self.card.peek(name)
        expected = f"{name.upper()} is {value.register.format(value & ~mask | wanted)}"
        self.case.expect(
            value & mask == wanted, expected, value.register.format(value), because, see(section)
        )

    def expect_fields(self, name, because, section, **fields):
        self.expect_register(name, self.card.peek(name).replace(**fields), because, section)

    def expect_bus_master(self, on, because):
        command = self.device.header.command
        wanted = pci.Command.MEMORY_SPACE | on * pci.Command.BUS_MASTER
        expected = f"the command register is {command.register.format(wanted)}"
        self.case.expect(command == wanted, expected, command.register.format(command), because, see("Reset"))

    def expect_ring(self, way, n, ring):
        address, because = ring.memory.device_address, "the two halves make the ring's device address"
        self.expect_register(f"{way}dbal[{n}]", address & 0xFFFF_FFFF, because, "Queues")
        self.expect_register(f"{way}dbah[{n}]", address >> 32, because, "Queues")
        self.expect_register(f"{way}dlen[{n}]", 16 * ring.size, "the length is in bytes", "Queues")
        control, enable = f"{way}xdctl[{n}]", bits.Rxdctl.ENABLE
        self.expect_order(
            "Queues",
            "a queue takes a while to start, and may ignore its tail until then",
            (f"a write of {control.upper()}.ENABLE", "write", control, enable),
            ("a read that finds it set", "read", control, enable),
        )

    def expect_rx_ring(self, n, ring):
        self.expect_ring("r", n, ring)
        because = "the card has the descriptors from the head up to, but not including, the tail"
        self.expect_register(f"rdt[{n}]", ring.size - 1, because, "Queues")

    def send_to_queue(self, n, frames):
        self.card.poke("etqf[0]", bits.Etqf.FILTER_ENABLE | OUR_ETHERTYPE)
        self.bar.poke(ETQS, 4, ETQS_ENABLE | n << 16)
        self.card.send(frames)

    def frames_for(self, addresses):
        return [address + self.case.frames(1)[0][6:] for address in addresses]


def memory_of(rings):
    return [ring.memory for ring in rings]


def expect_reset(setup):
    expect, first, ctrl = setup.case.expect, setup.first, bits.Ctrl
    masked = "a write of every cause to EIMC", "write", "eimc", ALL_CAUSES
    reset = "a write of CTRL.RST", "write", "ctrl", ctrl.RST
    over = "a read that finds RST clear", "read", "ctrl", ctrl.RST, 0
    setup.expect_order(
        "Reset", "an interrupt must not reach a driver that is not ready for it", masked, reset
    )
    setup.expect_order(
        "Reset",
        "a reset in the middle of a transfer can hang the bus",
        ("a write that clears RXCTRL.RXEN", "write", "rxctrl", bits.Rxctrl.RXEN, 0),
        ("a write of CTRL.MASTER_DISABLE", "write", "ctrl", ctrl.MASTER_DISABLE),
        ("a read that finds STATUS.MASTER_ENABLED clear", "read", "status", bits.Status.MASTER_ENABLED, 0),
        reset,
    )
    done = setup.expect_order("Reset", "a reset takes a while", reset, over)
    setup.expect_order(
        "Reset", "the reset has enabled interrupts again, so mask them a second time", reset, over, masked
    )
    setup.expect_bus_master(True, "without it there is no DMA, and the other bits are needed too")
    because = "until its reset, the card still has the addresses of its last driver's memory"
    allowed = first("write", "command", pci.Command.BUS_MASTER)
    expect(allowed > done, "bus mastering goes on after the reset", "it came first", because, see("Reset"))


@step(1, "reset a card that is running", points=2)
def test_reset(case):
    setup = Setup(case)
    setup.abandoned()
    setup.driver.reset()
    expect_reset(setup)


def expect_ready(setup, address):
    for name, field in (("eec", bits.Eec.AUTO_RD), ("rdrxctl", bits.Rdrxctl.DMAIDONE)):
        because = "the card is still initialising itself after RST has cleared"
        setup.expect_order(
            "Reset", because, (f"a read of {name.upper()} with {field.name}", "read", name, field)
        )
    because = "RAL and RAH are loaded from the EEPROM. The address's first byte is RAL's lowest"
    saw = address.hex(":") if address else repr(address)
    setup.case.expect(address == setup.mac, setup.mac.hex(":"), saw, because, see("Addresses"))
    setup.expect_fields("ctrl_ext", "the card's DMA must not bypass the CPU's caches", "Reset", NS_DIS=1)


@step(2, "wait for the card, and read its address and link", points=2)
def test_ready(case):
    setup = Setup(case)
    card = setup.card
    card.poke("ctrl", bits.Ctrl.RST)
    while setup.device.regs.ctrl.RST:
        pass
    setup.load_settings()
    case.note("the card has just come out of its reset")
    expect_ready(setup, setup.driver.wait_until_ready())
    card.run()
    for speed in case.random.sample([0, 100, 1000, 10_000], 4):
        card.model.speed = speed or 10_000
        (card.model.replug if speed else card.model.unplug)(card.port)
        case.note(f"the link runs at {speed} Mbit/s" if speed else "the cable is pulled")
        setup.log.clear()
        answer = setup.driver.link_speed()
        because = "SPEED is a code, and means nothing unless UP is set"
        case.expect(answer == speed, str(speed), str(answer), because, see("The link"))
        because = "a link may never come up, so report its state and do not wait for it"
        case.expect(len(setup.log) <= 3, "a look at LINKS", f"{len(setup.log)} accesses", because)


def expect_receiving(setup, rings):
    case, section = setup.case, "Receive"
    for index in setup.stale_groups:
        setup.expect_register(f"mta[{index}]", 0, "a reset does not clear the multicast table", section)
    because = "the datasheet demands these values, which a reset does not give"
    setup.expect_fields("rdrxctl", because, section, CRCSTRIP=1, RSCFRSTSIZE=0, RSCACKC=1, FCOE_WRFIX=1)
    setup.expect_register("fctrl", bits.Fctrl.BAM, "the task says which frames to take", section)
    for n, ring in enumerate(rings):
        because = "advanced descriptors, buffers of 2 KiB, and a full ring must not hold up the other queues"
        setup.expect_fields(f"srrctl[{n}]", because, section, BSIZEPACKET=2, DESCTYPE=1, DROP_EN=1)
        setup.expect_fields(f"dca_rxctrl[{n}]", "a reset sets this bit in every queue", section, MUST_CLEAR=0)
        setup.expect_rx_ring(n, ring)
    halt, on = bits.Secrxctrl.RX_DIS, ("a write of RXCTRL.RXEN", "write", "rxctrl", bits.Rxctrl.RXEN)
    setup.expect_order(
        section,
        "a receiver that is switched on while a frame is coming in can hang",
        ("a write of SECRXCTRL.RX_DIS", "write", "secrxctrl", halt),
        ("a read that finds SECRXSTAT.SECRX_RDY set", "read", "secrxstat", bits.Secrxstat.SECRX_RDY),
        on,
        ("a write that clears RX_DIS", "write", "secrxctrl", halt, 0),
    )
    for n in range(len(rings)):
        because = "a frame that arrives before its queue has buffers is lost"
        filled = f"a write of RDT[{n}]", "write", f"rdt[{n}]", rings[n].size - 1
        setup.expect_order(section, because, filled, on)
    setup.card.run()  # the link comes up
    for n, ring in enumerate(rings):
        case.note(f"frames for queue {n} arrive: a broadcast, one for another card, and one for this")
        frames = setup.frames_for([b"\xff" * 6, setup.mac[:5] + bytes([setup.mac[5] ^ 1]), setup.mac])
        setup.send_to_queue(n, frames)
        case.expect_frames(ring.frames(), frames[::2], f"in ring {n}", look_at=see(section))


@step(3, "start the receiver", points=4)
def test_receiver(case):
    setup = Setup(case)
    setup.ready()
    rings = setup.rings(PracticeRx, case.random.randint(2, 4))
    setup.driver.start_receiver(memory_of(rings))
    expect_receiving(setup, rings)


def expect_transmitting(setup, rings):
    case, section, stop = setup.case, "Transmit", bits.Rttdcs.ARBDIS
    for name, value in (("dtxmxszrq", 0xFFF), ("txpbsize[0]", 160 << 10), ("txpbthresh[0]", 150)):
        setup.expect_register(name, value, "registers.md gives the value and its unit", section)
        setup.expect_order(
            section,
            "the arbiter's limits must not change while it runs",
            ("a write of RTTDCS.ARBDIS", "write", "rttdcs", stop),
            (f"a write of {name.upper()}", "write", name),
            ("a write that clears ARBDIS", "write", "rttdcs", stop, 0),
        )
    setup.expect_fields("rttdcs", "with its arbiter stopped, a real card sends nothing", section, ARBDIS=0)
    for n, ring in enumerate(rings):
        setup.expect_ring("t", n, ring)
        because = (
            "set the thresholds so that the card fetches descriptors early, "
            "and writes back only those with RS"
        )
        setup.expect_fields(f"txdctl[{n}]", because, section, PTHRESH=32, HTHRESH=1, WTHRESH=0, ENABLE=1)
        case.note(f"the kit puts 2 frames into transmit ring {n}")
        setup.card.poke(f"tdt[{n}]", ring.put(frames := case.frames(2)))
        case.expect_frames(setup.card.frames(), frames, look_at=see(section))


@step(4, "start the transmitter", points=3)
def test_transmitter(case):
    setup = Setup(case)
    setup.ready()
    rings = setup.rings(PracticeTx, case.random.randint(2, 4))
    setup.driver.start_transmitter(memory_of(rings))
    expect_transmitting(setup, rings)


@step(5, "filter by address", points=3, beyond=True)
def test_filter(case):
    setup, random = Setup(case), case.random
    setup.running([ring := PracticeRx(case.alloc_dma, 128)], [])

    def station():
        return bytes([random.randrange(0, 256, 2)]) + random.randbytes(5)

    def group(bit):
        first = bytes([random.randrange(1, 256, 2)]) + random.randbytes(3)
        return first + (bit << 4 | random.randrange(16)).to_bytes(2, "little")

    def half_written(access):
        offset = int(access.name, 16) if access.name.startswith("0x") else 0
        if access.kind == "write" and offset in range(0xA208, 0xA280, 8):
            case.expect(
                not setup.bar.peek(offset + 4, 4) & bits.Rah.AV or setup.bar.peek(offset, 4) == access.value,
                "RAL changes only while its entry is not valid",
                f"AV is set in entry {(offset - 0xA200) // 8}",
                "until you also write RAH, the entry holds half of the old address and half of the new one",
                see("Addresses"),
            )

    def try_out(addresses, wanted, because):
        setup.card.send(frames := setup.frames_for(addresses))
        arrived = ring.frames()
        for frame in frames:
            expected = f"a frame for {frame[:6].hex(':')} is {'received' if wanted else 'left out'}"
            saw = "it was left out" if wanted else "it was received"
            case.expect((frame in arrived) == wanted, expected, saw, because, see("Addresses"))

    setup.before_access = half_written
    # Each hash is even, so that the one after it belongs to no group.
    shared, *others = (32 * word + random.randrange(0, 28, 2) for word in random.sample(range(2, 127), 4))
    earlier = []
    for count, hashes in ((15, [0, 4094, shared, shared + 2, others[0]]), (2, others[1:])):
        stations, groups = [station() for _ in range(count)], list(map(group, hashes))
        addresses = random.sample(stations + groups, count + len(groups))
        setup.driver.accept(addresses)
        try_out([setup.mac, b"\xff" * 6], True, "entry 0 and FCTRL stay as they are")
        try_out(stations, True, "each unicast address takes an entry of its own, low byte first, with AV")
        try_out(groups, True, "each group sets one bit of the MTA, two may share a word, and MFE must be on")
        strangers = [station(), bytes(6), *(group(bit + 1) for bit in hashes[:3]), group(32)]
        try_out(strangers, False, "it is in no list that was given")
        try_out(earlier, False, "it was in the last list, and is not in this one")
        earlier = addresses


@step(6, "replace a ring while the port runs", points=3, beyond=True)
def test_replace(case):
    setup = Setup(case)
    rings = [PracticeRx(case.alloc_dma, 64) for _ in range(3)]
    setup.running(rings, [])
    n, other = case.random.sample(range(3), 2)
    control, meanwhile = f"rxdctl[{n}]", []

    def traffic(access):
        if access.kind != "write":
            return
        if len(meanwhile) < 24:
            setup.send_to_queue(other, frames := case.frames(1))
            meanwhile.extend(frames)
        if control in setup.delays and access.name.endswith(f"[{n}]"):
            case.expect(
                setup.first("read", control, bits.Rxdctl.ENABLE, 0) < NEVER,
                f"{control.upper()} is read until ENABLE is clear, before the queue is changed",
                f"a write of {access.name.upper()} while the queue was still stopping",
                "a queue takes a while to stop, and uses its old ring until then",
                see("Queues"),
            )

    for size in (case.random.choice([8, 24]), 40):
        case.note(f"ring {n} has {rings[n].size} descriptors and the new one {size}; queue {other} is busy")
        setup.log.clear()
        setup.delays.clear()
        meanwhile.clear()
        setup.before_access, rings[n] = traffic, PracticeRx(case.alloc_dma, size)
        setup.driver.replace_rx_ring(n, rings[n].memory)
        setup.expect_rx_ring(n, rings[n])
        setup.send_to_queue(other, frames := case.frames(1))
        because = "RXEN and RX_DIS affect all queues. Use the ENABLE bit of this one queue"
        case.expect_frames(rings[other].frames(), meanwhile + frames, f"in ring {other}", because)
        setup.send_to_queue(n, frames := case.frames(size - 1))
        case.expect_frames(rings[n].frames(), frames, "in the new ring", look_at=see("Queues"))


@step(7, "drain a transmit queue and stop it", points=2, beyond=True)
def test_drain(case):
    setup = Setup(case)
    card, rings, left = setup.card, setup.rings(PracticeTx, 3), []
    setup.running([], rings)
    draining, blocked, other = case.random.sample(range(3), 3)

    def send_one(access):
        if access.kind == "read":
            left.extend(card.frames(1))

    def stop(n, frames, unsent, because):
        card.poke(f"tdt[{n}]", rings[n].put(frames))
        head, tail = card.peek(f"tdh[{n}]"), card.peek(f"tdt[{n}]")
        case.note(f"queue {n} has {rings[n].size} descriptors, its head is {head:d} and its tail {tail:d}")
        left.clear()
        answer, control = setup.driver.stop_tx_queue(n), f"txdctl[{n}]"
        case.expect_frames(left, frames[unsent:], because="what is in the ring when the queue stops is lost")
        setup.expect_order(
            "Queues",
            "a queue takes a while to stop, and until then its buffers are not free",
            (f"a write that clears {control.upper()}.ENABLE", "write", control, bits.Txdctl.ENABLE, 0),
            ("a read that finds it clear", "read", control, bits.Txdctl.ENABLE, 0),
        )
        case.expect(answer == unsent, str(unsent), str(answer), because, see("Queues"))

    for n in (draining, blocked):  # so that the next frames lie across the ring's end
        card.poke(f"tdt[{n}]", rings[n].put(case.frames(rings[n].size - 2)))
        card.frames()
    setup.before_access = send_one
    case.note("the card sends one frame for each register that is read")
    stop(draining, case.frames(case.random.randint(9, 14)), 0, "every frame has left")
    case.note(f"the kit puts a frame into transmit ring {other}")
    card.poke(f"tdt[{other}]", rings[other].put(frames := case.frames(1)))
    case.expect_frames(
        card.frames(), frames, because="TE affects all queues. Use the ENABLE bit of this one queue"
    )
    setup.before_access = lambda access: None
    card.model.unplug(card.port)
    case.note("the cable is pulled")
    count = case.random.randint(8, 15)
    stop(
        blocked,
        case.frames(count),
        count,
        "the unsent descriptors are those from the head up to the tail. "
        "They may wrap around the end of the ring",
    )


@step(8, "the whole sequence, and giving up cleanly", points=3, beyond=True)
def test_whole(case):
    setup = Setup(case)
    setup.abandoned()

    def initialise(queues, stuck=None):
        setup.log.clear()
        setup.delays, setup.resetting = {stuck: Delay(*WAITS[stuck], NEVER)} if stuck else {}, False
        rx, tx = setup.rings(PracticeRx, queues), setup.rings(PracticeTx, queues)
        return setup.driver.initialise(memory_of(rx), memory_of(tx)), rx, tx

    address, rx, tx = initialise(2)
    expect_reset(setup)
    expect_ready(setup, address)
    for name in COUNTERS:
        setup.expect_order(
            "The order",
            "the counters start from zero once the card is ready, and before the first frame",
            ("a read of RDRXCTL with DMAIDONE", "read", "rdrxctl", bits.Rdrxctl.DMAIDONE),
            (f"a read of {name.upper()}", "read", name),
            ("a write of RXCTRL.RXEN", "write", "rxctrl", bits.Rxctrl.RXEN),
        )
    expect_receiving(setup, rx)
    expect_transmitting(setup, tx)

    case.note("now STATUS.MASTER_ENABLED never clears")
    address, *_ = initialise(1, "status")
    because = "if the card's DMA does not stop, reset the card anyway. Do not give up"
    case.expect(address == setup.mac, "the card's address", repr(address), because, see("Reset"))
    for stuck in [*list(WAITS)[2:], "ctrl"]:
        field, value = WAITS[stuck]
        case.note(f"now {stuck.upper()}.{field.name} stays {value}")
        address, *_ = initialise(1, stuck)
        case.expect(address is None, "None", "an address", "this card is stuck, and cannot be used")
        setup.expect_bus_master(
            False,
            "turn bus mastering off when you give up. "
            "The card may still have the addresses of rings that will be freed",
        )
