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
        # solution:
        self.lent: deque[Packet] = deque()  # those of the slots from `clean` up to `tail`
        self.reports: deque[int] = deque()  # the lent slots that have RS, oldest first
        # starter: # Add what else you need to remember.
        # end solution

    def tx_batch(self, packets: list[Packet]) -> int:
        """Call reclaim_sent. Then queue the first packets, as many as fit, and return how many."""
        # solution: steps 1 and 2: describe each packet, and move the tail
        self.reclaim_sent()
        count = min(len(packets), self._room())
        for packet in packets[:count]:
            self._describe([packet])
        if count:
            self._publish()
        return count
        # end solution

    def reclaim_sent(self) -> int:
        """Free the packets that the card has reported as sent, and return how many packets it still has."""
        # solution:
        if self.head is not None:
            end = self.head.read(0, 4)
        else:
            end = self.clean
            # The card works in order, so one DD speaks for all descriptors before it too.
            while self.reports and self.desc[self.reports[0]].command & TxCommand.DD:
                end = self.reports.popleft() + 1
        count = (end - self.clean) % self.size
        for _ in range(count):
            self.lent.popleft().free()
        self.clean = end % self.size
        return len(self.lent)
        # starter: return 0  # Write this in step 3. Steps 1 and 2 pass without it.
        # end solution

    def tx_chain(self, pieces: list[Packet]) -> bool:
        """Call reclaim_sent. Then queue these packets as one frame. If there is no room, return False."""
        # solution: step 6: one descriptor for each piece
        self.reclaim_sent()
        if len(pieces) > self._room():
            return False
        self._describe(pieces)
        self._publish()
        return True
        # end solution

    def use_head_write_back(self, head: Memory) -> None:
        """Called before the first frame, if the card reports into these 4 bytes and sets no DD."""
        self.head = head

    # solution:
    def _room(self) -> int:
        """One slot stays unused: with the tail on the head, a full ring would look like an empty one."""
        return self.size - 1 - len(self.lent)

    def _describe(self, pieces: list[Packet]) -> None:
        command = TxCommand.DTYP.insert(TxCommand.DEXT | TxCommand.IFCS, 3)
        command = TxCommand.PAYLEN.insert(command, sum(len(piece) for piece in pieces))
        for piece in pieces:
            descriptor = self.desc[self.tail]
            descriptor.addr = piece.device_address
            descriptor.command = command | len(piece)
            self.lent.append(piece)
            self.tail = (self.tail + 1) % self.size
        descriptor.command |= TxCommand.EOP

    def _publish(self) -> None:
        last = (self.tail - 1) % self.size
        self.desc[last].command |= TxCommand.RS
        if self.head is None:
            self.reports.append(last)
        write_barrier()
        self.tdt.write(self.tail)

    # end solution


class Receiver:
    """The driver's half of one receive queue. The ring is empty, with head and tail at 0."""

    def __init__(self, ring: Memory, rdt: Tail, pool: Pool) -> None:
        self.size = ring.size // DESCRIPTOR_SIZE
        self.desc: list[RxDescriptor] = RxDescriptor.array(ring, 0, self.size)
        self.rdt, self.pool = rdt, pool
        self.tail = 0  # the next slot to fill
        self.clean = 0  # the oldest slot that the card has
        # solution:
        self.lent: deque[Buffer] = deque()  # write-back destroys the address, so only this knows the buffer
        self.pieces: list[Packet] = []  # of a frame whose end has not come yet
        # starter: # Add what else you need to remember.
        # end solution

    def refill(self) -> None:
        """Give the card as many buffers as the ring takes and the pool has."""
        # solution: step 4: describe empty buffers, and move the tail
        before = self.tail
        while len(self.lent) < self.size - 1 and (buffer := self.pool.take()):
            self.desc[self.tail].addr = buffer.address
            self.desc[self.tail].status = 0  # or the DD of the last lap would pass for a new frame
            self.lent.append(buffer)
            self.tail = (self.tail + 1) % self.size
        if self.tail != before:
            write_barrier()
            self.rdt.write(self.tail)
        # end solution

    def rx_batch(self, limit: int) -> list[Packet]:
        """Return up to `limit` frames that have arrived, and refill. Every frame fits one buffer."""
        # solution: step 4: take the descriptors that have DD, and refill
        packets: list[Packet] = []
        while len(packets) < limit and (frame := self._next_frame()):
            packets += frame
        self.refill()
        return packets
        # end solution

    def rx_chain(self) -> list[Packet]:
        """Return the pieces of the next frame, or none if it has not arrived whole, and refill."""
        # solution: step 7: gather descriptors up to EOP, and refill
        pieces = self._next_frame()
        self.refill()
        return pieces
        # end solution

    # solution:
    def _next_frame(self) -> list[Packet]:
        # A slot that is not lent may still hold the DD of the last lap.
        while self.lent and (status := self.desc[self.clean].status) & RxStatus.DD:
            read_barrier()
            self.pieces.append(Packet(self.lent.popleft(), RxStatus.PKT_LEN.extract(status)))
            self.clean = (self.clean + 1) % self.size
            if status & RxStatus.EOP:  # only this descriptor says whether the frame is sound
                pieces, self.pieces = self.pieces, []
                if not status & RxStatus.RXE:
                    return pieces
                for piece in pieces:
                    piece.free()
        return []

    # end solution
