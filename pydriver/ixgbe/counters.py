"""The card's own counters (4.6.5). A read clears them, so the totals are kept here.

The byte counters have 36 bits and stop when they are full, which at 10 Gbit/s takes 55 seconds.
"""

import threading

from pydriver.device import Device
from pydriver.extras import Counters
from pydriver.ixgbe.rings import CRC_SIZE


class Totals:
    def __init__(self, device: Device) -> None:
        self._device, self._regs = device, device.regs
        self._lock = threading.Lock()  # any queue's thread may ask
        self._total = Counters()
        self._take()  # what they hold now is not ours

    def read(self) -> Counters:
        with self._lock:
            self._total += self._take()
            return self._total

    def _take(self) -> Counters:
        regs = self._regs
        # After a reset every queue counts in the first set of queue counters. The port's own counter of
        # received frames is of less use: it includes those that were dropped for lack of room.
        rx_packets = regs.qprc.read()
        rx_bytes = regs.qbrc_l.read() | regs.qbrc_h.read() << 32  # the low half must be read first
        rx_no_descriptor = regs.qprdc.read()
        rx_missed = regs.rxmpc.read()
        rx_crc_errors = regs.crcerrs.read()
        tx_packets = regs.gptc.read()
        tx_bytes = (regs.gotcl.read() | regs.gotch.read() << 32) - CRC_SIZE * tx_packets
        self._device.check_alive()  # a card that is gone reads as all ones, just like a full counter
        counts = rx_packets, rx_bytes, rx_crc_errors, rx_missed, rx_no_descriptor, tx_packets, tx_bytes
        return Counters(*map(int, counts))
