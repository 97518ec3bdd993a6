"""The forwarder and the generator with their loops in Cython, for ports opened with `driver="cython"`."""

import time
from collections.abc import Sequence

from niclab.apps.app import TICK, App
from niclab.apps.loops import ForwardLoop, GenerateLoop, Loop
from niclab.apps.numbered import numbered_frames
from niclab.apps.pacer import Paced
from niclab.units import MIN_SIZE, Rate
from pydriver import Nic
from pydriver.nic import BATCH

UNLIMITED = 1 << 32  # more than one step can take


class CompiledApp(App):
    """A step is as many batches as move without waiting."""

    def __init__(self, nics: Sequence[Nic], loop: Loop, batch: int, count: int | None) -> None:
        super().__init__(nics, batch, count)
        self._inner = loop
        self._dropped = 0  # What was still waiting when the run ended.

    def _move(self, limit: float = UNLIMITED) -> bool:
        limit = max(0, min(limit, UNLIMITED, self.count - self.taken, self.allowed - self.taken))
        moved = self._inner.run(self.batch, int(limit))
        self.taken = self._inner.taken
        return moved

    def _waiting(self) -> int:
        return sum(map(len, self._inner.batches))

    def all_sent(self) -> bool:
        return not self._waiting() and super().all_sent()

    def done(self) -> bool:
        return (self.stopping or self.taken >= self.count) and self.all_sent()

    def release(self) -> None:
        self._dropped = self._waiting()
        for batch in self._inner.batches:
            batch.free()

    def _counts(self, name: str) -> dict[str, int]:
        unsent = self._waiting() + self._dropped + sum(self.unsent[nic.name] for nic in self.nics)
        return {name: self.taken - unsent, "unsent": unsent}


class CompiledForwarder(CompiledApp):
    """Does what `Forwarder` does."""

    def __init__(self, left: Nic, right: Nic, *, batch: int = BATCH, count: int | None = None) -> None:
        super().__init__([left, right], ForwardLoop(left, right), batch, count)

    def step(self) -> bool:
        return self._move()

    def idle(self) -> None:
        if self._waiting() or self.stopping or not self.room():
            self.nap()
        else:
            super().idle()

    def result(self) -> dict[str, int]:
        return self._counts("forwarded")


class CompiledGenerator(Paced, CompiledApp):
    """Sends numbered frames, as `Sender(nic, numbered_frames(size))` does. `rate` may be changed."""

    def __init__(
        self,
        nic: Nic,
        *,
        size: int = MIN_SIZE,
        rate: Rate | float | str | None = None,
        batch: int = BATCH,
        count: int | None = None,
    ) -> None:
        super().__init__([nic], GenerateLoop(nic, next(numbered_frames(size))), batch, count)
        self.nic, self.rate, self._size = nic, rate, size

    def step(self) -> bool:
        overdue, gap, before = self._overdue(), self._gap(self._size), self.taken
        moved = self._move(overdue // gap + 1 if gap else UNLIMITED)
        self._due += gap * (self.taken - before)
        return moved

    def idle(self) -> None:
        early = -self._overdue() / 1e9
        if early > 0 and not self._waiting() and self.room():
            time.sleep(min(early, TICK))
        else:
            self.nap()

    def wind_down(self) -> None:
        super().wind_down()
        self.count = self.taken

    def result(self) -> dict[str, int]:
        return self._counts("sent")
