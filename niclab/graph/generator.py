"""The stock app that makes packets, from the traffic generator's flows."""

import math
from typing import Any

from niclab.apps.pacer import Pacer
from niclab.graph.engine import App
from niclab.graph.errors import GraphError
from niclab.traffic.flows import FIRST_STREAM, Flow, Traffic
from niclab.traffic.schedule import schedule
from niclab.units import parse_count

BLOCK = 2048  # frames that are made at a time


class Generator(App):
    """Brings in `count` frames of some flows, each at its rate and pattern, or as fast as they are taken.

    A Scapy packet stands for a flow of just that packet.
    """

    inputs = ()

    def __init__(self, *flows: Any, count: int | str | None = None) -> None:
        self.flows = [each if isinstance(each, Traffic) else Flow(each, numbered=False) for each in flows]
        self.flows = self.flows or [Flow()]
        if len(paced := {flow.paced for flow in self.flows}) > 1:
            raise GraphError("a flow with no rate would crowd out the others. Give a rate to all or to none.")
        self._paced = paced.pop()
        limit = math.inf if count is None else parse_count(str(count)) if count else 0
        self._blocks = schedule(self.flows, FIRST_STREAM, None, BLOCK, limit)
        self._block, self._next = next(self._blocks, None), 0

    def start(self) -> None:
        self._pacer = Pacer(lambda: self.now)

    def pull(self) -> None:
        if (block := self._block) is None:
            return
        stop = self._next + self.batch_size
        if self._paced:
            stop = min(
                stop, int(block.due.searchsorted(self._pacer.position(block.due[self._next]), "right"))
            )
        self._next += self.output["output"].batch.load(
            block.frames.rows, block.frames.lengths, self._next, stop
        )
        if self._next == len(block):
            self._block, self._next = next(self._blocks, None), 0

    def done(self) -> bool:
        return self._block is None
