"""The generator's receiving side: which frames came back, and in what order."""

import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from niclab.apps.numbered import SequenceCheck
from niclab.traffic.frames import Frames, Numbers
from niclab.traffic.stamps import HardwareStamps, SoftwareStamps
from pydriver import Batch, Nic
from pydriver.pool import MAX_FRAME

BATCH = 256

Sink = Callable[[bytes, int], object]  # It gets each frame, and the nanoseconds since 1970 when it was seen.


class Arrivals:
    """`streams` maps the tag of each numbered flow to its index. `now` counts from the first frame."""

    def __init__(
        self,
        nic: Nic,
        now: Callable[[], float],
        streams: dict[int, int],
        stamps: HardwareStamps | SoftwareStamps | None,
        sink: Sink | None,
    ) -> None:
        self.received = 0
        self.checks = {flow: SequenceCheck() for flow in streams.values()}
        self._streams, self._now, self._stamps = streams, now, stamps
        self._sink, self._epoch = sink, time.time_ns()
        self._highest = dict.fromkeys(self.checks, 0)
        self._paths = [nic.rx_path(queue) for queue in range(len(nic.queues))]
        self._batch = Batch(nic.pool, BATCH)
        self._space = Frames.blank(BATCH, MAX_FRAME)

    def poll(self) -> bool:
        count = sum(path.receive(self._batch) for path in self._paths)
        if not count:
            return False
        now = self._now()
        self._batch.store(self._space.rows, self._space.lengths)
        self._batch.free()
        self.received += count
        frames = self._space[:count]
        streams, numbers = frames.tags()
        for stream, flow in self._streams.items():
            if len(mine := numbers[streams == stream]):
                self._check(flow, mine)
                if isinstance(self._stamps, SoftwareStamps):
                    self._stamps.arrived(flow, mine, now)
        if isinstance(self._stamps, HardwareStamps):
            self._stamps.arrived(frames)
        if self._sink:
            for frame in frames:
                self._sink(frame, self._epoch + round(now))
        return True

    def _check(self, flow: int, numbers: Numbers) -> None:
        # A tag has the low 32 bits, which wrap in five minutes at line rate. Take the nearest that fits.
        near = self._highest[flow]
        numbers = near + (numbers - near + 2**31) % 2**32 - 2**31
        self._highest[flow] = max(near, int(numbers.max()))
        breaks = (np.flatnonzero(np.diff(numbers) != 1) + 1).tolist()
        for start, stop in pairwise([0, *breaks, len(numbers)]):
            self.checks[flow].see_run(int(numbers[start]), stop - start)

    def distinct(self, flow: int) -> int:
        return self.checks[flow].numbered - self.checks[flow].duplicated

    def discard_waiting(self) -> None:
        """What is in the rings before a run began is no part of it."""
        for _ in range(64):  # More than the largest ring, but with an end if somebody else keeps sending.
            if not sum(path.receive(self._batch) for path in self._paths):
                return
            self._batch.free()
