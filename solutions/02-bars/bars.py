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


# solution:
def _probe(config: Region, number: int) -> tuple[int, int]:
    """What a BAR register holds, and what it keeps of all ones."""
    offset = BAR0 + 4 * number
    original = config.read(offset, 4)
    config.write(offset, 4, 0xFFFF_FFFF)
    kept = config.read(offset, 4)
    config.write(offset, 4, original)
    return original, kept


# end solution
def size_bars(config: Region) -> list[Bar]:
    """The BARs that the device has, in the order of their numbers. It leaves the device as it was."""
    # solution: step 1: write all ones to each BAR, and see which bits read back as 1
    command = config.read(COMMAND, 2)
    # While a BAR holds all ones, the device must not answer at that address (6.2.5.1).
    config.write(COMMAND, 2, command & ~(IO_SPACE | MEMORY_SPACE))
    bars = []
    numbers = iter(range(6))
    for number in numbers:
        value, kept = _probe(config, number)
        kind = "io" if value & 0x1 else "mem64" if value & 0x4 else "mem32"
        if kind == "mem64":
            high, high_kept = _probe(config, next(numbers))
            value, kept = high << 32 | value, high_kept << 32 | kept
        flags = 0x3 if kind == "io" else 0xF
        if kept := kept & ~flags:
            size = kept & -kept  # the lowest bit that is set, however many are wired to zero at the top
            bars.append(Bar(number, value & ~flags, size, kind, kind != "io" and bool(value & 0x8)))
    config.write(COMMAND, 2, command)
    return bars
    # end solution


class Window:
    """A block of registers that starts at `start` in a memory BAR. Offsets count from there."""

    def __init__(self, hardware: Hardware, bar: int, start: int) -> None:
        # solution: step 3: map the BAR, and let the device answer
        self.bar, self.start = hardware.bar(bar), start
        config = hardware.config
        config.write(COMMAND, 2, config.read(COMMAND, 2) | MEMORY_SPACE)
        # end solution

    def read(self, offset: int, width: int) -> int:
        """Read a register of 1, 2, 4 or 8 bytes."""
        # solution: step 3: one access of the register's width, or two for 8 bytes
        if width == 8:
            return self.read(offset, 4) | self.read(offset + 4, 4) << 32
        return self.bar.read(self.start + offset, width)
        # end solution

    def write(self, offset: int, width: int, value: int) -> None:
        """Write a register of 1, 2, 4 or 8 bytes."""
        # solution: step 3: one access of the register's width, or two for 8 bytes
        if width == 8:
            self.write(offset, 4, value & 0xFFFF_FFFF)
            self.write(offset + 4, 4, value >> 32)
        else:
            self.bar.write(self.start + offset, width, value)
        # end solution

    def read_counter(self, offset: int) -> int:
        """Read a counter of 8 bytes that keeps counting while you read it."""
        # solution: step 4: return a value that the counter really had
        while True:
            high = self.read(offset + 4, 4)
            low = self.read(offset, 4)
            if self.read(offset + 4, 4) == high:  # so no carry came while we read the low half
                return high << 32 | low
        # end solution


def read_mac(hardware: Hardware, common: tuple[int, int], device: tuple[int, int]) -> bytes | None:
    """A VirtIO card's address, or None if it keeps changing. Each structure is given as (bar, start)."""
    # solution: step 5: read the six bytes within one generation
    common_window, device_window = Window(hardware, *common), Window(hardware, *device)
    for _ in range(20):
        generation = common_window.read(CONFIG_GENERATION, 1)
        mac = bytes(device_window.read(offset, 1) for offset in range(6))
        if common_window.read(CONFIG_GENERATION, 1) == generation:  # VirtIO 1.2, 2.5.1
            return mac
    return None
    # end solution


def assign_bars(config: Region, bars: list[Bar], ranges: dict[str, tuple[int, int]]) -> bool:
    """Give each BAR an address in ranges["io"], ["low"] or ["high"]. False if they do not all fit."""
    # solution: step 6: plan every address, and then write them
    free = {name: start for name, (start, _) in ranges.items()}
    plan = []
    # Each size is a multiple of all smaller ones, so in this order no gap opens between two BARs.
    for bar in sorted(bars, key=lambda bar: bar.size, reverse=True):
        name = "io" if bar.kind == "io" else "high" if bar.kind == "mem64" and bar.prefetchable else "low"
        address = free[name] + -free[name] % bar.size
        free[name] = address + bar.size
        if free[name] > ranges[name][1]:
            return False
        plan.append((bar, address))

    command = config.read(COMMAND, 2) & ~(IO_SPACE | MEMORY_SPACE)
    config.write(COMMAND, 2, command)  # a BAR that is half written points anywhere
    for bar, address in plan:
        config.write(BAR0 + 4 * bar.number, 4, address & 0xFFFF_FFFF)
        if bar.kind == "mem64":
            config.write(BAR0 + 4 * bar.number + 4, 4, address >> 32)
        command |= IO_SPACE if bar.kind == "io" else MEMORY_SPACE
    config.write(COMMAND, 2, command)
    return True
    # end solution
