"""A computer as a pacer meets it: everything takes time, and a sleep takes longer than it was asked to."""

from collections.abc import Mapping
from random import Random

from niclab.labkit.supplied import Supplied, offered
from pydriver import AccessError

READING, SENDING = 1000, 3000  # Nanoseconds that a look at the clock takes, and a call to send.
MAX_CALLS = 4000


class Host(Supplied):
    """Its time is simulated, so a run is the same on any machine.

    A sleep lasts between half of `oversleep` and all of it longer than asked. `stalls` maps a number of
    frames to the time for which something else gets the CPU once that many have been sent.
    """

    def __init__(self, oversleep: int = 0, stalls: Mapping[int, int] | None = None, seed: int = 1) -> None:
        self._random = Random(seed)
        self._oversleep, self._stalls = oversleep, dict(stalls or {})
        self._calls = 0
        self.time = self._random.randrange(10**12, 10**13)
        self.asleep = 0  # In all.
        self.sent: list[int] = []  # When each frame left.
        self._seal()

    def _pass(self, nanoseconds: int) -> None:
        self.time += nanoseconds
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise AccessError(
                f"{MAX_CALLS} calls to the host, and the loop has not ended. Use sleep() for a long wait"
            )

    @offered
    def now(self) -> int:
        """The time in nanoseconds, from no origin in particular."""
        self._pass(READING)
        return self.time

    @offered
    def sleep(self, nanoseconds: int) -> None:
        if nanoseconds < 0:
            raise AccessError(
                f"sleep({nanoseconds}): a sleep cannot be negative. That time has passed already"
            )
        nanoseconds += self._random.randint(self._oversleep // 2, self._oversleep)
        self._pass(nanoseconds)
        self.asleep += nanoseconds

    @offered
    def send(self, count: int) -> None:
        """Hand the next `count` frames to the card, which sends them at once."""
        if not 1 <= count <= MAX_CALLS:
            raise AccessError(f"send({count}): a call sends 1 to {MAX_CALLS} frames")
        self.sent += [self.time] * count
        self._pass(SENDING + sum(self._stalls.pop(n) for n in list(self._stalls) if n <= len(self.sent)))
