"""The generator's sending side: one transmit queue, and the frames that are next in line for it."""

import numpy as np

from niclab.traffic.frames import Frames, Numbers
from niclab.traffic.schedule import FILLER, Block
from niclab.traffic.stamps import HardwareStamps, SoftwareStamps
from pydriver import Batch, Mark, Nic

NOTHING = Block(Frames.blank(0, 0), np.zeros(0), np.zeros(0, np.int16))


class Lane:
    def __init__(
        self, nic: Nic, queue: int, flows: int, stamps: HardwareStamps | SoftwareStamps | None, fills: bool
    ) -> None:
        self.path = nic.tx_path(queue)
        self.block = NOTHING
        self.handed = 0  # How many of the block's frames the card has been given.
        self.last_due = 0.0  # Of the latest of those.
        self._batch = Batch(nic.pool, 256)  # Frames from `handed` on, for which the ring had no room yet.
        self._stamps, self._fills = stamps, fills
        self._earlier = np.zeros(flows + 1, np.int64)

    @property
    def left(self) -> int:
        return len(self.block) - self.handed

    @property
    def next_due(self) -> float:
        return float(self.block.due[self.handed])

    def counts(self) -> Numbers:
        """The frames of each flow that the card has been given, and lastly the fillers."""
        flows, counts = self.block.flow[: self.handed], self._earlier.copy()
        if len(counts) == 2 and not self._fills:
            counts[0] += len(flows)
        else:
            counts += np.bincount(flows % len(counts), minlength=len(counts))
        return counts

    def begin(self, block: Block) -> None:
        """Go on with `block`. What is left of the one before is not sent."""
        self._batch.free()
        self._earlier, self.block, self.handed = self.counts(), block, 0

    def send(self, until: int, batch_size: int, now: float) -> int:
        """Hand over the block's frames up to index `until`, as far as the ring has room. Returns how many."""
        batch, load, send = self._batch, self._batch.load, self.path.send
        rows, lengths = self.block.frames.rows, self.block.frames.lengths
        marks = self._fills or isinstance(self._stamps, HardwareStamps)
        first = position = self.handed
        position += send(batch) if batch else 0
        # This loop is all that Python does for a batch.
        while position < until and not batch:
            stop = position + batch_size
            count = load(rows, lengths, position, stop if stop < until else until)
            if not count:  # The pool is empty until the card gives buffers back.
                self.path.reclaim()
                break
            if marks:
                self._mark(self.block[position : position + count], now)
            position += send(batch)
        self.handed = position
        if position > first:
            self.last_due = float(self.block.due[position - 1])
            if isinstance(self._stamps, SoftwareStamps):
                self._stamps.sent(self.block[first:position], now)
        return position - first

    def _mark(self, loaded: Block, now: float) -> None:
        if self._fills:
            self._batch.mark(Mark.NO_CRC, loaded.flow == FILLER)
        if (
            isinstance(self._stamps, HardwareStamps)
            and (probe := self._stamps.choose(loaded, now)) is not None
        ):
            self._batch[probe] = next(iter(loaded.frames[probe : probe + 1]))
            self._batch.mark(Mark.TIMESTAMP, np.arange(len(loaded)) == probe)
