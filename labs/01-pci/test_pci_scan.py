"""The steps of lab 1. Each builds configuration spaces from the seed, so it knows what is in them."""

import struct

from niclab.grading.author import step
from niclab.labkit import Region
from niclab.scripted import ConfigSpace
from pydriver.virtio.transport import find_structures

HEADER = "PCI 3.0, 6.1 and 6.2.1"
LIST = "PCI 3.0, 6.7"
VIRTIO = "VirtIO 1.2, 4.1.4"
BRIDGES = "the bridge's bus numbers, in README.md"
TYPES = {"common": 1, "notify": 2, "isr": 3, "device": 4}
MAX_READS = 1500
LATENCY = 0x40  # in the byte after a bridge's bus numbers


def show(value):
    if isinstance(value, dict):
        return ", ".join(f"{name} {show(each)}" for name, each in value.items()) or "nothing"
    if isinstance(value, list):
        return ", ".join(map(show, value)) or "an empty list"
    if isinstance(value, tuple):
        return f"({', '.join(f'{name}={show(each)}' for name, each in value._asdict().items())})"
    return hex(value) if type(value) is int else str(value)


class Function(ConfigSpace):
    """A function that is only to be read. What the lab does not decode is rubbish, and never zero."""

    def __init__(self, case, multi_function=False, bridge=False):
        super().__init__((0, 0))
        self.case, self.reads = case, 0
        self.behind = {} if bridge else None  # the secondary bus: functions by (device, function)
        self.content[:] = bytes(case.random.choices(range(1, 255), k=256))
        self.content[0x06] &= ~0x10
        self.content[0x0E] = multi_function << 7 | bridge
        if bridge:
            self.define(0x0A, 2, 0x0604)
            self.define(0x18, 4, LATENCY << 24, writable=0xFFFF_FFFF)
        vendor, device, subclass, class_code = struct.unpack_from("<HH6xBB", self.content)
        self.identity = case.starter.Identity(
            vendor, device, class_code, subclass, int(bridge), multi_function
        )

    def link(self, entries, end=0, low_bits=False):
        """Chain these entries, which are given by offset. `end` is the last pointer."""
        self.content[0x06] |= 0x10
        pointer = 0x34
        for offset, entry in entries.items():
            self.content[offset : offset + len(entry)] = entry[: 256 - offset]
            self.content[pointer], pointer = offset | low_bits * self.case.random.randint(1, 3), offset + 1
        self.content[pointer] = end
        return [self.case.starter.Capability(offset, entry[0]) for offset, entry in entries.items()]

    def _load(self, offset, width):
        self.reads += 1
        if self.reads > MAX_READS:
            because = (
                "your loop does not end. "
                "A device's pointers can form a cycle, so remember which offsets you have visited"
            )
            self.case.fail("a walk that ends", f"{MAX_READS} reads of one function", because, LIST)
        return super()._load(offset, width)

    def _store(self, offset, width, value):
        if self.behind is None or not 0x18 <= offset < 0x1C:
            saw = f"a write of {value:#x} at offset {offset:#x} of a function"
            self.case.fail("no writes, except to a bridge's bus numbers", saw, "looking must change nothing")
        super()._store(offset, width, value)


class Ecam(Region):
    """All of a machine's configuration spaces. An access finds its way down as the bridges are set."""

    def __init__(self, case, root, root_number=0):
        super().__init__("ecam", 1 << 28)
        self.case, self.root, self.root_number = case, root, root_number

    def _find(self, offset):
        wanted, device, function = offset >> 20, offset >> 15 & 31, offset >> 12 & 7
        bus, number = self.root, self.root_number
        while number != wanted:
            bridges = [each for each in bus.values() if getattr(each, "behind", None) is not None]
            claiming = [each for each in bridges if 0 < each.content[0x19] <= wanted <= each.content[0x1A]]
            if not claiming:
                return None
            if len(claiming) > 1:
                because = "their ranges, from secondary to subordinate, overlap"
                self.case.fail(
                    f"exactly one bridge that leads to bus {wanted}", "two bridges claim it", because, BRIDGES
                )
            bus, number = claiming[0].behind, claiming[0].content[0x19]
        return bus.get((device, function)) if offset & 0xFFF < 256 else None

    def _load(self, offset, width):
        found = self._find(offset)
        return found.read(offset & 0xFF, width) if found else (1 << 8 * width) - 1

    def _store(self, offset, width, value):
        if found := self._find(offset):
            found.write(offset & 0xFF, width, value)


