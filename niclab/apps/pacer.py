"""Keeping to a schedule in software. Whatever in the kit sends at a rate does so with this."""

import math
import time
from collections.abc import Callable

from niclab.units import Rate, as_rate

MAX_LAG = 100e6  # Nanoseconds of its schedule that a late sender makes up. More would be one long burst.


class Pacer:
    """Tells a sender how far along its schedule it should be.

    A schedule is a time for each frame, in nanoseconds from the first. Each follows from the one before, and
    never from when a frame really left. So a late frame makes the next gap shorter, and delays do not add up.
    """

    def __init__(self, now: Callable[[], float] | None = None) -> None:
        self._now = now or time.monotonic_ns
        self.origin: float | None = None  # What the clock read at the schedule's zero.

    def position(self, due: float) -> float:
        """The present as a time of the schedule, whose next frame is `due`. The first call starts it."""
        now = self._now()
        if self.origin is None:
            self.origin = now - due
        elif now - self.origin - due > MAX_LAG:
            self.origin = now - due - MAX_LAG
        return now - self.origin


class Paced:
    """For an app that sends at a `rate`, which any thread may change. A new rate begins a new schedule."""

    _rate: Rate | None = None
    _scheduled: Rate | None = None  # The rate that the schedule was made for.
    _pacer: Pacer
    _due = 0.0  # When the next frame should leave.

    @property
    def rate(self) -> Rate | None:
        return self._rate

    @rate.setter
    def rate(self, rate: Rate | float | str | None) -> None:
        self._rate = None if rate is None else as_rate(rate)

    def _overdue(self) -> float:
        """By how many nanoseconds the next frame is late. Below 0 it is not due yet."""
        if (rate := self._rate) != self._scheduled:
            self._scheduled, self._pacer, self._due = rate, Pacer(), 0.0
        return self._pacer.position(self._due) - self._due if rate else math.inf

    def _gap(self, size: int) -> float:
        return 1e9 * self._scheduled.interval(size) if self._scheduled else 0.0
