"""The steps of lab 2. Each judges the accesses that a device saw, and the state that it was left in."""

from itertools import combinations

from niclab.grading.author import step
from niclab.labkit import Hardware, Region
from niclab.scripted import ConfigSpace
from pydriver import pci
from pydriver.virtio.transport import find_structures

SIZING = "PCI 3.0, 6.2.5.1"
WIDTHS = "VirtIO 1.2, 4.1.3.1"
GENERATION = "VirtIO 1.2, 2.5.1"
ERRORS = 0x3000  # bits of the status register that a write of 1 clears
OTHER_COMMANDS = 0x0544
MAX_ACCESSES = 1000


def describe(case, bar):
    kind = "io" if bar.is_io else "mem64" if bar.is_64_bit else "mem32"
    return case.starter.Bar(bar.index, bar.address, bar.size, kind, bar.prefetchable)


def show(bar):
    kind = f"{bar.kind}{', prefetchable,' * bar.prefetchable}"
    return f"BAR{bar.number}: {bar.size:#x} bytes of {kind} at {bar.address:#x}"


def draw_bar(case, number, kind, bits, prefetchable=False):
    """A BAR of 2**bits bytes, at an address that has its lowest and its highest bit set."""
    top = {"io": 16, "mem32": 32, "mem64": 48}[kind]
    address = (case.random.getrandbits(top) | 1 << top - 1 | 1 << bits) >> bits << bits
    return pci.Bar(number, address, 1 << bits, kind == "io", kind == "mem64", prefetchable)


class Config(ConfigSpace):
    """It objects to each write that would do harm on a real bus."""

    def __init__(self, case, bars=(), decoding=3):
        super().__init__((0x1AF4, 0x1041), bars)
        self.case, self.bars = case, bars
        self.content[0x04:0x08] = (ERRORS << 16 | OTHER_COMMANDS | decoding).to_bytes(4, "little")

    def _store(self, offset, width, value):
        saw, expect = f"a {width}-byte write of {value:#x} at offset {offset:#x}", self.case.expect
        if 0x04 <= offset < 0x08:
            because = "this write also reaches the status register. Writing a 1 there clears an error bit"
            cleared = value << 8 * (offset - 4) & ERRORS << 16
            expect(not cleared, "a write to the command register alone", saw, because, "PCI 3.0, 6.2.3")
        else:
            expected = "writes to the command register and the six BARs"
            expect(0x10 <= offset < 0x28, expected, saw, "the BARs lie from 0x10 to 0x27", SIZING)
            kinds = sum({1 if bar.is_io else 2 for bar in self.bars})
            because = (
                "while a BAR changes, the device answers at a wrong address. "
                "That address may belong to another device"
            )
            saw += f", with the command register at {self.command:#06x}"
            expect(not self.command & kinds, "decoding is off while a BAR changes", saw, because, SIZING)
        super()._store(offset, width, value)


def expect_command(case, config, wanted, because):
    command = config.peek(4, 2)
    case.expect(command == wanted, f"the command register is {wanted:#06x}", f"{command:#06x}", because)


def expect_sized(case, config, bars, because):
    command, before = config.peek(4, 2), [config.peek(offset, 4) for offset in range(0x10, 0x28, 4)]
    got, wanted = case.student.size_bars(config), [describe(case, bar) for bar in bars]
    for found, right in zip(got, wanted, strict=False):
        case.expect(found == right, show(right), show(found), because, SIZING)
    saw = "\n".join(map(show, got)) or "none"
    case.expect(len(got) == len(wanted), f"{len(wanted)} BARs", saw, because, SIZING)
    for number, value in enumerate(before):
        now, because = (
            config.peek(0x10 + 4 * number, 4),
            "sizing overwrites the BAR's address, so write the address back afterwards",
        )
        case.expect(now == value, f"BAR{number} holds {value:#x} again", f"{now:#x}", because, SIZING)
    expect_command(case, config, command, "restore the value that it had before")


