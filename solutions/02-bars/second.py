"""Lab 2 another way: all BARs sized at once, a counter read without a loop, ranges filled from the top."""

from typing import NamedTuple

from niclab.labkit import Hardware, Region

OFFSETS = range(0x10, 0x28, 4)


class Bar(NamedTuple):
    number: int
    address: int
    size: int
    kind: str
    prefetchable: bool


def exchange(config: Region, values: list[int]) -> list[int]:
    before = [config.read(offset, 4) for offset in OFFSETS]
    for offset, value in zip(OFFSETS, values, strict=True):
        config.write(offset, 4, value)
    return before


def size_bars(config: Region) -> list[Bar]:
    command = config.read(4, 1)
    config.write(4, 1, 0)
    values = exchange(config, [2**32 - 1] * 6)
    masks = exchange(config, values)
    config.write(4, 1, command)
    bars, n = [], 0
    while n < 6:
        kind = {0: "mem32", 4: "mem64"}.get(values[n] % 8, "io")
        words, unit = (2 if kind == "mem64" else 1), (4 if kind == "io" else 16)
        value, mask = (sum(each[n + k] << 32 * k for k in range(words)) for each in (values, masks))
        sizes = [2**bit for bit in range(64) if mask >> bit & 1 and 2**bit >= unit]
        if sizes:
            bars.append(Bar(n, value - value % unit, sizes[0], kind, value % unit >= 8))
        n += words
    return bars


class Window:
    def __init__(self, hardware: Hardware, bar: int, start: int) -> None:
        if not (command := hardware.config.read(4, 1)) & 2:
            hardware.config.write(4, 1, command + 2)
        self.region, self.base = hardware.bar(bar), start

    def read(self, offset: int, width: int) -> int:
        parts = range(0, width, 4)
        return sum(self.region.read(self.base + offset + at, min(width, 4)) << 8 * at for at in parts)

    def write(self, offset: int, width: int, value: int) -> None:
        for at in range(0, width, 4):
            self.region.write(self.base + offset + at, min(width, 4), (value >> 8 * at) % 2**32)

    def read_counter(self, offset: int) -> int:
        before, low, after = self.read(offset + 4, 4), self.read(offset, 4), self.read(offset + 4, 4)
        return after << 32 | (low if before == after else 0)  # at a carry it passed through that value


def read_mac(hardware: Hardware, common: tuple[int, int], device: tuple[int, int]) -> bytes | None:
    generations, fields = Window(hardware, common[0], common[1] + 0x15), Window(hardware, *device)
    last = generations.read(0, 1)
    for _ in range(10):
        mac = bytes([fields.read(offset, 1) for offset in (5, 4, 3, 2, 1, 0)])[::-1]
        if last == (last := generations.read(0, 1)):
            return mac
    return None


def assign_bars(config: Region, bars: list[Bar], ranges: dict[str, tuple[int, int]]) -> bool:
    values = [0] * 6
    groups: dict[str, list[Bar]] = {"io": [], "low": [], "high": []}
    for bar in bars:
        groups[{("io", False): "io", ("mem64", True): "high"}.get(bar[3:], "low")].append(bar)
    for name, group in groups.items():
        largest = max([1, *(bar.size for bar in group)])
        top = (ranges[name][0] + largest - 1) // largest * largest + sum(bar.size for bar in group)
        if top > ranges[name][1]:
            return False
        for bar in sorted(group, key=lambda bar: bar.size):
            top -= bar.size
            values[bar.number] = top % 2**32
            if top >> 32:
                values[bar.number + 1] = top >> 32
    others = config.read(4, 1) // 4 * 4
    config.write(4, 1, others)
    exchange(config, values)
    config.write(4, 1, others + bool(groups["io"]) + 2 * bool(groups["low"] or groups["high"]))
    return True
