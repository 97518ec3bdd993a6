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
    raise NotImplementedError("step 1: look the page up, and add the offset within it")


class Buffers:
    """A pool of buffers of BUFFER_SIZE bytes, cut from the `size` bytes at the virtual address `start`."""

    def __init__(self, pagemap: Region, start: int, size: int) -> None:
        raise NotImplementedError("step 3: cut the memory into buffers, and translate each one now")

    @property
    def available(self) -> int:
        """How many buffers are free."""
        raise NotImplementedError("step 3: count the free buffers")

    def take(self) -> Buffer | None:
        """A free buffer, which now has one holder. None if there is none."""
        raise NotImplementedError("step 3: hand out a free buffer")

    def put(self, virtual_address: int) -> bool:
        """One holder gives a buffer back. If it is not in use, change nothing and return False."""
        raise NotImplementedError("step 3: make the buffer free again")

    def share(self, virtual_address: int) -> bool:
        """Add one holder to a buffer. If it is not in use, change nothing and return False."""
        raise NotImplementedError("step 6: count the buffer's holders")


def scatter(pagemap: Region, start: int, length: int, longest: int) -> list[Segment]:
    """Cover a range with the fewest segments of at most `longest` bytes. Empty if a page has no address."""
    raise NotImplementedError("step 7: go page by page, and join what is adjacent for the device")