@step(1, "size a BAR", points=2)
def test_sizing(case):
    for decoding in (2, 0):
        sizes = case.random.sample([4, 31, *case.random.sample(range(5, 31), 4)], 6)
        bars = [draw_bar(case, n, "mem32", bits, bool(n % 2)) for n, bits in enumerate(sizes)]
        case.note(f"the device has six 32-bit memory BARs, and memory decoding {'on' if decoding else 'off'}")
        because = "the low four bits are flags, and belong to neither the address nor the size"
        expect_sized(case, Config(case, bars, decoding), bars, because)


@step(2, "size every kind of BAR", points=3)
def test_odd_layouts(case):
    pick = case.random.randint
    bars = [draw_bar(case, number, "mem32", pick(12, 20)) for number in (pick(1, 3), 5)]
    case.note("most of the device's BARs are missing")
    expect_sized(
        case,
        Config(case, bars),
        bars,
        "a BAR that reads back as 0 is not implemented. The BARs after it may still exist",
    )

    bars = [draw_bar(case, number, "io", bits) for number, bits in enumerate((2, 3, pick(4, 8)))]
    config = Config(case, bars)
    case.note("the device has three I/O BARs")
    expect_sized(case, config, bars, "an I/O BAR has two bits of flags, and bits 2 and 3 are address")
    config.writable[0x1A:0x1C] = bytes(2)
    case.note("the upper 16 bits of BAR2 are now wired to zero")
    expect_sized(
        case,
        config,
        bars,
        "the size is the lowest address bit that reads back as 1. The highest bits may read back as 0",
    )

    bars = [draw_bar(case, 1, "mem64", pick(14, 24)), draw_bar(case, 4, "mem64", pick(33, 38), True)]
    case.note("the device has two 64-bit BARs, one of them larger than 4 GiB")
    because = "a 64-bit BAR takes two registers: size them as one number, and do not list the second"
    expect_sized(case, Config(case, bars), bars, because)


class Card:
    """What `Hardware` needs of a device. `answer(bar, offset, width)` gives the value of each read."""

    def __init__(self, case, answer, decoding=2):
        self.case, self.answer = case, answer
        self.config = Config(case, decoding=decoding)
        self.seen = []

    def bar(self, number):
        return BarSpace(self, number)

    def access(self, *access):
        because = "a device answers in its memory BARs only while MEMORY_SPACE is set"
        self.case.expect(self.config.command & 2, "memory decoding is on", "it is off", because)
        self.seen.append(access)
        if len(self.seen) > MAX_ACCESSES:
            because = "your loop ends only if the device behaves. Give up after a fixed number of tries"
            self.case.fail("the call returns", f"{MAX_ACCESSES} accesses", because)


class BarSpace(Region):
    def __init__(self, card, number):
        super().__init__(f"bar{number}", 0x10000, max_width=8)
        self.card, self.number = card, number

    def _load(self, offset, width):
        self.card.access("read", self.number, offset, width)
        return self.card.answer(self.number, offset, width)

    def _store(self, offset, width, value):
        self.card.access("write", self.number, offset, width, value)


def tell(accesses):
    lines = [
        f"a {width}-byte {kind}{''.join(f' of {each:#x}' for each in value)} at {offset:#x} in BAR{bar}"
        for kind, bar, offset, width, *value in accesses
    ]
    return ", then\n".join(lines[:4]) or "no access"


def draw_place(case):
    return case.random.randint(0, 5), case.random.randrange(0x1000, 0xF000, 0x100)


@step(3, "access registers at their width", points=2)
def test_widths(case):
    (bar, start), content = draw_place(case), bytes(case.random.choices(range(129, 256, 2), k=0x100))

    def answer(_, offset, width):
        return int.from_bytes(content[offset % 0x100 :][:width], "little")

    for decoding in (1, 2):
        card = Card(case, answer, decoding)
        window = case.student.Window(Hardware(card), bar, start)
        because = "MEMORY_SPACE is set, and the other bits stay"
        expect_command(case, card.config, OTHER_COMMANDS | decoding | 2, because)
        for width in (1, 2, 4, 8):
            offset, part = case.random.randrange(width, 0x80, 2 * width), min(width, 4)
            value, places = answer(bar, offset, width), range(start + offset, start + offset + width, 4)
            reads = [("read", bar, at, part) for at in places]
            writes = [("write", bar, at, part, answer(bar, at, part)) for at in places]
            because = "a register takes one access of its own width; one of 8 bytes takes two, low half first"
            card.seen.clear()
            got = window.read(offset, width)
            case.expect(card.seen == reads, tell(reads), tell(card.seen), because, WIDTHS)
            case.expect(got == value, hex(value), hex(got), "registers are little-endian", WIDTHS)
            card.seen.clear()
            window.write(offset, width, value)
            case.expect(card.seen == writes, tell(writes), tell(card.seen), because, WIDTHS)


