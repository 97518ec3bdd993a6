"""Lab 2: BARs. README.md has the task; `niclab grade 02-bars` grades this file."""

from typing import NamedTuple

from niclab.labkit import Hardware, Region

COMMAND, BAR0 = 0x04, 0x10  # in configuration space
IO_SPACE, MEMORY_SPACE = 0x1, 0x2  # bits of the command register
CONFIG_GENERATION = 0x15  # in VirtIO's common structure


class Bar(NamedTuple):
    number: int  # 0 to 5; of a 64-bit BAR, that of its lower half
    address: int
    size: int
    kind: str  # "io", "mem32" or "mem64"
    prefetchable: bool


def size_bars(config: Region) -> list[Bar]:
    """The BARs that the device has, in the order of their numbers. It leaves the device as it was."""
    raise NotImplementedError("step 1: write all ones to each BAR, and see which bits read back as 1")


class Window:
    """A block of registers that starts at `start` in a memory BAR. Offsets count from there."""

    def __init__(self, hardware: Hardware, bar: int, start: int) -> None:
        raise NotImplementedError("step 3: map the BAR, and let the device answer")

    def read(self, offset: int, width: int) -> int:
        """Read a register of 1, 2, 4 or 8 bytes."""
        raise NotImplementedError("step 3: one access of the register's width, or two for 8 bytes")

    def write(self, offset: int, width: int, value: int) -> None:
        """Write a register of 1, 2, 4 or 8 bytes."""
        raise NotImplementedError("step 3: one access of the register's width, or two for 8 bytes")

    def read_counter(self, offset: int) -> int:
        """Read a counter of 8 bytes that keeps counting while you read it."""
        raise NotImplementedError("step 4: return a value that the counter really had")


def read_mac(hardware: Hardware, common: tuple[int, int], device: tuple[int, int]) -> bytes | None:
    """A VirtIO card's address, or None if it keeps changing. Each structure is given as (bar, start)."""
    raise NotImplementedError("step 5: read the six bytes within one generation")


def assign_bars(config: Region, bars: list[Bar], ranges: dict[str, tuple[int, int]]) -> bool:
    """Give each BAR an address in ranges["io"], ["low"] or ["high"]. False if they do not all fit."""
    raise NotImplementedError("step 6: plan every address, and then write them")
