"""Lab 11: a driver for Intel's e1000. README.md has the task, and registers.md describes the card."""

from collections import deque

from niclab.labkit import Buffer, Hardware, Memory, Packet, Pool, read_barrier, write_barrier
from pydriver.deadline import wait_until

# Name the registers and bits that you use here.


class E1000:
    """One card. Each of its two rings has `size` descriptors."""

    def __init__(self, hardware: Hardware, pool: Pool, size: int) -> None:
        self.hardware, self.pool, self.size = hardware, pool, size
        self.bar = hardware.bar(0)
        self.reset()
        self.start_transmitter()
        self.start_receiver()

    def reset(self) -> None:
        """Make the card forget its last driver, and then let it reach memory."""
        raise NotImplementedError("step 1: reset the card")

    def mac(self) -> bytes:
        """The card's own address, from its EEPROM."""
        raise NotImplementedError("step 1: read the EEPROM")

    def start_transmitter(self) -> None:
        """Give the card an empty transmit ring, and switch transmission on."""
        # Step 2.

    def tx_batch(self, packets: list[Packet]) -> int:
        """Call reclaim_sent. Then queue the first packets, as many as fit, and return how many."""
        raise NotImplementedError("step 2: describe each packet, and move the tail")

    def reclaim_sent(self) -> int:
        """Free the packets that the card has sent, and return how many it still has."""
        return 0  # Step 3.

    def frames_sent(self) -> int:
        """How many frames have left since the driver started, by the card's own count."""
        raise NotImplementedError("step 4: read the card's counter")

    def start_receiver(self) -> None:
        """Set the filter, give the card a ring of buffers, and switch reception on."""
        # Step 5.

    def rx_batch(self, limit: int) -> list[Packet]:
        """Return up to `limit` packets that have arrived, and give the card fresh buffers."""
        raise NotImplementedError("step 5: take the finished descriptors, and refill the ring")