@step(4, "read a counter that is counting", points=3, beyond=True)
def test_counter(case):
    (bar, start), offset, values = draw_place(case), case.random.randrange(8, 0x80, 8), []

    def answer(number, at, width):
        expected, saw = "4-byte reads of the counter's halves", tell(card.seen[-1:])
        right = (number, width) == (bar, 4) and at - start - offset in (0, 4)
        case.expect(right, expected, saw, "some buses cannot read 8 bytes in one access", WIDTHS)
        values.append(values[-1] + 1000)
        return values[-2] >> 8 * (at - start - offset) & 0xFFFF_FFFF

    card = Card(case, answer)
    window = case.student.Window(Hardware(card), bar, start)
    for reads in (99, 1, 2, 3, 4):  # the carry comes after this many
        values[:] = [(case.random.randrange(1, 1 << 30) << 32) - 1000 * reads + case.random.randint(1, 999)]
        case.note(f"the counter is at {values[0]:#x}, and goes up by 1000 with each read")
        got = window.read_counter(offset)
        because = "a torn read: one half is from before a carry, and the other from after it"
        expected = f"a value from {values[0]:#x} to {values[-1]:#x}"
        case.expect(values[0] <= got <= values[-1], expected, hex(got), because)


@step(5, "read an address that is changing", points=3, beyond=True)
def test_generation(case):
    first, second = case.random.sample(range(6), 2)
    common, device = (first, draw_place(case)[1]), (second, draw_place(case)[1])

    def read_while_changing(changes, situation):
        """The address changes after each of these counts of reads of its bytes. Returns all that it was."""
        macs, reads = [case.random.randbytes(6)], []

        def answer(bar, offset, width):
            if (bar, offset, width) == (first, common[1] + 0x15, 1):
                return (254 + len(macs)) % 256  # the first change makes it wrap
            right = (bar, width) == (second, 1) and 0 <= offset - device[1] < 6
            expected = "1-byte reads of config_generation and of the address"
            because = "the address is six registers of one byte each"
            case.expect(right, expected, tell(card.seen[-1:]), because, WIDTHS)
            reads.append(macs[-1][offset - device[1]])
            if len(reads) in changes:
                macs.append(bytes((byte + case.random.randint(1, 9)) % 256 for byte in macs[-1]))
            return reads[-1]

        card = Card(case, answer)
        case.note(situation)
        return case.student.read_mac(Hardware(card), common, device), macs

    for changes, situation in (
        ([], "the address does not change"),
        ([case.random.randint(1, 5)], "the address changes while it is being read"),
        (range(3, 54, 6), "the address changes during each of the first nine attempts"),
    ):
        got, macs = read_while_changing(changes, situation)
        because = "the bytes belong together only if the generation is the same before and after them"
        if got is None:
            because = "it gave up too early: the task allows that after 10 attempts"
        saw = "None" if got is None else got.hex(":")
        case.expect(got == macs[-1], macs[-1].hex(":"), saw, because, GENERATION)
    got, _ = read_while_changing(range(3, MAX_ACCESSES, 6), "the address never stops changing")
    case.expect(
        got is None, "None", "an address", "config_generation changed during every attempt", GENERATION
    )


def range_of(bar):
    return "io" if bar.is_io else "high" if bar.is_64_bit and bar.prefetchable else "low"


def tight_ranges(case, bars):
    """Ranges with not a byte to spare."""
    ranges = {}
    for name, unit, first in (("io", 0x1000, 1), ("low", 1 << 26, 48), ("high", 1 << 40, 1)):
        start = unit * case.random.randint(first, first + 13)
        ranges[name] = start, start + sum(bar.size for bar in bars if range_of(bar) == name)
    return ranges


