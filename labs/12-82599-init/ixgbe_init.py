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
        raise NotImplementedError("step 1: mask interrupts, let DMA end, reset, mask again, allow DMA")

    def wait_until_ready(self) -> bytes:
        """After a reset, wait until the card can be set up. Returns its address."""
        raise NotImplementedError("step 2: wait for the EEPROM and the DMA engine, and read the address")

    def link_speed(self) -> int:
        """In Mbit/s, or 0 without a link. It does not wait."""
        raise NotImplementedError("step 2: decode LINKS")

    def start_receiver(self, rings: list[Memory]) -> None:
        """Start receive queue n on rings[n]. Every descriptor already has a buffer of 2 KiB."""
        raise NotImplementedError("step 3: what the queues share, then each queue, then RXEN")

    def start_transmitter(self, rings: list[Memory]) -> None:
        """Start transmit queue n on rings[n], which is empty."""
        raise NotImplementedError("step 4: what the queues share, then TE, then each queue")

    def accept(self, addresses: list[bytes]) -> None:
        """Receive for these addresses too, in place of those of the last call."""
        raise NotImplementedError("step 5: unicast addresses into RAL and RAH, groups into the MTA")

    def replace_rx_ring(self, n: int, ring: Memory) -> None:
        """Move receive queue n, which is running, to another ring. The other queues go on."""
        raise NotImplementedError("step 6: stop the queue, and start it again")

    def stop_tx_queue(self, n: int) -> int:
        """Let transmit queue n drain, and stop it. Returns how many descriptors it never sent."""
        raise NotImplementedError("step 7: wait for the head, but not for ever, and then stop the queue")

    def initialise(self, rx_rings: list[Memory], tx_rings: list[Memory]) -> bytes | None:
        """The whole sequence. Returns the card's address, or None if the card is stuck."""
        raise NotImplementedError("step 8: steps 1 to 4 and the counters; if the card is stuck, turn DMA off")
