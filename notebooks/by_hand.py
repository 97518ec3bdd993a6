"""The bring-up of notebook 5, kept here so that the later notebooks can start where that one ends.

It is for modern VirtIO devices, and it leaves the rings empty: filling them is the notebooks' work.
"""

from niclab import Lab
from pydriver import Device, wait_until
from pydriver.virtio import Avail, AvailElement, Descriptor, Status, Used, UsedElement, find_structures

SIZE = 8
HEADER = 12  # the bytes before each frame
BUFFER = 2048


class Queue:
    """The three parts of one virtqueue, a buffer for each of its descriptors, and its doorbell."""

    def __init__(self, lab: Lab, index: int) -> None:
        self.index = index
        self.memory = memory = lab.alloc_dma(4096)
        self.desc = Descriptor.array(memory, 0, SIZE)
        self.avail = Avail(memory, 1024)
        self.avail_ring = AvailElement.array(memory, 1024 + 4, SIZE)
        self.used = Used(memory, 2048)
        self.used_ring = UsedElement.array(memory, 2048 + 4, SIZE)
        room = lab.alloc_dma(SIZE * BUFFER)
        self.buffers = [room.part(number * BUFFER, BUFFER) for number in range(SIZE)]

    def set_up(self, device: Device, vector: int | None = None) -> None:
        self.memory.write_bytes(0, bytes(4096))  # a device that was reset counts from 0 again
        regs = device.regs
        regs.queue_select = self.index
        regs.queue_size = SIZE
        regs.queue_desc = self.memory.device_address
        regs.queue_driver = self.memory.device_address + 1024
        regs.queue_device = self.memory.device_address + 2048
        if vector is not None:
            regs.queue_msix_vector = vector
        regs.queue_enable = 1

        notify = find_structures(device)["notify"]
        multiplier = device.config.read(notify.capability + 16, 4)
        self._bar = device.bar(notify.bar)
        self._doorbell = notify.offset + regs.queue_notify_off * multiplier

    def kick(self) -> None:
        self._bar.write(self._doorbell, 2, self.index)


class Card:
    """A port that is up, with the queues `rx` and `tx`."""

    def __init__(self, lab: Lab, port: str, interrupts: bool = False) -> None:
        self.device = lab.device(port)
        self.interrupt_fd = self.device.interrupts(1)[0] if interrupts else None
        self.rx, self.tx = Queue(lab, 0), Queue(lab, 1)
        self.restart()

    def restart(self) -> None:
        """Reset the card, and bring it up with empty rings."""
        regs = self.device.regs
        regs.device_status = 0
        wait_until(lambda: regs.device_status == 0, "the reset")
        self.device.enable_dma()
        regs.device_status |= Status.ACKNOWLEDGE
        regs.device_status |= Status.DRIVER
        # Of all features we take only bit 32, VERSION_1, and bit 33, ACCESS_PLATFORM.
        # Both words must be written: a card may still hold what its last driver accepted.
        regs.driver_feature_select = 0
        regs.driver_feature = 0
        regs.device_feature_select = regs.driver_feature_select = 1
        regs.driver_feature = regs.device_feature & 0b11
        regs.device_status |= Status.FEATURES_OK
        if not regs.device_status.FEATURES_OK:
            raise RuntimeError(f"{self.device.name} refused the features")
        self.rx.set_up(self.device, vector=None if self.interrupt_fd is None else 0)
        self.tx.set_up(self.device)
        regs.device_status |= Status.DRIVER_OK
