"""Lab 13: the 82599's rings. README.md has the task; `niclab grade 13-82599-rings` grades this file."""

from collections import deque

from niclab.labkit import Buffer, Memory, Packet, Pool, read_barrier, write_barrier
from niclab.labkit.ixgbe import DESCRIPTOR_SIZE, RxDescriptor, RxStatus, Tail, TxCommand, TxDescriptor


class Transmitter:
    """The driver's half of one transmit queue. The ring is empty, with head and tail at 0."""

    def __init__(self, ring: Memory, tdt: Tail, pool: Pool) -> None:
        self.size = ring.size // DESCRIPTOR_SIZE
        self.desc: list[TxDescriptor] = TxDescriptor.array(ring, 0, self.size)
        self.tdt, self.pool = tdt, pool
        self.tail = 0  # the next slot to fill
        self.clean = 0  # the oldest slot that the card has
        self.head: Memory | None = None  # for step 8
        # Add what else you need to remember.

    def tx_batch(self, packets: list[Packet]) -> int:
        """Call reclaim_sent. Then queue the first packets, as many as fit, and return how many."""
        raise NotImplementedError("steps 1 and 2: describe each packet, and move the tail")

    def reclaim_sent(self) -> int:
        """Free the packets that the card has reported as sent, and return how many packets it still has."""
        return 0  # Write this in step 3. Steps 1 and 2 pass without it.

    def tx_chain(self, pieces: list[Packet]) -> bool:
        """Call reclaim_sent. Then queue these packets as one frame. If there is no room, return False."""
        raise NotImplementedError("step 6: one descriptor for each piece")

    def use_head_write_back(self, head: Memory) -> None:
        """Called before the first frame, if the card reports into these 4 bytes and sets no DD."""
        self.head = head


class Receiver:
    """The driver's half of one receive queue. The ring is empty, with head and tail at 0."""

    def __init__(self, ring: Memory, rdt: Tail, pool: Pool) -> None:
        self.size = ring.size // DESCRIPTOR_SIZE
        self.desc: list[RxDescriptor] = RxDescriptor.array(ring, 0, self.size)
        self.rdt, self.pool = rdt, pool
        self.tail = 0  # the next slot to fill
        self.clean = 0  # the oldest slot that the card has
        # Add what else you need to remember.

    def refill(self) -> None:
        """Give the card as many buffers as the ring takes and the pool has."""
        raise NotImplementedError("step 4: describe empty buffers, and move the tail")

    def rx_batch(self, limit: int) -> list[Packet]:
        """Return up to `limit` frames that have arrived, and refill. Every frame fits one buffer."""
        raise NotImplementedError("step 4: take the descriptors that have DD, and refill")

    def rx_chain(self) -> list[Packet]:
        """Return the pieces of the next frame, or none if it has not arrived whole, and refill."""
        raise NotImplementedError("step 7: gather descriptors up to EOP, and refill")
