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
        raise NotImplementedError("step 1: reset and wait, then bus mastering, ACKNOWLEDGE and DRIVER")

    def negotiate(self, wanted: int) -> int | None:
        """Accept those of the wanted features that are offered, and return them. None if it refuses."""
        raise NotImplementedError("step 2: read the offer, write your choice, and set FEATURES_OK")

    def initialise(self, required: int, optional: list[int], size: int, vectors: list[int]) -> Ready | None:
        """The whole sequence, with one queue for each of `vectors`. None if the device cannot be used."""
        raise NotImplementedError("step 3: start, negotiate, set the queues up, and set DRIVER_OK")
