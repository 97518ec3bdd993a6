"""Lab 1: PCI. README.md has the task; `niclab grade 01-pci` grades this file."""

from typing import NamedTuple

from niclab.labkit import Region

VENDOR_CAPABILITY = 0x09
STRUCTURE_NAMES = {1: "common", 2: "notify", 3: "isr", 4: "device"}  # by cfg_type
BRIDGE = 1  # the header type of a PCI-to-PCI bridge


class Identity(NamedTuple):
    vendor_id: int
    device_id: int
    class_code: int
    subclass: int
    header_type: int  # without the multi-function bit
    multi_function: bool


class Capability(NamedTuple):
    offset: int
    id: int


class Structure(NamedTuple):
    """Where one block of a VirtIO device's registers is in its BARs."""

    bar: int
    offset: int
    length: int
    multiplier: int  # notify_off_multiplier for "notify", and 0 for the others


class Function(NamedTuple):
    bus: int
    device: int
    function: int
    identity: Identity


def identify(space: Region, base: int) -> Identity | None:
    """Decode the header that starts at `base`. None if nothing answers there."""
    # solution: step 1: read the header's fields
    vendor_id = space.read(base, 2)
    if vendor_id == 0xFFFF:  # a read that nobody answers gives all ones
        return None
    header_type = space.read(base + 0x0E, 1)
    return Identity(
        vendor_id,
        device_id=space.read(base + 0x02, 2),
        class_code=space.read(base + 0x0B, 1),
        subclass=space.read(base + 0x0A, 1),
        header_type=header_type & 0x7F,
        multi_function=bool(header_type & 0x80),
    )
    # end solution


def capabilities(config: Region) -> list[Capability]:
    """The capability list, in its own order."""
    # solution: step 2: follow the list from the capabilities pointer
    found: list[Capability] = []
    if not config.read(0x06, 2) & 0x10:  # 6.7: without this status bit the pointer means nothing
        return found
    offset = config.read(0x34, 1) & 0xFC  # the low two bits are reserved
    while offset >= 0x40 and all(offset != each.offset for each in found):
        capability_id = config.read(offset, 1)
        if capability_id == 0xFF:  # the device has gone
            break
        found.append(Capability(offset, capability_id))
        offset = config.read(offset + 1, 1) & 0xFC
    return found
    # end solution


def find_structures(config: Region) -> dict[str, Structure]:
    """A VirtIO device's structures, by their names in STRUCTURE_NAMES."""
    # solution: step 3: decode the vendor-specific capabilities
    found: dict[str, Structure] = {}
    for at, capability_id in capabilities(config):
        if capability_id != VENDOR_CAPABILITY:
            continue
        name = STRUCTURE_NAMES.get(config.read(at + 3, 1))
        if name is None or name in found:  # VirtIO 1.2, 4.1.4: the first usable one is the best
            continue
        needed = 20 if name == "notify" else 16
        if config.read(at + 2, 1) < needed or at + needed > 256:
            continue
        bar = config.read(at + 4, 1)
        if bar <= 5:
            multiplier = config.read(at + 16, 4) if name == "notify" else 0
            found[name] = Structure(bar, config.read(at + 8, 4), config.read(at + 12, 4), multiplier)
    return found
    # end solution


# solution:
def _base(bus: int, device: int, function: int) -> int:
    return bus << 20 | device << 15 | function << 12


# end solution
def scan_bus(ecam: Region, bus: int) -> list[Function]:
    """Every function on one bus."""
    # solution: step 5: try each device, and its further functions if it has any
    found = []
    for device in range(32):
        first = identify(ecam, _base(bus, device, 0))
        if first is None:
            continue
        # A device with one function may ignore the function's number, and answer eight times.
        for function in range(8 if first.multi_function else 1):
            if identity := identify(ecam, _base(bus, device, function)):
                found.append(Function(bus, device, function, identity))
    return found
    # end solution


def scan_all(ecam: Region) -> list[Function]:
    """Give each bridge its bus numbers, and return every function of the machine, bridges too."""
    # solution: step 6: scan bus 0, and number and scan the bus behind each bridge
    found: list[Function] = []

    def descend(bus: int) -> int:
        """Scan a bus and all behind it. Returns the highest bus number that is then in use."""
        highest = bus
        for each in scan_bus(ecam, bus):
            found.append(each)
            if each.identity.header_type == BRIDGE:
                base = _base(bus, each.device, each.function)
                ecam.write(base + 0x18, 1, bus)
                ecam.write(base + 0x19, 1, highest + 1)
                ecam.write(base + 0x1A, 1, 0xFF)  # until we know how many buses lie behind it
                highest = descend(highest + 1)
                ecam.write(base + 0x1A, 1, highest)
        return highest

    descend(0)
    return found
    # end solution
