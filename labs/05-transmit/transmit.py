"""Lab 5: transmit. README.md has the task; `niclab grade 05-transmit` grades this file."""

from niclab.labkit import (
    HEADER_SIZE,
    Descriptor,
    DescriptorFlags,
    Feature,
    Memory,
    Packet,
    Pool,
    Queue,
    UsedFlags,
    full_barrier,
    read_barrier,
    write_barrier,
)

MAX_PIECES = 8


class Transmitter:
    """The driver's half of one transmit queue."""

    def __init__(self, queue: Queue, pool: Pool, tables: Memory) -> None:
        self.queue = queue
        self.pool = pool
        # For step 7: a table of MAX_PIECES descriptors for each descriptor of the queue.
        self.tables = [Descriptor.array(tables, n * MAX_PIECES * 16, MAX_PIECES) for n in range(queue.size)]
        self.tables_address = tables.device_address
        # The queue is empty, but it may have been used before: its indices may not be 0.
        self.next_avail = queue.avail.idx
        self.last_used = queue.used.idx
        self.free = list(range(queue.size))  # the descriptors that the card does not have
        # Add what else you need to remember.

    def tx_batch(self, packets: list[Packet]) -> int:
        """Call reclaim_sent. Then queue the first packets, as many as fit, and return how many."""
        raise NotImplementedError("steps 1 and 2: describe each packet, publish, and ring the doorbell")

    def reclaim_sent(self) -> int:
        """Free the packets that the card has sent, and return how many frames it still has."""
        return 0  # Write this in step 3. Steps 1 and 2 pass without it.

    def tx_chain(self, pieces: list[Packet]) -> bool:
        """Call reclaim_sent. Then queue these packets as one frame. If there is no room, return False."""
        raise NotImplementedError("step 5: one descriptor for each piece, linked into a chain")
