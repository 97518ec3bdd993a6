"""Lab 14: a fast forwarder. README.md has the task; `niclab grade 14-fast-forwarder` grades this file."""

import cython
import numpy as np

if cython.compiled:  # the same classes, with what their .pxd files declare
    from cython.cimports.pydriver.batch import Batch
    from cython.cimports.pydriver.paths import RxPath, TxPath
    from cython.cimports.pydriver.pool import RawPacket, packet_free
else:
    from pydriver import Batch, RxPath, TxPath


def translate(frame: bytes, table: list[int]) -> bytes | None:
    """The rule, for one frame: what is to be sent, or None if it is to be dropped."""
    if frame[12:14] != b"\x81\x00":
        return frame
    if len(frame) < 18:
        return None
    tag = int.from_bytes(frame[14:16], "big")
    vlan = table[tag & 0x0FFF]
    return frame[:14] + (tag & 0xF000 | vlan).to_bytes(2, "big") + frame[16:] if vlan else None


class Forwarder:
    """Steps 1 to 3. The grader interprets it."""

    def __init__(self, rx: RxPath, tx: TxPath, table: list[int], size: int) -> None:
        self.rx, self.tx, self.size = rx, tx, size
        # solution:
        self.table = np.array(table, np.uint16)
        self.batch = Batch(rx.pool, size)
        # starter: self.table = table
        # end solution

    def forward(self) -> int:
        """Do one round, without waiting. Return how many packets the transmit path took."""
        # solution:
        # What is left in the batch has been translated, so nothing may join it.
        if not self.batch and self.rx.receive(self.batch):
            self._translate(self.batch)
        return self.tx.send(self.batch)
        # starter: # This works while the card keeps up, but it is very slow.
        # starter: sent = 0
        # starter: for _ in range(self.size):
        # starter:     with Batch(self.rx.pool, 1) as batch:
        # starter:         if self.rx.receive(batch) and (frame := translate(batch[0], self.table)):
        # starter:             batch[0] = frame
        # starter:             sent += self.tx.send(batch)
        # starter: return sent
        # end solution

    # solution:
    def _translate(self, batch: Batch) -> None:
        words = batch.headers.view(">u2")  # word 6 is the EtherType, and word 7 the tag
        tagged, tags = words[:, 6] == 0x8100, words[:, 7]
        vlans = self.table[tags & 0x0FFF]
        words[:, 7] = np.where(tagged, tags & 0xF000 | vlans, tags)
        batch.free(tagged & ((vlans == 0) | (batch.lengths < 18)))

    # end solution


@cython.cclass
class CompiledForwarder:
    """Steps 4 and 5. The grader compiles it."""

    rx: RxPath
    tx: TxPath
    batch: Batch
    table: cython.ushort[4096]

    def __init__(self, rx: RxPath, tx: TxPath, table: list[int], size: int) -> None:
        self.rx, self.tx, self.table = rx, tx, table
        self.batch = Batch(rx.pool, size)

    def run(self, rounds: cython.long) -> int:
        """Do `rounds` rounds, without waiting. Return how many packets the transmit path took in total."""
        # solution: step 4: do the rounds of Forwarder, without the GIL
        sent: cython.long = 0
        with cython.nogil:
            for _ in range(rounds):
                if not self.batch.count:
                    self.rx.receive_into(self.batch, self.batch.capacity)
                    self._translate()
                sent += self.tx.send_from(self.batch, self.batch.count)
        return sent
        # end solution

    # solution:
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1)  # or each caller would take the GIL, to ask whether it has raised
    def _translate(self) -> cython.int:
        """The packets that stay move up to the front of the batch, so that it has no holes."""
        kept: cython.int = 0
        i: cython.int
        for i in range(self.batch.count):
            packet: cython.pointer[RawPacket] = self.batch.slots[i]
            data: cython.p_uchar = packet.data
            if data[12] == 0x81 and data[13] == 0x00:
                vlan: cython.ushort = self.table[(data[14] & 0x0F) << 8 | data[15]]
                if packet.length < 18 or not vlan:
                    packet_free(self.batch.pool, packet)
                    continue
                data[14] = data[14] & 0xF0 | vlan >> 8
                data[15] = vlan & 0xFF
            self.batch.slots[kept] = packet
            kept += 1
        self.batch.count = kept
        return kept

    # end solution
