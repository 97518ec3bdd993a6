"""Lab 12: bringing up an 82599. README.md has the task, and registers.md describes the card."""

import time
from collections.abc import Callable

from niclab.labkit import Hardware, Memory
from pydriver.ixgbe.registers import (
    Ctrl,
    CtrlExt,
    DcaRxctrl,
    Dmatxctl,
    Fctrl,
    Rah,
    Rttdcs,
    Rxctrl,
    Rxdctl,
    Secrxctrl,
    Txdctl,
)
from pydriver.registers import Registers

COMMAND, BUS_MASTER = 0x04, 0x4  # a register of 2 bytes in configuration space, and one of its bits
DESCRIPTOR_SIZE = 16
ALL_CAUSES = 0x7FFF_FFFF
COUNTERS = "qprc", "qbrc_l", "qbrc_h", "qprdc", "rxmpc", "crcerrs", "gptc", "gotcl", "gotch"

# For step 5. `regs` does not have these: reach them through `bar`.
MCSTCTRL, MFE = 0x5090, 1 << 2
RAL, RAH, ENTRY_STRIDE, ENTRIES = 0xA200, 0xA204, 8, 16


class StuckError(Exception):
    """The card did not do what the driver waited for."""


def poll(done: Callable[[], object]) -> bool:
    """Call `done` up to 100 times, a millisecond apart, and return whether it became true."""
    for _ in range(100):
        if done():
            return True
        time.sleep(0.001)
    return False


def wait(done: Callable[[], object], what: str) -> None:
    """Like `poll`, but it raises StuckError if the time runs out."""
    if not poll(done):
        raise StuckError(f"timed out waiting for {what}")


