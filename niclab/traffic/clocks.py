"""The time that the generator keeps to: the host's, or that of the 82599 model when it is stepped."""

import os
import time
from typing import Any, Protocol

SPIN = 300e3  # A sleep overshoots by up to about this many nanoseconds, so the last of a wait is spent awake.
LONGEST_SLEEP = 50e6


class Clock(Protocol):
    name: str
    stepped: bool  # Whether time passes only in `wait`.
    slack: float  # Lateness that says nothing about a generator, in nanoseconds.

    def now(self) -> float:
        """In nanoseconds."""

    def wait(self, nanoseconds: float) -> None:
        """Let up to that much time pass."""


class HostClock:
    name = "the host's clock"
    stepped = False
    slack = SPIN
    now = staticmethod(time.monotonic_ns)

    def wait(self, nanoseconds: float) -> None:
        if nanoseconds > SPIN:
            time.sleep(min(nanoseconds - SPIN, LONGEST_SLEEP) / 1e9)
        else:
            os.sched_yield()  # An emulated card may need this very core.


class SteppedClock:
    """Python takes no time by this clock, so results are the same on any machine and at any load."""

    name = "the model's stepped clock"
    stepped = True
    slack = 2e3

    def __init__(self, model: Any) -> None:
        self._model = model
        self._now = float(model.now)

    def now(self) -> float:
        return self._now

    def wait(self, nanoseconds: float) -> None:
        whole = max(1, -int(-nanoseconds // 1))
        self._model.step(whole)
        self._now += whole
