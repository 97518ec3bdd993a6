"""Lab 7: batching. README.md has the task; `niclab grade 07-batching` grades this file."""

from niclab.labkit import Packet, Pool, Port

NO_LIMIT = 65535


class Lane:
    """One direction of the forwarder."""

    def __init__(self, source: Port, destination: Port) -> None:
        self.source = source
        self.destination = destination
        self.held: list[Packet] = []  # received, and not yet taken by the destination; oldest first
        # solution:
        self.due: list[int] = []  # for each of them, the round in which it has waited long enough
        # starter: # Add what else you need to remember.
        # end solution


class Forwarder:
    """Sends what either port receives out of the other, unchanged and in order."""

    def __init__(
        self, left: Port, right: Port, pool: Pool, batch: int, patience: int = 0, backlog: int = 0
    ) -> None:
        self.lanes = [Lane(left, right), Lane(right, left)]
        self.pool = pool
        self.batch = batch
        self.patience = patience  # for step 5
        self.backlog = backlog  # for step 6
        self.drops = 0
        # solution:
        self.round = 0
        # end solution

    def dropped(self) -> int:
        """How many packets it has dropped so far."""
        return self.drops

    def forward(self, budget: int = NO_LIMIT) -> int:
        """Do one round in both directions, without waiting. Return how many packets the ports took."""
        # solution: step 1: for each lane, send on what its source has received
        sent = 0
        for lane in self.lanes:
            self._receive(lane)
            sent += self._send(lane, budget - sent)
            self._trim(lane)
        self.lanes.reverse()  # whoever had the first call on the budget has the last one next time
        self.round += 1
        return sent
        # end solution

    # solution:
    def _receive(self, lane: Lane) -> None:
        # Without a backlog we take in only what we can keep. Then the source's ring fills, and that
        # holds back whoever sends to us.
        packets = lane.source.rx_batch(self.batch if self.backlog else self.batch - len(lane.held))
        lane.held += packets
        lane.due += [self.round + self.patience] * len(packets)

    def _send(self, lane: Lane, budget: int) -> int:
        worth_a_doorbell = len(lane.held) >= self.batch or (lane.due and lane.due[0] <= self.round)
        count = min(self.batch, budget) if worth_a_doorbell else 0
        # Even with nothing to send: only this call brings the buffers of sent frames back to the pool.
        taken = lane.destination.tx_batch(lane.held[:count])
        del lane.held[:taken], lane.due[:taken]
        return taken

    def _trim(self, lane: Lane) -> None:
        # The oldest go: they are the least use by now, and their sender learns of the jam soonest.
        while self.backlog and len(lane.held) > self.backlog:
            lane.held.pop(0).free()
            lane.due.pop(0)
            self.drops += 1

    # end solution
