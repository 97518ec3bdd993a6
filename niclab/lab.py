"""`connect()`, and the lab that it returns."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Self

from niclab import platforms
from niclab.cable import CableSocket
from pydriver import Device, DriverError, Memory, Nic, Pool, PortError, SetupError, Trace, cards
from pydriver.extras import Extra, unsupported
from pydriver.nic import Mode
from pydriver.platform import Holder, Platform, Port
from pydriver.platforms.embedded import EmbeddedPlatform
from pydriver.recorder import record

_connected: list[Lab] = []


def connect(
    *,
    nic: str | None = None,
    platform: str | None = None,
    iommu: bool = False,
    interrupts: bool = False,
    private: bool = False,
) -> Lab:
    """Connect to the VM's lab ports in the VM. Elsewhere, or if those lack what is asked, to an embedded lab.

    nic         "virtio", "virtio-legacy", "82599", "e1000" for lab 11, or "edu" for QEMU's practice device
    platform    "embedded", "sysfs" or "vfio", to insist on one
    iommu       the cards' DMA must be confined by an IOMMU
    interrupts  the platform must have interrupts
    private     a fresh embedded lab, instead of the one that all of your processes share
    """
    lab = Lab(platforms.choose(nic, platform, iommu, interrupts, private), legacy=nic == "virtio-legacy")
    if private:  # a cell that is run again gets a new private lab, which replaces that of its last run
        lab._place = nic, iommu
    return lab


def _current_cell() -> int | None:
    """The number of the notebook cell that is running, if one is."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell.execution_count if shell else None


class Lab:
    """A connection to lab ports. Packets and DMA memory are valid on every port opened through it."""

    def __init__(self, platform: Platform, legacy: bool = False) -> None:
        self.platform = platform
        self._legacy = legacy
        # Connections to the same place compete for the same ports.
        self._place: object = platform.socket_path if isinstance(platform, EmbeddedPlatform) else None
        self._opened: dict[str, Nic | Device | CableSocket] = {}
        self._opened_in_cell: dict[str, int | None] = {}
        self._watchers: list[Device] = []  # of ports that are driven through another platform than ours
        self.before_close: list[Callable[[], None]] = []  # how a thread that uses the pool is stopped
        _connected.append(self)

    @property
    def ports(self) -> dict[str, Port]:
        return self.platform.ports

    @property
    def pool(self) -> Pool:
        return self.platform.pool

    def holder(self, name: str) -> Holder | None:
        """The process that has a port open, if any."""
        return self.platform.holder(name)

    def open(
        self,
        name: str,
        *,
        ring_size: int | None = None,
        mode: Mode = "poll",
        queues: int = 1,
        driver: str = "python",
    ) -> Nic:
        """Take a port and bring it up with the kit's driver: "python" to step through, "cython" for speed."""
        if driver not in ("python", "cython"):
            hint = ": the C driver runs in a process of its own, so use niclab.cdriver" * (driver == "c")
            raise ValueError(f"driver is python or cython, not {driver!r}{hint}")
        device = self.device(name)
        try:
            card = cards.identify(name, device.id)
            if card.driver is None:
                lack = "not a NIC" if card.name == "edu" else "the kit has no driver for it"
                raise PortError(f"{name} is QEMU's {card.name} device and {lack}: use lab.device({name!r})")
            options: dict[str, int] = {"legacy": True} if self._legacy else {}
            if queues != 1:
                if not card.several_queues:
                    raise unsupported(name, Extra.RSS)
                options["queues"] = queues
            make = card.driver if driver == "python" else card.compiled_driver
            if make is None:
                raise PortError(f'the {card.name} has no compiled driver: open {name} with driver="python"')
            self._opened[name] = nic = make(device, ring_size=ring_size, mode=mode, **options)
        except BaseException:
            device.close()
            raise
        return nic

    def device(self, name: str) -> Device:
        """Take a port as a bare PCI device, to drive it yourself."""
        self._take_over(name)
        self._opened[name] = device = self.platform.open(name)
        return device

    def watch(self, name: str) -> Device:
        """Look at a port, whoever holds it, without the means to change it."""
        platform = platforms.watcher_for(self.platform, name)
        device = platform.watch(name)
        if platform is not self.platform:
            self._watchers = [each for each in self._watchers if not each.closed] + [device]
        return device

    def plug(self, name: str) -> CableSocket:
        """Take a port's end of its cable without its card: frames go in and out with no driver."""
        if not isinstance(self.platform, EmbeddedPlatform):
            raise SetupError(f"only an embedded cable can end in a socket: use lab.open({name!r})")
        self._take_over(name)
        self._opened[name] = end = CableSocket(self.platform, name)
        return end

    def alloc_dma(self, size: int) -> Memory:
        """Get zeroed memory that this lab's cards can reach, aligned to 4 KiB, until the lab closes."""
        return self.platform.dma.alloc(size)

    def trace(self) -> AbstractContextManager[Trace]:
        """`with lab.trace() as trace:` records the register accesses and ring changes made in the block."""
        return record(self.platform)

    def _take_over(self, name: str) -> None:
        """Running a cell again must work, though the objects of its last run still hold their ports."""
        cell = _current_cell()
        reason = f"{name} was opened again in a later cell; use the object from there"
        for lab in list(_connected):
            held = lab._opened.get(name) if lab._place == self._place else None
            if held is None or held.closed or lab._opened_in_cell[name] == cell:
                continue
            held.close(reason)
            if lab is not self and all(each.closed for each in lab._opened.values()):
                lab.close()
        if name not in self._opened or self._opened[name].closed:
            self._opened_in_cell[name] = cell

    @property
    def closed(self) -> bool:
        return self.platform.closed

    def close(self) -> None:
        """Close every port, then give the DMA memory back."""
        with suppress(ValueError):
            _connected.remove(self)
        try:
            while self.before_close:
                self.before_close.pop()()
            for held in (*self._opened.values(), *self._watchers):
                held.close()
        finally:
            self.platform.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"ports {' '.join(self.ports)}"
        return f"<lab on the {self.platform.name} platform, {state}>"


@atexit.register
def _close_all() -> None:
    """A courtesy that lets queued frames leave. Safety cannot depend on it, since a kill skips it."""
    for lab in list(_connected):
        with suppress(DriverError):
            lab.close()


os.register_at_fork(after_in_child=_connected.clear)  # the ports stay the parent's
