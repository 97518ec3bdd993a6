"""Lab 8: interrupts. README.md has the task; `niclab grade 08-interrupts` grades this file."""

from niclab.labkit import AvailFlags, Feature, Interrupt, Packet, Port, Queue, full_barrier


class Waker:
    """Sleeps until frames have arrived. `queues[n]` is the receive queue that `ports[n]` reads."""

    def __init__(self, queues: list[Queue], ports: list[Port], interrupt: Interrupt) -> None:
        self.cards = list(zip(queues, ports, strict=True))
        self.interrupt = interrupt  # one for all the cards
        # In step 2, turn interrupts off here.

    def wait(self, frames: int = 1) -> bool:
        """Sleep until some queue has `frames` frames to be read (True), or a sleep times out (False)."""
        raise NotImplementedError("step 1: ask for interrupts, and sleep unless a frame is there")

    def receive(self, budget: int) -> list[Packet]:
        """Return up to `budget` packets from all the ports. Sleep only if there are none."""
        raise NotImplementedError("step 7: poll the ports in turn, and wait only if all of them are empty")