class Adapter:
    """One port of an 82599."""

    def __init__(self, hardware: Hardware, regs: Registers) -> None:
        self.config, self.bar, self.regs = hardware.config, hardware.bar(0), regs

    def reset(self) -> None:
        """Stop the card, make it forget its last driver, and then let it reach memory."""
        # solution: step 1: mask interrupts, let DMA end, reset, mask again, allow DMA
        regs = self.regs
        regs.eimc = ALL_CAUSES
        regs.rxctrl &= ~Rxctrl.RXEN
        regs.ctrl |= Ctrl.MASTER_DISABLE
        poll(lambda: not regs.status.MASTER_ENABLED)  # if DMA never ends, a reset is still the best try
        regs.ctrl |= Ctrl.RST
        time.sleep(0.001)
        wait(lambda: not regs.ctrl.RST, "the reset")
        time.sleep(0.010)
        regs.eimc = ALL_CAUSES
        self.config.write(COMMAND, 2, self.config.read(COMMAND, 2) | BUS_MASTER)
        # end solution

    def wait_until_ready(self) -> bytes:
        """After a reset, wait until the card can be set up. Returns its address."""
        # solution: step 2: wait for the EEPROM and the DMA engine, and read the address
        regs = self.regs
        wait(lambda: regs.eec.AUTO_RD, "the EEPROM")
        wait(lambda: regs.rdrxctl.DMAIDONE, "the DMA engine")
        regs.ctrl_ext |= CtrlExt.NS_DIS
        return (regs.rah.RAH << 32 | regs.ral).to_bytes(6, "little")
        # end solution

    def link_speed(self) -> int:
        """In Mbit/s, or 0 without a link. It does not wait."""
        # solution: step 2: decode LINKS
        links = self.regs.links
        return {1: 100, 2: 1000, 3: 10_000}[links.SPEED] if links.UP else 0
        # end solution

    def start_receiver(self, rings: list[Memory]) -> None:
        """Start receive queue n on rings[n]. Every descriptor already has a buffer of 2 KiB."""
        # solution: step 3: what the queues share, then each queue, then RXEN
        regs = self.regs
        for index in range(len(regs.mta)):
            regs.mta[index] = 0
        regs.rdrxctl = regs.rdrxctl.replace(CRCSTRIP=1, RSCFRSTSIZE=0, RSCACKC=1, FCOE_WRFIX=1)
        regs.fctrl = Fctrl.BAM
        for n, ring in enumerate(rings):
            regs.srrctl[n] = regs.srrctl[n].replace(BSIZEPACKET=2, DESCTYPE=1, DROP_EN=1)
            regs.dca_rxctrl[n] &= ~DcaRxctrl.MUST_CLEAR
            self._start_rx_queue(n, ring)
        regs.secrxctrl |= Secrxctrl.RX_DIS
        wait(lambda: regs.secrxstat.SECRX_RDY, "the receive path to drain")
        regs.rxctrl |= Rxctrl.RXEN
        regs.secrxctrl &= ~Secrxctrl.RX_DIS
        # end solution

    def start_transmitter(self, rings: list[Memory]) -> None:
        """Start transmit queue n on rings[n], which is empty."""
        # solution: step 4: what the queues share, then TE, then each queue
        regs = self.regs
        regs.rttdcs |= Rttdcs.ARBDIS
        regs.dtxmxszrq = 0xFFF
        regs.txpbsize[0] = 160 << 10
        regs.txpbthresh[0] = 150
        regs.rttdcs &= ~Rttdcs.ARBDIS
        regs.dmatxctl |= Dmatxctl.TE
        for n, ring in enumerate(rings):
            regs.tdbal[n] = ring.device_address & 0xFFFF_FFFF
            regs.tdbah[n] = ring.device_address >> 32
            regs.tdlen[n] = ring.size
            regs.txdctl[n] = regs.txdctl[n].replace(PTHRESH=32, HTHRESH=1, ENABLE=1)
            wait(lambda n=n: regs.txdctl[n].ENABLE, f"transmit queue {n}")
        # end solution

    def accept(self, addresses: list[bytes]) -> None:
        """Receive for these addresses too, in place of those of the last call."""
        # solution: step 5: unicast addresses into RAL and RAH, groups into the MTA
        table, unicast = [0] * len(self.regs.mta), []
        for address in addresses:
            number = int.from_bytes(address, "little")
            if address[0] & 1:
                word, bit = divmod(number >> 36, 32)
                table[word] |= 1 << bit
            else:
                unicast.append(number)
        for entry in range(1, ENTRIES):  # entry 0 has the card's own address
            at = entry * ENTRY_STRIDE
            self.bar.write(RAH + at, 4, 0)  # or half of the old address and half of the new would be valid
            if unicast:
                number = unicast.pop()
                self.bar.write(RAL + at, 4, number & 0xFFFF_FFFF)
                self.bar.write(RAH + at, 4, number >> 32 | Rah.AV)
        for index, bits in enumerate(table):
            self.regs.mta[index] = bits
        self.bar.write(MCSTCTRL, 4, MFE)
        # end solution

    def replace_rx_ring(self, n: int, ring: Memory) -> None:
        """Move receive queue n, which is running, to another ring. The other queues go on."""
        # solution: step 6: stop the queue, and start it again
        regs = self.regs
        regs.rxdctl[n] &= ~Rxdctl.ENABLE
        wait(lambda: not regs.rxdctl[n].ENABLE, f"receive queue {n} to stop")
        time.sleep(100e-6)  # its last write to memory may still be on the bus
        regs.rdt[n] = 0
        self._start_rx_queue(n, ring)
        # end solution

    def stop_tx_queue(self, n: int) -> int:
        """Let transmit queue n drain, and stop it. Returns how many descriptors it never sent."""
        # solution: step 7: wait for the head, but not for ever, and then stop the queue
        regs = self.regs
        poll(lambda: regs.tdh[n] == regs.tdt[n])
        regs.txdctl[n] &= ~Txdctl.ENABLE
        wait(lambda: not regs.txdctl[n].ENABLE, f"transmit queue {n} to stop")
        return (regs.tdt[n] - regs.tdh[n]) % (regs.tdlen[n] // DESCRIPTOR_SIZE)
        # end solution

    def initialise(self, rx_rings: list[Memory], tx_rings: list[Memory]) -> bytes | None:
        """The whole sequence. Returns the card's address, or None if the card is stuck."""
        # solution: step 8: steps 1 to 4 and the counters; if the card is stuck, turn DMA off
        try:
            self.reset()
            address = self.wait_until_ready()
            for name in COUNTERS:
                self.regs[name].read()
            self.start_receiver(rx_rings)
            self.start_transmitter(tx_rings)
        except StuckError:
            self.config.write(COMMAND, 2, self.config.read(COMMAND, 2) & ~BUS_MASTER)
            return None
        return address
        # end solution

    # solution:
    def _start_rx_queue(self, n: int, ring: Memory) -> None:
        regs = self.regs
        regs.rdbal[n] = ring.device_address & 0xFFFF_FFFF
        regs.rdbah[n] = ring.device_address >> 32
        regs.rdlen[n] = ring.size
        regs.rxdctl[n] |= Rxdctl.ENABLE
        wait(lambda: regs.rxdctl[n].ENABLE, f"receive queue {n}")
        regs.rdt[n] = ring.size // DESCRIPTOR_SIZE - 1

    # end solution
