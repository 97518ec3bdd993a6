"""Lab 3: DMA memory. README.md has the task; `niclab grade 03-dma` grades this file."""

from typing import NamedTuple

from niclab.labkit import Region

PAGE_SIZE = 4096
BUFFER_SIZE = 2048  # half a page. The later labs have larger buffers


class Buffer(NamedTuple):
    virtual_address: int
    device_address: int


class Segment(NamedTuple):
    device_address: int
    length: int


def translate(pagemap: Region, virtual_address: int) -> int | None:
    """The device address of a byte. None if its page is not present, or the kernel hides the address."""
    # solution: step 1: look the page up, and add the offset within it
    page, offset = divmod(virtual_address, PAGE_SIZE)
    entry = pagemap.read(8 * page, 8)
    frame = entry & (1 << 55) - 1
    # Unless the page is present, those bits say where it is in swap. A process without the privilege gets 0.
    if not entry & 1 << 63 or frame == 0:
        return None
    return frame * PAGE_SIZE + offset
    # end solution


class Buffers:
    """A pool of buffers of BUFFER_SIZE bytes, cut from the `size` bytes at the virtual address `start`."""

    def __init__(self, pagemap: Region, start: int, size: int) -> None:
        # solution: step 3: cut the memory into buffers, and translate each one now
        first = start + -start % BUFFER_SIZE  # an aligned buffer never straddles two pages
        self.device_addresses: dict[int, int] = {}
        for address in range(first, start + size - BUFFER_SIZE + 1, BUFFER_SIZE):
            if (device_address := translate(pagemap, address)) is not None:
                self.device_addresses[address] = device_address
        self.free = list(self.device_addresses)  # a stack: the last one freed may still be in the cache
        self.holders: dict[int, int] = {}  # how many each buffer has that is not free
        # end solution

    @property
    def available(self) -> int:
        """How many buffers are free."""
        # solution: step 3: count the free buffers
        return len(self.free)
        # end solution

    def take(self) -> Buffer | None:
        """A free buffer, which now has one holder. None if there is none."""
        # solution: step 3: hand out a free buffer
        if not self.free:
            return None
        address = self.free.pop()
        self.holders[address] = 1
        return Buffer(address, self.device_addresses[address])
        # end solution

    def put(self, virtual_address: int) -> bool:
        """One holder gives a buffer back. If it is not in use, change nothing and return False."""
        # solution: step 3: make the buffer free again
        if virtual_address not in self.holders:
            return False
        self.holders[virtual_address] -= 1
        if self.holders[virtual_address] == 0:
            del self.holders[virtual_address]
            self.free.append(virtual_address)
        return True
        # end solution

    def share(self, virtual_address: int) -> bool:
        """Add one holder to a buffer. If it is not in use, change nothing and return False."""
        # solution: step 6: count the buffer's holders
        if virtual_address not in self.holders:
            return False
        self.holders[virtual_address] += 1
        return True
        # end solution


def scatter(pagemap: Region, start: int, length: int, longest: int) -> list[Segment]:
    """Cover a range with the fewest segments of at most `longest` bytes. Empty if a page has no address."""
    # solution: step 7: go page by page, and join what is adjacent for the device
    segments: list[Segment] = []
    end = start + length
    while start < end:
        address = translate(pagemap, start)
        if address is None:
            return []
        joined = 0
        if segments and sum(segments[-1]) == address and segments[-1].length < longest:
            address, joined = segments.pop()
        count = min(end - start, PAGE_SIZE - start % PAGE_SIZE, longest - joined)
        segments.append(Segment(address, joined + count))
        start += count
    return segments
    # end solution
