"""Built differently: the free descriptors are a queue, chains are built backwards and freed by walking
them, the indices never wrap in Python, and the doorbell rule is the specification's own formula.
Like the reference driver, it keeps buffers and not packets."""

from collections import deque

from niclab.labkit import Buffer, Descriptor, Feature, Memory, Packet, Pool, Queue, full_barrier


class Transmitter:
    def __init__(self, queue: Queue, pool: Pool, tables: Memory) -> None:
        self.q, self.pool, self.tables = queue, pool, tables
        self.spare = deque(range(queue.size))
        self.offered = self.announced = self.done = queue.avail.idx
        self.owner: list[Buffer | None] = [None] * queue.size
        self.rest: dict[int, list[Buffer]] = {}

    def reclaim_sent(self) -> int:
        while self.q.used.idx != self.done % 65536:
            full_barrier()
            number = self.q.used_ring[self.done % self.q.size].id
            for buffer in self.rest.pop(number, []):
                self.pool.put(buffer)
            while True:
                if buffer := self.owner[number]:
                    self.pool.put(buffer)
                self.owner[number] = None
                self.spare.append(number)
                if not self.q.desc[number].flags & 1:
                    break
                number = self.q.desc[number].next
            self.done += 1
        return self.offered - self.done

    def tx_batch(self, packets: list[Packet]) -> int:
        self.reclaim_sent()
        sent = 0
        while sent < len(packets) and self.add(packets[sent : sent + 1]):
            sent += 1
        self.publish()
        return sent

    def tx_chain(self, pieces: list[Packet]) -> bool:
        self.reclaim_sent()
        fits = self.add(pieces)
        self.publish()
        return fits

    def add(self, pieces: list[Packet]) -> bool:
        spans = [(piece.device_address, len(piece)) for piece in pieces]
        spans[0] = (spans[0][0] - 12, spans[0][1] + 12)
        indirect = len(pieces) > 1 and self.q.features & Feature.INDIRECT_DESC
        if len(self.spare) < (1 if indirect else len(pieces)):
            return False
        buffers = [self.pool.hand_to_card(packet=piece)[0] for piece in pieces]
        buffers[0].clear_headroom(length=12)
        if indirect:
            head = self.spare.popleft()
            for n, (address, length) in enumerate(spans):
                entry = Descriptor(self.tables, 128 * head + 16 * n)
                entry.addr, entry.len, entry.flags, entry.next = address, length, n + 1 < len(spans), n + 1
            entry = self.q.desc[head]
            entry.addr, entry.len, entry.flags = self.tables.device_address + 128 * head, 16 * len(spans), 4
            self.rest[head] = buffers
        else:
            head = flags = 0
            for buffer, (address, length) in reversed(list(zip(buffers, spans, strict=True))):
                entry = self.q.desc[number := self.spare.popleft()]
                entry.addr, entry.len, entry.flags, entry.next = address, length, flags, head
                self.owner[number], head, flags = buffer, number, 1
        self.q.avail_ring[self.offered % self.q.size].id = head
        self.offered += 1
        return True

    def publish(self) -> None:
        old, new = self.announced, self.offered
        if old == new:
            return
        full_barrier()
        self.q.avail.idx = new % 65536
        full_barrier()
        self.announced = new
        if self.q.features & Feature.EVENT_IDX:
            if (new - self.q.avail_event - 1) % 65536 < new - old:
                self.q.notify()
        elif self.q.used.flags == 0:
            self.q.notify()
