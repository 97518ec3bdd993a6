"""Lab 16: an app for the graph. README.md has the task; `niclab grade 16-app` grades this file."""

import hashlib
from collections import Counter

from niclab.graph import ANY, App, Link

IPV4, TCP, UDP = b"\x08\x00", 6, 17
NO_FLOW, BUSY = "no flow", "server is busy"  # the reasons to give for a drop


def flow_of(frame: bytes) -> bytes | None:
    """Bytes that are equal for the frames of one flow and for no others, or None if the frame has no flow."""
    raise NotImplementedError("step 2: join the fields that make a flow")


class Balancer(App):
    """Spreads the flows that come from clients over servers. Each output leads to one server."""

    inputs = ("clients",)
    outputs = ANY
    patient = False  # the engine calls push() whether or not the outputs have room

    def __init__(self, backlog: int = 32) -> None:
        self.backlog = backlog  # for step 6

    def push(self, link: Link) -> None:
        """The engine calls this in each round in which packets wait on `link`."""
        raise NotImplementedError("step 1: forward what waits on the link")
