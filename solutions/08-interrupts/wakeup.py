"""Lab 8: interrupts. README.md has the task; `niclab grade 08-interrupts` grades this file."""

from niclab.labkit import AvailFlags, Feature, Interrupt, Packet, Port, Queue, full_barrier


class Waker:
    """Sleeps until frames have arrived. `queues[n]` is the receive queue that `ports[n]` reads."""

    def __init__(self, queues: list[Queue], ports: list[Port], interrupt: Interrupt) -> None:
        self.cards = list(zip(queues, ports, strict=True))
        self.interrupt = interrupt  # one for all the cards
        # solution:
        self._switch_off()
        # starter: # In step 2, turn interrupts off here.
        # end solution

    def wait(self, frames: int = 1) -> bool:
        """Sleep until some queue has `frames` frames to be read (True), or a sleep times out (False)."""
        # solution: step 1: ask for interrupts, and sleep unless a frame is there
        self._switch_on(frames)
        # The order is the whole trick. A frame that came before the cards saw our wish raised no
        # interrupt, so we look after that. One that comes after the look ends the sleep.
        full_barrier()
        while not (ready := self._ready(frames)) and self.interrupt.sleep():
            self.interrupt.acknowledge()  # before the look, or it could wipe out news of a later frame
        self._switch_off()
        return ready
        # end solution

    def receive(self, budget: int) -> list[Packet]:
        """Return up to `budget` packets from all the ports. Sleep only if there are none."""
        # solution: step 7: poll the ports in turn, and wait only if all of them are empty
        packets = self._poll(budget)
        if not packets and self.wait():
            packets = self._poll(budget)
        return packets
        # end solution

    # solution:
    def _poll(self, budget: int) -> list[Packet]:
        packets: list[Packet] = []
        for _, port in self.cards:
            packets += port.rx_batch(budget - len(packets))
        if packets:  # a flooded card must not always have the first call on the budget
            self.cards.append(self.cards.pop(0))
        return packets

    def _ready(self, frames: int) -> bool:
        return any((queue.used.idx - port.rx_position()) & 0xFFFF >= frames for queue, port in self.cards)

    def _switch_on(self, frames: int) -> None:
        for queue, port in self.cards:
            if queue.features & Feature.EVENT_IDX:  # 2.7.7: the index that the last of the frames will fill
                queue.used_event = (port.rx_position() + frames - 1) & 0xFFFF
            else:
                queue.avail.flags = 0

    def _switch_off(self) -> None:
        # No barrier: if a card sees this late, that costs one needless interrupt and loses nothing.
        for queue, port in self.cards:
            if queue.features & Feature.EVENT_IDX:  # there is no "never", but this is 65,535 frames away
                queue.used_event = (port.rx_position() - 1) & 0xFFFF
            else:
                queue.avail.flags = AvailFlags.NO_INTERRUPT

    # end solution
