# cython: language_level=3, auto_pickle=False
"""The stock apps that nearly every packet meets, and that are therefore compiled."""

from niclab.graph.engine cimport App
from niclab.graph.link cimport Link
from pydriver.paths cimport RxPath, TxPath

from niclab.graph.engine import ANY
from pydriver import Batch, Extra
from pydriver.nic import Nic as Port


cdef class Pass(App):
    """Passes every packet on: the least that an app can do, and so the measure of what one costs."""

    cdef Link out

    def start(self):
        self.out = self.output["output"]

    cpdef push(self, Link link):
        link.forward(self.out)


cdef class Nic(App):
    """An open port. It sends what comes to `tx`, and what it receives comes out of `rx`."""

    inputs = ("tx",)
    outputs = ("rx",)
    optional = ("tx", "rx")
    patient = False  # sending does not depend on room for what is received

    cdef readonly object nic
    cdef RxPath rx
    cdef TxPath tx
    cdef Link out
    cdef object unwanted, counters

    def __init__(self, nic, int queue=0):
        if not isinstance(nic, Port):
            raise TypeError("Nic takes an open port, such as lab.open('a0'). Or call graph.open('a0').")
        self.nic, self.rx, self.tx = nic, nic.rx_path(queue), nic.tx_path(queue)
        self.unwanted = Batch(nic.pool)
        self.counters = nic.counters() if queue == 0 and nic.supports(Extra.COUNTERS) else None

    def start(self):
        self.nic.device.check_open()
        self.out = self.output.get("rx")

    cpdef pull(self):
        if self.out is not None:
            self.rx.receive_into(self.out.waiting, min(self.batch_size, self.out.room()))
        elif self.rx.receive(self.unwanted):  # or the far end would be held back
            self.drops["rx is not linked"] += self.unwanted.free()

    cpdef push(self, Link link):
        self.tx.send_from(link.waiting, link.waiting.count)  # What the ring has no room for stays.

    def done(self):
        return self.out is None

    def count_missed(self):
        """Add what the card has dropped to `drops`, if it says. That takes too long for every breath."""
        if self.counters is not None:
            before, self.counters = self.counters, self.nic.counters()
            new = self.counters - before
            if missed := new.rx_missed + new.rx_no_descriptor:
                self.drops["the receive ring was full"] += missed

    def figures(self):
        return {"sent": self.nic.stats.tx_packets, "received": self.nic.stats.rx_packets}


cdef class Sink(App):
    """Frees whatever comes. With `keep`, it first copies up to that many frames into `frames`."""

    inputs = ANY
    outputs = ()

    cdef readonly list frames
    cdef Py_ssize_t keep

    def __init__(self, Py_ssize_t keep=0):
        self.frames, self.keep = [], keep

    cpdef push(self, Link link):
        if self.keep and len(self.frames) < self.keep:
            self.frames += link.frames()[:self.keep - len(self.frames)]
        link.waiting.discard(link.waiting.count)
