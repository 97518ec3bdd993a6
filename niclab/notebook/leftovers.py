"""Freeing the DMA memory that a cell allocated, once that cell has run again and no card can reach it."""

from functools import partial

from niclab.notebook import activity
from pydriver import Device, Memory
from pydriver.dma import HUGE_PAGE
from pydriver.platform import Platform

REASON = "this memory is from an earlier run of its cell. Run the cells between that cell and this one again."


class Leftovers:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._known: set[Memory] = set()
        self._old: list[tuple[set[Memory], list[Device]]] = []  # with the cards that may know their addresses

    def note(self) -> None:
        """What is new belongs to the cell that is ending."""
        # The pool takes whole pages, and keeps them for all later cells.
        blocks = {block for block in self._platform.dma.blocks if block.size < HUGE_PAGE}
        if new := blocks - self._known:
            activity.on_rerun(partial(self._outdate, new))
        self._known = blocks

    def _outdate(self, blocks: set[Memory]) -> None:
        self._old.append((blocks, list(self._platform.devices.values())))
        self.free()

    def free(self) -> None:
        """Closing a port resets its card, which then knows no address."""
        for entry in [each for each in self._old if all(device.closed for device in each[1])]:
            self._old.remove(entry)
            for block in () if self._platform.closed else entry[0].intersection(self._platform.dma.blocks):
                block.close(REASON)
                self._platform.dma.free(block)