def expect_same(case, got, wanted, because, look_at):
    case.expect(got == wanted, show(wanted), show(got), because, look_at)


@step(1, "decode a header", points=2)
def test_header(case):
    for multi_function, bridge in ((False, False), (True, False), (False, True), (True, True)):
        function = Function(case, multi_function, bridge)
        case.note(f"the header starts {function.content[:16].hex(' ')}")
        because = "check each field's offset and width; bit 7 of header_type is a field of its own"
        expect_same(case, case.student.identify(function, 0), function.identity, because, HEADER)
    device = case.random.randint(1, 30)
    ecam = Ecam(case, {(device, 0): function})
    case.note(f"the same header now lies at {device << 15:#x} in a larger space, with nothing after it")
    because = "every offset counts from `base`"
    expect_same(case, case.student.identify(ecam, device << 15), function.identity, because, HEADER)
    because = "if no device answers, a read returns all ones. No vendor has the id 0xffff"
    expect_same(case, case.student.identify(ecam, device + 1 << 15), None, because, HEADER)


def plain_entries(case):
    """Five capabilities in no order of offset. They include the lowest and the highest place."""
    offsets = [0xFC, 0x40, *case.random.sample(range(0x44, 0xFC, 4), 3)]
    return {at: bytes([case.random.choice([0x01, 0x05, 0x09, 0x10, 0x11]), 0]) for at in offsets}


def expect_list(case, function, wanted, situation, because):
    case.note(situation)
    expect_same(case, case.student.capabilities(function), wanted, because, LIST)


@step(2, "walk the capability list", points=2)
def test_capabilities(case):
    function = Function(case)
    function.content[0x06:0x08] = bytes(2)
    wanted = function.link(plain_entries(case))
    because = (
        "each entry has its id and then the offset of the next entry. "
        "That offset may be lower, and 0 ends the list"
    )
    expect_list(case, function, wanted, "the list has five entries", because)
    wanted = function.link(plain_entries(case), low_bits=True)
    because = "the low two bits of every pointer are reserved, so mask them off"
    expect_list(case, function, wanted, "the pointers now have their low bits set", because)
    function.content[0x06:0x08] = b"\xef\xff"
    because = "the pointer is valid only if the status register says so"
    expect_list(case, function, [], "the status register now says that there is no list", because)


def virtio_entry(case, name, *, bar=None, length=None, capability_id=0x09, cfg_type=None):
    """A VirtIO capability, and the structure that it describes."""
    random = case.random
    offset, size, multiplier = (random.randrange(1 << 16, 1 << 31, 4) for _ in range(3))
    bar = random.randint(0, 5) if bar is None else bar
    length = length or (20 if name == "notify" else 16)
    head = bytes([capability_id, 0, length, TYPES[name] if cfg_type is None else cfg_type, bar])
    entry = head + b"\x01\xaa\xaa" + struct.pack("<III", offset, size, multiplier)
    return entry[:length], case.starter.Structure(bar, offset, size, multiplier * (name == "notify"))


def expect_structures(case, entries, wanted, situation, because, first=None):
    """The entries are linked in the order given. `first` fixes the place of the first."""
    function, offsets = Function(case), case.random.sample(range(0x40, 0xD8, 0x18), len(entries))
    function.link(dict(zip([first or offsets[0], *offsets[1:]], entries, strict=True)))
    case.note(situation)
    got = case.student.find_structures(function)
    for name in sorted({*got, *wanted}):
        found, right = (f"{name}: {show(each.get(name))}" for each in (got, wanted))
        case.expect(found == right, right, found, because, VIRTIO)


