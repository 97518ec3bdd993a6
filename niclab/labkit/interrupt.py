"""What a driver sleeps on."""

import os
import select
from collections.abc import Iterable
from contextlib import suppress

from niclab.labkit.card import Card
from niclab.labkit.supplied import Supplied, offered


class Interrupt(Supplied):
    """One interrupt, shared by `cards`. Once a card has raised it, it stays raised until acknowledged."""

    def __init__(self, cards: Iterable[Card], timeout: float = 1.0) -> None:
        self.timeout = timeout  # of one sleep, in seconds
        self._fds: list[int] = []
        self._poller = select.poll()
        for card in cards:
            if card.interrupt_fd is None:
                raise ValueError(f"{card.device.name} cannot interrupt: use bring_up(..., interrupts=True)")
            self.listen(card.interrupt_fd)
        self._seal()

    def listen(self, fd: int) -> None:
        """Add one of `device.interrupts()`, for a card that the kit does not bring up."""
        self._fds.append(fd)
        self._poller.register(fd, select.POLLIN)

    @offered
    def sleep(self) -> bool:
        """Sleep until the interrupt is raised, which it may be already. False if the time ran out."""
        return any(events & select.POLLIN for _, events in self._poller.poll(1000 * self.timeout))

    @offered
    def acknowledge(self) -> None:
        """Lower the interrupt, however often it was raised."""
        for fd in self._fds:
            with suppress(BlockingIOError):
                os.read(fd, 4096)
