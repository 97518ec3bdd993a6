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
    raise NotImplementedError("step 1: read the header's fields")


def capabilities(config: Region) -> list[Capability]:
    """The capability list, in its own order."""
    raise NotImplementedError("step 2: follow the list from the capabilities pointer")


def find_structures(config: Region) -> dict[str, Structure]:
    """A VirtIO device's structures, by their names in STRUCTURE_NAMES."""
    raise NotImplementedError("step 3: decode the vendor-specific capabilities")


def scan_bus(ecam: Region, bus: int) -> list[Function]:
    """Every function on one bus."""
    raise NotImplementedError("step 5: try each device, and its further functions if it has any")


def scan_all(ecam: Region) -> list[Function]:
    """Give each bridge its bus numbers, and return every function of the machine, bridges too."""
    raise NotImplementedError("step 6: scan bus 0, and number and scan the bus behind each bridge")