def four_structures(case):
    names, bars = case.random.sample(sorted(TYPES), 4), [0, 5, None, None]
    drawn = {name: virtio_entry(case, name, bar=bar) for name, bar in zip(names, bars, strict=True)}
    return [entry for entry, _ in drawn.values()], {name: each for name, (_, each) in drawn.items()}


@step(3, "find VirtIO's structures", points=3)
def test_structures(case):
    entries, wanted = four_structures(case)
    because = "check each field's offset and width; only notify has a multiplier"
    expect_structures(case, entries, wanted, "there is one capability of each type", because)
    for decoy, situation, because in (
        ({"capability_id": 0x11}, "is MSI-X", "only a vendor-specific capability has a cfg_type"),
        ({"cfg_type": case.random.randint(5, 99)}, "has an unknown type", "an unknown type is skipped"),
        ({"bar": 6}, "names BAR 6", "there are six BARs, and an entry that names another is skipped"),
    ):
        entry, _ = virtio_entry(case, case.random.choice(sorted(TYPES)), **decoy)
        expect_structures(case, [entry, *entries], wanted, f"a further, first entry {situation}", because)
    entry, _ = virtio_entry(case, case.random.choice(sorted(TYPES)))
    because = "use the first entry of each type. The device lists its preferred entry first"
    expect_structures(case, [*entries, entry], wanted, "one type occurs twice", because)


@step(4, "distrust the list", points=3, beyond=True)
def test_broken_lists(case):
    entries, wanted = four_structures(case)
    for name, needed in (("notify", 20), (case.random.choice(["common", "isr", "device"]), 16)):
        entry, _ = virtio_entry(case, name, length=needed - 1)
        because = "an entry whose cap_len does not cover its fields is skipped"
        expect_structures(case, [entry, *entries], wanted, f"the first {name} entry is too short", because)
        entry, structure = virtio_entry(case, name)
        situation = f"the first {name} entry runs past the end of configuration space"
        because = "an entry that does not lie within the 256 bytes is skipped"
        expect_structures(case, [entry, *entries], wanted, situation, because, first=260 - needed)
        situation = f"the first {name} entry ends with the last byte of configuration space"
        because, better = "that entry fits, and is the first of its type", wanted | {name: structure}
        expect_structures(case, [entry, *entries], better, situation, because, first=256 - needed)
        entry, structure = virtio_entry(case, name, length=24)
        situation = f"the first {name} entry has a cap_len of 24"
        because = "a later version may add fields, so a longer entry is usable"
        expect_structures(case, [entry, *entries], wanted | {name: structure}, situation, because)
    function, plain = Function(case), plain_entries(case)
    offsets = list(plain)
    for end in (offsets[case.random.randint(1, 3)], offsets[0], offsets[-1], 0x3C):
        wanted = function.link(plain, end)
        because = (
            "stop at an entry that you have already visited, and at a pointer that points into the header"
        )
        expect_list(case, function, wanted, f"the last entry points to {end:#x}", because)
    function.content[offsets[3] : offsets[3] + 2] = b"\xff\x40"
    because = "a device that was removed reads as all ones. No capability has the id 0xff, so stop there"
    expect_list(case, function, wanted[:3], "the fourth entry's id reads 0xff", because)


def expect_functions(case, got, wanted, missed):
    def address(each):
        return f"{each.bus:02x}:{each.device:02x}.{each.function}"

    places, right = sorted(map(address, got)), sorted(map(address, wanted))
    because = missed
    if set(right) < set(places):
        because = (
            "a device without the multi-function bit may answer for every function number. "
            "List only its function 0"
        )
    elif set(right) == set(places):
        because = "a function is listed twice"
    case.expect(places == right, " ".join(right), " ".join(places) or "none", because, "PCI 3.0, 3.2.2.3.4")
    for found, function in zip(sorted(got), sorted(wanted), strict=True):
        expect_same(case, found, function, "each function has a header of its own", HEADER)


