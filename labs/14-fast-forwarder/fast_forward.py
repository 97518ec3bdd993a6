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
        self.table = table

    def forward(self) -> int:
        """Do one round, without waiting. Return how many packets the transmit path took."""
        # This works while the card keeps up, but it is very slow.
        sent = 0
        for _ in range(self.size):
            with Batch(self.rx.pool, 1) as batch:
                if self.rx.receive(batch) and (frame := translate(batch[0], self.table)):
                    batch[0] = frame
                    sent += self.tx.send(batch)
        return sent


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
        raise NotImplementedError("step 4: do the rounds of Forwarder, without the GIL")
