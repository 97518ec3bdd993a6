"""Sending frames out of one port: the generator, and the replay of a capture."""

import time
from collections.abc import Iterable

from niclab.apps.app import TICK, App
from niclab.apps.pacer import Paced
from niclab.units import Rate
from pydriver import Nic, Packet
from pydriver.nic import BATCH


class Sender(Paced, App):
    """Sends `frames` in order, at `rate` or else as fast as the card takes them. `rate` may be changed."""

    def __init__(
        self,
        nic: Nic,
        frames: Iterable[bytes],
        *,
        rate: Rate | float | str | None = None,
        batch: int = BATCH,
        count: int | None = None,
    ) -> None:
        super().__init__([nic], batch, count)
        self.nic = nic
        self.rate = rate
        self._frames = iter(frames)
        self._next = next(self._frames, None)  # One ahead, so that the end is known without waiting for it.
        self._packets: list[Packet] = []

    def step(self) -> bool:
        if not self._packets:
            self._fill_batch()
        # What the ring has no room for stays ours, and goes first next time.
        queued = self.nic.tx_batch(self._packets)
        del self._packets[:queued]
        return queued > 0

    def _fill_batch(self) -> None:
        now = self._overdue() + self._due
        for _ in range(self.room()):
            if self._next is None or self._due > now:
                break
            self._packets.append(self.nic.pool.alloc(self._next))
            self.taken += 1
            if self._scheduled:
                self._due += self._gap(len(self._next))
            self._next = next(self._frames, None)

    def held(self) -> list[Packet]:
        return self._packets

    def idle(self) -> None:
        early = -self._overdue() / 1e9
        if early > 0 and not self._packets and not self._exhausted():
            time.sleep(min(early, TICK))
        else:
            self.nap()

    def wind_down(self) -> None:
        super().wind_down()
        self._next = None

    def _exhausted(self) -> bool:
        return self._next is None or self.taken >= self.count

    def done(self) -> bool:
        return self._exhausted() and self.all_sent()

    def result(self) -> dict[str, int]:
        unsent = len(self._packets) + self.unsent[self.nic.name]
        return {"sent": self.taken - unsent, "unsent": unsent}