@step(5, "scan a bus", points=3, beyond=True)
def test_scan(case):
    number, (haunted, several) = case.random.randint(1, 254), case.random.sample(range(2, 30), 2)
    bus = {(0, 0): Function(case), (31, 0): Function(case), (haunted, 0): Function(case)}
    for function in (0, case.random.randint(2, 6), 7):  # only function 0 need say that there are more
        bus[several, function] = Function(case, multi_function=function == 0)
    wanted = [case.starter.Function(number, *place, each.identity) for place, each in bus.items()]
    bus |= {(haunted, function): bus[haunted, 0] for function in range(8)}
    ecam = Ecam(case, bus, number)
    missed = "devices run from 0 to 31 and functions from 0 to 7, and either may have gaps"
    expect_functions(case, case.student.scan_bus(ecam, number), wanted, missed)
    expect_functions(case, case.student.scan_bus(ecam, number - 1), [], missed)


def tree(case, shape):
    """A bus with a card, and a bridge for each member of `shape`. The bridges are functions of one device."""
    card, bridges = case.random.sample(range(32), 2)
    bus = {(card, 0): Function(case)}
    for function, below in enumerate(shape):
        bus[bridges, function] = bridge = Function(case, len(shape) > 1, bridge=True)
        bridge.behind = tree(case, below)
    return bus


def survey(case, bus, number):
    """Every function from this bus down, at the address that the bridges now give it."""
    found = []
    for (device, function), each in bus.items():
        found.append(case.starter.Function(number, device, function, each.identity))
        if each.behind is not None:
            primary, secondary, subordinate = each.content[0x18:0x1B]
            saw = (
                f"the bridge at {number:02x}:{device:02x}.{function} has primary {primary}, "
                f"secondary {secondary} and subordinate {subordinate}"
            )
            because = (
                "you did not find this bridge, or did not see that it is one. "
                "You can reach it only if its bus is in the range of every bridge above it"
            )
            case.expect(secondary > number, f"a secondary bus above {number}", saw, because, BRIDGES)
            case.expect(
                primary == number,
                f"primary {number}",
                saw,
                "the primary bus is the bus that the bridge is on",
                BRIDGES,
            )
            because = "a write that was too wide reached the byte after the bus numbers"
            case.expect(each.content[0x1B] == LATENCY, "the byte at 0x1b stays", "it has changed", because)
            found += (below := survey(case, each.behind, secondary))
            highest, because = (
                max(one.bus for one in below),
                "the subordinate bus is the highest bus number behind the bridge",
            )
            case.expect(subordinate == highest, f"subordinate {highest}", saw, because, BRIDGES)
    return found


@step(6, "number the buses behind bridges", points=4, beyond=True)
def test_bridges(case):
    root = tree(case, case.random.choice([[[[[]]], [[]]], [[[[]], []], []], [[[], [[]]], []]]))
    case.note("bus 0 has two bridges, with more behind them; all of their bus numbers are 0")
    got, wanted = case.student.scan_all(Ecam(case, root)), survey(case, root, 0)
    numbers = sorted({each.bus for each in wanted})
    because = "each bus takes the next number that is free in the whole machine"
    case.expect(numbers == list(range(6)), "buses 0 to 5", f"buses {numbers}", because, BRIDGES)
    expect_functions(case, got, wanted, "the result has the functions of every bus, and the bridges")


@step(7, "find QEMU's cards", points=2, beyond=True)
def test_on_qemu(case):
    devices = {int(cable.device.address[-4:-2], 16): cable.device for cable in case.qemu(2)}
    ecam = Ecam(case, {(slot, 0): device.config for slot, device in devices.items()})
    identity = case.starter.Identity(0x1AF4, 0x1041, 2, 0, 0, False)
    wanted = [case.starter.Function(0, slot, 0, identity) for slot in devices]
    expect_functions(case, case.student.scan_all(ecam), wanted, "devices may have gaps")
    device = case.random.choice(list(devices.values()))
    wanted = {}
    for name, each in find_structures(device).items():
        if name in TYPES:
            multiplier = device.config.peek(each.capability + 16, 4) * (name == "notify")
            wanted[name] = case.starter.Structure(each.bar, each.offset, each.length, multiplier)
    because = "compare with the Pci widget in workbench.ipynb"
    expect_same(case, case.student.find_structures(device.config), wanted, because, VIRTIO)
