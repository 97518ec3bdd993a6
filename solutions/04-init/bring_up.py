"""Lab 4: initialisation. README.md has the task; `niclab grade 04-init` grades this file."""

import time
from typing import NamedTuple

from niclab.labkit import Feature, Hardware, Memory, Region, Status

COMMAND, BUS_MASTER = 0x04, 0x4  # a register of 2 bytes in configuration space, and one of its bits
NO_VECTOR = 0xFFFF

# The common structure (VirtIO 1.2, 4.1.4.3): offsets and widths, for calls like common.read(*QUEUE_SIZE).
DEVICE_FEATURE_SELECT = 0x00, 4
DEVICE_FEATURE = 0x04, 4
DRIVER_FEATURE_SELECT = 0x08, 4
DRIVER_FEATURE = 0x0C, 4
DEVICE_STATUS = 0x14, 1
QUEUE_SELECT = 0x16, 2
QUEUE_SIZE = 0x18, 2
QUEUE_MSIX_VECTOR = 0x1A, 2
QUEUE_ENABLE = 0x1C, 2
QUEUE_NOTIFY_OFF = 0x1E, 2
QUEUE_DESC = 0x20, 8
QUEUE_DRIVER = 0x28, 8
QUEUE_DEVICE = 0x30, 8

# For step 4: a feature on the left needs at least one of the features on its right (5.1.3.1).
HOST_TSO4, HOST_TSO6, HOST_ECN = 1 << 11, 1 << 12, 1 << 13
NEEDS = {
    Feature.CTRL_MAC_ADDR: Feature.CTRL_VQ,
    Feature.CTRL_RX: Feature.CTRL_VQ,
    Feature.CTRL_VLAN: Feature.CTRL_VQ,
    HOST_ECN: HOST_TSO4 | HOST_TSO6,
    HOST_TSO4: Feature.CSUM,
    HOST_TSO6: Feature.CSUM,
}


class Rings(NamedTuple):
    """A queue that is enabled."""

    size: int
    memory: Memory
    doorbell: int  # its offset in the notify structure


class Ready(NamedTuple):
    """A device that is running."""

    features: int
    queues: list[Rings]


class Setup:
    """Takes one device from whatever state it is in to DRIVER_OK."""

    def __init__(self, hardware: Hardware, common: Region, notify_off_multiplier: int) -> None:
        self.hardware = hardware
        self.config = hardware.config
        self.common = common
        self.notify_off_multiplier = notify_off_multiplier

    def start(self) -> bool:
        """Reset the device, allow DMA, and set ACKNOWLEDGE and DRIVER. False if the reset never ends."""
        # solution: step 1: reset and wait, then bus mastering, ACKNOWLEDGE and DRIVER
        self.common.write(*DEVICE_STATUS, 0)
        for _ in range(100):
            if self.common.read(*DEVICE_STATUS) == 0:  # 4.1.4.3.2: until then it may use its old rings
                self.config.write(COMMAND, 2, self.config.read(COMMAND, 2) | BUS_MASTER)
                self._add_status(Status.ACKNOWLEDGE)
                self._add_status(Status.DRIVER)
                return True
            time.sleep(0.001)
        return False
        # end solution

    def negotiate(self, wanted: int) -> int | None:
        """Accept those of the wanted features that are offered, and return them. None if it refuses."""
        # solution: step 2: read the offer, write your choice, and set FEATURES_OK
        features = 0
        for word in (0, 1):
            self.common.write(*DEVICE_FEATURE_SELECT, word)
            features |= self.common.read(*DEVICE_FEATURE) << 32 * word
        features &= wanted
        # Dropping one feature can take the ground from under another.
        while orphans := [each for each, needs in NEEDS.items() if features & each and not features & needs]:
            features -= sum(orphans)
        for word in (0, 1):
            self.common.write(*DRIVER_FEATURE_SELECT, word)
            self.common.write(*DRIVER_FEATURE, features >> 32 * word & 0xFFFF_FFFF)
        self._add_status(Status.FEATURES_OK)
        return features if self.common.read(*DEVICE_STATUS) & Status.FEATURES_OK else None
        # end solution

    def initialise(self, required: int, optional: list[int], size: int, vectors: list[int]) -> Ready | None:
        """The whole sequence, with one queue for each of `vectors`. None if the device cannot be used."""
        # solution: step 3: start, negotiate, set the queues up, and set DRIVER_OK
        features = None
        for kept in reversed(range(len(optional) + 1)):
            if not self.start():  # after a refusal, only a reset opens the negotiation again
                self._stop_dma()  # a device in reset takes no writes, so it cannot be told FAILED
                return None
            if (features := self.negotiate(required | sum(optional[:kept]))) is not None:
                break
        if features is not None and features & required == required:
            queues = [self._add_queue(index, size, vector) for index, vector in enumerate(vectors)]
            if all(queues):
                self._add_status(Status.DRIVER_OK)
                return Ready(features, queues)
        self._add_status(Status.FAILED)
        self._stop_dma()
        return None
        # end solution

    # solution:
    def _add_status(self, bit: int) -> None:
        self.common.write(*DEVICE_STATUS, self.common.read(*DEVICE_STATUS) | bit)

    def _stop_dma(self) -> None:
        self.config.write(COMMAND, 2, self.config.read(COMMAND, 2) & ~BUS_MASTER)

    def _add_queue(self, index: int, size: int, vector: int) -> Rings | None:
        common = self.common
        common.write(*QUEUE_SELECT, index)
        size = min(size, common.read(*QUEUE_SIZE))
        if size == 0:
            return None
        common.write(*QUEUE_MSIX_VECTOR, vector)
        if common.read(*QUEUE_MSIX_VECTOR) != vector:  # 4.1.5.1.2: a refusal shows only on reading back
            return None
        avail = 16 * size
        used = avail + 6 + 2 * size
        used += -used % 4096
        memory = self.hardware.alloc_dma(used + 6 + 8 * size)
        common.write(*QUEUE_SIZE, size)
        common.write(*QUEUE_DESC, memory.device_address)
        common.write(*QUEUE_DRIVER, memory.device_address + avail)
        common.write(*QUEUE_DEVICE, memory.device_address + used)
        common.write(*QUEUE_ENABLE, 1)  # last: it makes the device take the other values (4.1.4.3.2)
        return Rings(size, memory, common.read(*QUEUE_NOTIFY_OFF) * self.notify_off_multiplier)

    # end solution
