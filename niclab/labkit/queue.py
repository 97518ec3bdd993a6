"""A virtqueue's memory and doorbell, with none of a driver's bookkeeping: that is the student's to write."""

from niclab.labkit.names import Strict
from pydriver import Memory, Region
from pydriver.virtio import queue
from pydriver.virtio.rings import RingLayout

HEADER_SIZE = 12  # of the header before each frame (VirtIO 1.2, 5.1.6)


class Doorbell(Strict):
    """A queue's doorbell: a register of 2 bytes in a BAR."""

    def __init__(self, bar: Region, offset: int) -> None:
        self._bar, self.offset = bar, offset
        self._seal()

    def write(self, value: int) -> None:
        self._bar.write(self.offset, 2, value)


class Queue(queue.Queue, Strict):
    """One split virtqueue: the class that the reference driver's is built on, and the agreed `features`."""

    doorbell: Doorbell

    def __init__(
        self, index: int, size: int, features: int, memory: Memory, bar: Region, doorbell: int
    ) -> None:
        """`memory` has `Queue.memory_size(size)` bytes, and `doorbell` is an offset in `bar`."""
        super().__init__(index, size, memory, Doorbell(bar, doorbell))
        self.features = features
        self._seal()

    @staticmethod
    def memory_size(size: int) -> int:
        return RingLayout.contiguous(size, 0).end

    def __repr__(self) -> str:
        return f"<{self.name} queue of {self.size}: {self.avail!r}, {self.used!r}>"
