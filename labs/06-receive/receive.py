"""Lab 6: receive. README.md has the task; `niclab grade 06-receive` grades this file."""

from niclab.labkit import (
    HEADER_SIZE,
    HEADROOM,
    MAX_FRAME,
    Buffer,
    DescriptorFlags,
    Feature,
    Packet,
    Pool,
    Queue,
    UsedFlags,
    full_barrier,
    read_barrier,
    write_barrier,
)

FULL_SPAN = HEADER_SIZE + MAX_FRAME  # the header, and the longest frame that a buffer holds


class Receiver:
    """The driver's half of one receive queue. The card has no buffers until the first `refill`."""

    def __init__(self, queue: Queue, pool: Pool, threshold: int = 1, span: int = FULL_SPAN) -> None:
        self.queue = queue
        self.pool = pool
        self.threshold = threshold  # for step 5
        self.span = span  # the bytes that one descriptor covers: FULL_SPAN until step 6
        # The queue is empty, but it may have been used before: its indices may not be 0.
        self.next_avail = queue.avail.idx
        self.last_used = queue.used.idx
        self.free = list(range(queue.size))  # the descriptors that the card does not have
        # Add what else you need to remember.

    def rx_position(self) -> int:
        """The index of the next used element to be read. Lab 8 needs it."""
        return self.last_used

    def refill(self) -> int:
        """Give the card empty buffers, and return how many."""
        raise NotImplementedError("step 1: give each free descriptor a buffer, publish, and notify the card")

    def rx_batch(self, limit: int) -> list[Packet]:
        """Return up to `limit` packets that have arrived, without waiting, and refill."""
        raise NotImplementedError("step 2: take the used buffers, make packets of them, and refill")
