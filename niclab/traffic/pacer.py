"""Keeping to a schedule in software. Whatever in the kit sends at a rate does so with this."""

import time
from collections.abc import Callable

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
