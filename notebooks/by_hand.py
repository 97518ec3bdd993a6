"""The bring-up of notebook 5, kept here so that the later notebooks can start where that one ends.

It is for modern VirtIO devices. It leaves the rings empty, because filling them is the notebooks' work.
The queues and the pool are the same classes that the labs give you.
"""

from niclab import Lab
from niclab.labkit import Pool, Queue
from pydriver import Device, Diagnosis, Nic, wait_until
from pydriver.virtio import Feature, Status, find_structures

SIZE = 8  # of a queue, unless you ask for another size


class Card:
    """A port that is up, with the empty queues `rx` and `tx`, and a `pool` of buffers for them."""

    def __init__(
        self, lab: Lab, port: str, interrupts: bool = False, features: int = 0, size: int = SIZE
    ) -> None:
        self.device = lab.device(port)
        self.interrupt_fd = self.device.interrupts(1)[0] if interrupts else None
        self.pool = Pool(lab.alloc_dma, 32)
        self._wanted, self._size = features, size
        self._rings = [lab.alloc_dma(Queue.memory_size(size)) for _ in ("rx", "tx")]
        self.restart()

    def restart(self) -> None:
        """Reset the card, and bring it up with empty rings. Frames that are on the cable stay there."""
        regs = self.device.regs
        regs.device_status = 0
        wait_until(lambda: regs.device_status == 0, "the reset")
        self.device.enable_dma()
        regs.device_status |= Status.ACKNOWLEDGE
        regs.device_status |= Status.DRIVER

        offered = 0
        for word in (0, 1):
            regs.device_feature_select = word
            offered |= regs.device_feature << 32 * word
        if missing := self._wanted & ~offered:
            raise ValueError(f"{self.device.name} does not offer {Feature.names(missing)}")
        self.features = self._wanted | offered & (Feature.VERSION_1 | Feature.ACCESS_PLATFORM)
        for word in (0, 1):  # always both, because a card may still hold what its last driver accepted
            regs.driver_feature_select = word
            regs.driver_feature = self.features >> 32 * word & 0xFFFF_FFFF
        regs.device_status |= Status.FEATURES_OK
        if not regs.device_status.FEATURES_OK:
            raise RuntimeError(f"{self.device.name} refused the features")

        self.rx, self.tx = self._set_up_queue(0), self._set_up_queue(1)
        regs.device_status |= Status.DRIVER_OK

    def _set_up_queue(self, index: int) -> Queue:
        device, regs, memory = self.device, self.device.regs, self._rings[index]
        memory.write_bytes(0, bytes(memory.size))  # a device that was reset counts from 0 again
        regs.queue_select = index

        notify = find_structures(device)["notify"]
        multiplier = device.config.read(notify.capability + 16, 4)
        doorbell = notify.offset + regs.queue_notify_off * multiplier
        queue = Queue(index, self._size, self.features, memory, device.bar(notify.bar), doorbell)

        regs.queue_size = queue.size
        regs.queue_desc = queue.layout.desc
        regs.queue_driver = queue.layout.avail
        regs.queue_device = queue.layout.used
        if index == 0 and self.interrupt_fd is not None:
            regs.queue_msix_vector = 0
        regs.queue_enable = 1
        return queue

    def diagnose(self) -> Diagnosis:
        """Explain why nothing moves. It changes nothing."""
        return self.device.diagnose()


_last_opened: list[Device | Nic] = []


def fresh(lab: Lab, interrupts: bool = False, features: int = 0, size: int = SIZE) -> tuple[Card, Nic]:
    """Start an experiment on an empty cable. Returns a0, brought up by hand, and a1 with the kit's driver."""
    while _last_opened:  # the kit takes a port over from an earlier cell, but not from the same cell
        _last_opened.pop().close()
    close_ports(lab, "a0", "a1")
    card, far = Card(lab, "a0", interrupts, features, size), lab.open("a1", ring_size=16)
    _last_opened.extend([card.device, far])
    return card, far


def close_ports(lab: Lab, *ports: str) -> None:
    """Take these ports from any earlier cell or notebook, and close them.

    Resetting a card does not remove the frames that wait on its cable. Closing both ends of the cable does.
    """
    for port in ports:
        lab.device(port).close()
