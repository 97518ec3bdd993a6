"""Lab 14 with two batches, so that a jam does not stop it from receiving, and with a table of whole tags."""

import cython
import numpy as np

if cython.compiled:
    from cython.cimports.pydriver.batch import Batch
    from cython.cimports.pydriver.paths import RxPath, TxPath
else:
    from pydriver import Batch, RxPath, TxPath


def new_tags(table: list[int]) -> np.ndarray:
    """For each of the 65,536 tags its successor, or 0."""
    vlans = np.tile(np.array(table, np.int32), 16)
    return np.where(vlans > 0, np.arange(65536) // 4096 * 4096 + vlans, 0).astype(np.int32)


class Forwarder:
    def __init__(self, rx: RxPath, tx: TxPath, table: list[int], size: int) -> None:
        self.rx, self.tx, self.tags = rx, tx, new_tags(table)
        self.fresh, self.ready = Batch(rx.pool, size), Batch(rx.pool, size)

    def forward(self) -> int:
        self.rx.receive(self.fresh, self.ready.room)
        rows = self.fresh.headers
        tagged = (rows[:, 12] == 0x81) & (rows[:, 13] == 0)
        tags = self.tags[rows[:, 14].astype(int) * 256 + rows[:, 15]]
        rows[tagged, 14], rows[tagged, 15] = np.divmod(tags[tagged], 256)
        self.fresh.move_to(self.ready, ~tagged | (tags > 0) & (self.fresh.lengths >= 18))
        self.fresh.free()
        return self.tx.send(self.ready)


@cython.cclass
class CompiledForwarder:
    rx: RxPath
    tx: TxPath
    fresh: Batch
    ready: Batch
    tags: cython.int[65536]

    def __init__(self, rx: RxPath, tx: TxPath, table: list[int], size: int) -> None:
        self.rx, self.tx, self.tags = rx, tx, new_tags(table).tolist()
        self.fresh, self.ready = Batch(rx.pool, size), Batch(rx.pool, size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def keep(self, frame: cython.p_uchar, length: cython.int) -> cython.bint:
        if frame[12] * 256 + frame[13] != 0x8100:
            return True
        tag: cython.int = self.tags[frame[14] * 256 + frame[15]] if length >= 18 else 0
        frame[14], frame[15] = tag >> 8, tag & 255
        return tag != 0

    def run(self, rounds: cython.long) -> int:
        sent: cython.long = 0
        with cython.nogil:
            while rounds > 0:
                rounds -= 1
                self.rx.receive_into(self.fresh, self.ready.capacity - self.ready.count)
                while self.fresh.count:
                    if self.keep(self.fresh.slots[0].data, self.fresh.slots[0].length):
                        self.fresh.move(self.ready, 1)
                    else:
                        self.fresh.discard(1)
                sent += self.tx.send_from(self.ready, self.ready.capacity)
        return sent
