"""The generator's sending side: one transmit queue, and the frames that are next in line for it."""

import numpy as np

from niclab.apps.app import MAX_BATCH
from niclab.traffic.feeding import Feeder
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
        self.handed = self.left = 0  # How many of the block's frames the card has been given, and has not.
        self.next_due = 0.0  # Of the first that it has not.
        self._last_due = 0.0
        self._batch = Batch(nic.pool, MAX_BATCH)
        self._fills, self._now = fills, 0.0
        self._timed = stamps if isinstance(stamps, SoftwareStamps) else None
        self._probes = stamps if isinstance(stamps, HardwareStamps) else None
        self._earlier = np.zeros(flows + 1, np.int64)
        self.begin(NOTHING)

    @property
    def last_due(self) -> float:
        """Of the latest frame that the card has been given."""
        return self.block.due.item(self.handed - 1) if self.handed else self._last_due

    def counts(self) -> Numbers:
        """The frames of each flow that the card has been given, and lastly the fillers."""
        counts = self._earlier.copy()
        flows = self.block.flow[: self.handed]
        if len(counts) == 2 and not self._fills:
            counts[0] += len(flows)
        else:
            counts += np.bincount(flows % len(counts), minlength=len(counts))
        return counts

    def begin(self, block: Block) -> None:
        """Go on with `block`. What is left of the one before is not sent."""
        self._batch.free()
        self._earlier, self._last_due, self.handed, self.block = self.counts(), self.last_due, 0, block
        self.left = len(block)
        self.next_due = block.due.item(0) if self.left else 0.0
        self._feeder = Feeder(self.path, self._batch, block.frames.rows, block.frames.lengths)

    def send(self, count: int, batch_size: int, now: float) -> int:
        """Hand over the next `count` frames, as far as the ring has room. Returns how many."""
        first, self._now = self.handed, now
        mark = self._mark if self._fills or self._probes else None
        self.handed = self._feeder.send(first, first + count, batch_size, mark)
        if sent := self.handed - first:
            self.left -= sent
            if self.left:
                self.next_due = self.block.due.item(self.handed)
            if self._timed:
                self._timed.sent(self.block[first : self.handed], now)
        return sent

    def _mark(self, start: int, stop: int) -> None:
        loaded = self.block[start:stop]
        if self._fills:
            self._batch.mark(Mark.NO_CRC, loaded.flow == FILLER)
        if self._probes and (probe := self._probes.choose(loaded, self._now)) is not None:
            self._batch[probe] = next(iter(loaded.frames[probe : probe + 1]))
            self._batch.mark(Mark.TIMESTAMP, np.arange(len(loaded)) == probe)
