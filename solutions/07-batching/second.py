"""Built differently: both directions receive before either sends, each packet counts its own age, the
ports are swept at the start of a round, and the budget goes first to the direction that has sent less."""

from collections import deque

from niclab.labkit import Packet, Pool, Port


class Forwarder:
    def __init__(
        self, left: Port, right: Port, pool: Pool, batch: int, patience: int = 0, backlog: int = 0
    ) -> None:
        self.ports, self.pool = (left, right), pool
        self.batch, self.patience, self.backlog = batch, patience, backlog
        self.queues: list[deque[tuple[Packet, int]]] = [deque(), deque()]
        self.totals = [0, 0]
        self.lost = 0

    def dropped(self) -> int:
        return self.lost

    def forward(self, budget: int = 65535) -> int:
        for port in self.ports:
            port.tx_batch([])
        for side, port in enumerate(self.ports):
            queue = self.queues[side] = deque((packet, age + 1) for packet, age in self.queues[side])
            if room := self.batch - (0 if self.backlog else len(queue)):
                queue.extend((packet, 0) for packet in port.rx_batch(room))
        before = sum(self.totals)
        for side in sorted((0, 1), key=lambda side: self.totals[side]):
            queue = self.queues[side]
            if len(queue) >= self.batch or any(age >= self.patience for _, age in queue):
                offer = [packet for packet, _ in queue][: min(budget, self.batch)]
                for _ in range(self.ports[1 - side].tx_batch(offer)):
                    queue.popleft()
                    self.totals[side] += 1
                    budget -= 1
            for _ in range(len(queue) - self.backlog if self.backlog else 0):
                queue.popleft()[0].free()
                self.lost += 1
        return sum(self.totals) - before
