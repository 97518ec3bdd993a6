"""Lab 3 another way: one count for each buffer and no free list; whole runs first, and then cut evenly."""

from itertools import pairwise

from niclab.labkit import Region


def translate(pagemap: Region, virtual_address: int) -> int | None:
    bits = f"{pagemap.read(virtual_address >> 12 << 3, 8):064b}"
    usable = bits[0] == "1" and "1" in bits[9:]
    return int(bits[9:], 2) << 12 | virtual_address & 0xFFF if usable else None


class Buffers:
    def __init__(self, pagemap: Region, start: int, size: int) -> None:
        places = [number << 11 for number in range(start + 2047 >> 11, start + size >> 11)]
        self.pages = {page: translate(pagemap, page << 12) for page in {place >> 12 for place in places}}
        self.counts = {place: 0 for place in places if self.pages[place >> 12]}

    @property
    def available(self) -> int:
        return list(self.counts.values()).count(0)

    def take(self) -> tuple[int, int] | None:
        for place, count in self.counts.items():
            if not count:
                self.counts[place] = 1
                return place, (self.pages[place >> 12] or 0) + place % 4096
        return None

    def change(self, place: int, by: int) -> bool:
        if out := bool(self.counts.get(place)):
            self.counts[place] += by
        return out

    def put(self, virtual_address: int) -> bool:
        return self.change(virtual_address, -1)

    def share(self, virtual_address: int) -> bool:
        return self.change(virtual_address, +1)


def scatter(pagemap: Region, start: int, length: int, longest: int) -> list[tuple[int, int]]:
    runs: list[list[int]] = []
    for low, high in pairwise([start, *range((start | 0xFFF) + 1, start + length, 4096), start + length]):
        if not (address := translate(pagemap, low)):
            return []
        if not runs or runs[-1][1] != address:
            runs.append([address, address])
        runs[-1][1] += high - low
    segments = []
    for low, high in runs:
        parts = -((low - high) // longest)
        cuts = [low + (high - low) * n // parts for n in range(parts + 1)]
        segments += [(cut, following - cut) for cut, following in pairwise(cuts)]
    return segments