def expect_assigned(case, config, bars, ranges):
    others = config.peek(4, 2) & ~3
    case.note(", ".join(f"{name} is {start:#x} to {end:#x}" for name, (start, end) in ranges.items()))
    done = case.student.assign_bars(config, [describe(case, bar) for bar in bars], ranges)
    because = (
        "the BARs fit, but only in an order that leaves no gaps. "
        "A BAR may end exactly at the end of the range"
    )
    case.expect(done, "True", "False", because)
    placed = [pci.read_bar(config, bar.index, bar.size) for bar in bars]
    for bar in placed:
        start, end = ranges[range_of(bar)]
        because = "is it the right range, are both halves written, and is the address a multiple of the size?"
        inside, saw = start <= bar.address <= end - bar.size, show(describe(case, bar))
        case.expect(inside, f"BAR{bar.index} lies in the range {range_of(bar)}", saw, because, SIZING)
    for one, other in combinations(placed, 2):
        apart = one.address + one.size <= other.address or other.address + other.size <= one.address
        because = "a BAR drops the address bits below its size, so the address must be a multiple of that"
        saw = "\n".join(show(describe(case, bar)) for bar in (one, other))
        case.expect(apart, "BARs that do not overlap", saw, because, SIZING)
    because = "decoding is on for the kinds of BAR that the device has, and the other bits stay"
    expect_command(case, config, others | sum({1 if bar.is_io else 2 for bar in bars}), because)


@step(6, "assign addresses", points=4, beyond=True)
def test_assignment(case):
    bits = case.random.randint(12, 20)
    small, middle = draw_bar(case, 0, "mem32", bits), draw_bar(case, 3, "mem32", bits + 1, True)
    narrow = [small, draw_bar(case, 1, "mem64", bits + 3), middle, draw_bar(case, 5, "mem32", bits + 2)]
    wide = [draw_bar(case, 0, "io", 5), draw_bar(case, 1, "mem64", bits, True)]
    wide += [draw_bar(case, 3, "mem64", case.random.randint(32, 36), True), draw_bar(case, 5, "io", 7)]
    for bars in (narrow, wide):
        expect_assigned(case, Config(case, bars), bars, tight_ranges(case, bars))
    bars = [*narrow, draw_bar(case, 4, "io", 6)]
    ranges = {
        name: (start + 16, 2 * end - start + 64) for name, (start, end) in tight_ranges(case, bars).items()
    }
    expect_assigned(case, Config(case, bars, decoding=0), bars, ranges)

    config, ranges = Config(case, wide), tight_ranges(case, wide)
    before, ranges["io"] = bytes(config.content), (ranges["io"][0], ranges["io"][1] - 1)
    case.note("the range io is one byte too small")
    done = case.student.assign_bars(config, [describe(case, bar) for bar in wide], ranges)
    case.expect(not done, "False", "True", "a range's end is the first address that is not in it")
    because = "you wrote a BAR before you knew that all of them fit"
    case.expect(config.content == before, "the device is as it was", "it has changed", because)


@step(7, "all of it on QEMU's card", points=2, beyond=True)
def test_on_qemu(case):
    [cable] = case.qemu(options="modern-pio-notify=on")  # that adds an I/O BAR
    device, because = cable.device, "compare with the widgets in workbench.ipynb"
    bars = list(device.bars.values())
    expect_sized(case, device.config, bars, because)
    device.header.command = 0
    common, net = (
        (find_structures(device)[n].bar, find_structures(device)[n].offset) for n in ("common", "device")
    )
    window = case.student.Window(Hardware(device), *common)
    address = case.random.getrandbits(44) << 4 | 1 << 48
    window.write(0x20, 8, address)
    for got in (device.regs["queue_desc"].peek(0), window.read(0x20, 8)):
        case.expect(got == address, f"queue_desc holds {address:#x}", hex(got), because, WIDTHS)
    mac = int(device.regs.mac).to_bytes(6, "little")
    got = case.student.read_mac(Hardware(device), common, net)
    case.expect(got == mac, mac.hex(":"), got.hex(":") if got else "none", because, GENERATION)
    try:
        expect_assigned(case, device.config, bars, tight_ranges(case, bars))
    finally:
        for bar in bars:  # where the lab process expects them
            pci.assign_bar(device.config, bar)
