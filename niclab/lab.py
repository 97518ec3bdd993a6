"""`connect()`, and the lab that it returns."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Protocol, Self, TypeVar

from niclab import platforms
from niclab.cable import CableSocket
from niclab.notebook import activity, takeover
from niclab.notebook.leftovers import Leftovers
from pydriver import (
    Device,
    DriverError,
    Memory,
    Nic,
    Pool,
    PortBusyError,
    PortError,
    SetupError,
    Trace,
    cards,
)
from pydriver.extras import Extra, unsupported
from pydriver.nic import Mode
from pydriver.platform import Holder, Platform, Port
from pydriver.platforms.embedded import EmbeddedPlatform
from pydriver.recorder import record

ATTEMPTS = 3  # to get a port, while other notebooks ask for the same one

_connected: list[Lab] = []


class Held(Protocol):
    """What has a port: a driver, a bare device, a socket, or a child process."""

    @property
    def closed(self) -> bool: ...

    def close(self, reason: str = "") -> None: ...


H = TypeVar("H", bound=Held)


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
    choose = partial(platforms.choose, nic, platform, iommu, interrupts, private)
    lab = Lab(choose(), legacy=nic == "virtio-legacy")
    lab._reconnect = choose
    if private:  # a cell that is run again gets a new private lab, which replaces that of its last run
        lab._place = nic, iommu
    return lab


def _current_cell() -> int | None:
    """The number of the notebook cell that is running, if one is."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell.execution_count if shell else None


class Lab:
    """A connection to lab ports. Packets and DMA memory are valid on every port opened through it.

    In a notebook it may be released: all that it has is closed, and its next use connects again.
    """

    def __init__(self, platform: Platform, legacy: bool = False) -> None:
        self._legacy = legacy
        # Connections to the same place compete for the same ports.
        self._place: object = (
            platform.socket_path if isinstance(platform, EmbeddedPlatform) else takeover.THIS_MACHINE
        )
        self._watchers: list[Device] = []  # of ports that are driven through another platform than ours
        self.before_close: list[Callable[[], None]] = []  # how a thread that uses the pool is stopped
        self._reconnect: Callable[[], Platform] | None = None
        self._made_in = activity.current()
        self._attach(platform)
        activity.on_rerun(self._outdate)

    def _attach(self, platform: Platform) -> None:
        self._platform = platform
        self.released_because = ""
        self._opened: dict[str, Held] = {}
        self._opened_in: dict[str, tuple[int | None, activity.CellRun | None]] = {}
        self._leftovers = Leftovers(platform)
        platform.free_memory = self._ask_for_memory
        _connected.append(self)

    @property
    def platform(self) -> Platform:
        if self.released_because and self._reconnect and self not in _connected:
            self._attach(self._reconnect())
        return self._platform

    @property
    def ports(self) -> dict[str, Port]:
        return self._platform.ports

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
            self._opened[device.name] = nic = make(device, ring_size=ring_size, mode=mode, **options)
        except BaseException:
            device.close()
            raise
        return nic

    def device(self, name: str) -> Device:
        """Take a port as a bare PCI device, to drive it yourself."""
        return self._take(name, self.platform.open)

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
        return self._take(name, partial(CableSocket, self.platform))

    def alloc_dma(self, size: int) -> Memory:
        """Get zeroed memory that this lab's cards can reach, aligned to 4 KiB, until the lab closes."""
        return self.platform.dma.alloc(size)

    def trace(self) -> AbstractContextManager[Trace]:
        """`with lab.trace() as trace:` records the register accesses and ring changes made in the block."""
        return record(self.platform)

    # Taking ports over

    def make_free(self, name: str) -> None:
        """Take a port from an earlier cell or an idle notebook, so that a child process can open it."""
        name = self.platform.port(name).name
        self._take_from_earlier_cells(name)
        if holder := self.holder(name):
            takeover.ask_for_port(holder, str(self._place), name)

    def lend(self, name: str, child: Held) -> None:
        """A child process has opened a port. It is closed with the lab, or when the port is taken over."""
        self._keep(self.platform.port(name).name, child)

    def _keep(self, name: str, held: H) -> H:
        self._opened[name] = held
        self._opened_in[name] = _current_cell(), activity.current()
        return held

    def _take(self, name: str, take: Callable[[str], H]) -> H:
        name = self.platform.port(name).name
        self._take_from_earlier_cells(name)
        for _ in range(ATTEMPTS):
            with suppress(PortBusyError):
                return self._keep(name, take(name))
            if holder := self.holder(name):
                takeover.ask_for_port(holder, str(self._place), name)
        return self._keep(name, take(name))

    def _take_from_earlier_cells(self, name: str) -> None:
        """Running a cell again must work, though the objects of its last run still hold their ports."""
        now = activity.current()
        for lab in list(_connected):
            if lab._place != self._place or name not in lab._held:
                continue
            number, run = lab._opened_in.get(name, (None, None))
            if number == _current_cell():
                continue
            if run and now and run.is_repeated_by(now.cell):
                reason = _rerun(f"{name} was opened again")
            else:
                reason = f"{name} was opened again in a later cell.{_way_back(run)}"
            with suppress(DriverError):  # if the port is still not free, opening it says so
                lab._held[name].close(reason)
            if lab is not self and not lab._held:
                lab._release(reason)
        self._leftovers.free()

    def _ask_for_memory(self) -> bool:
        private = isinstance(self._place, tuple)  # then no other notebook has any of its memory
        if private or not takeover.ask_for_memory(str(self._place)):
            return False
        for name in list(self.ports)[:1]:  # By the time it answers, an embedded lab has seen the other go.
            self.holder(name)
        return True

    @property
    def _held(self) -> dict[str, Held]:
        return {**self._platform.devices, **{n: each for n, each in self._opened.items() if not each.closed}}

    def _give_up(self, taker: str) -> None:
        """All ports go. One that stayed open with nobody receiving would hold the taker's sender back."""
        reasons = {
            name: f"{name} was taken over by {taker}.{_way_back(self._opened_in.get(name, (0, None))[1])}"
            for name in self._held
        }
        what = "ports were" if reasons else "memory was"
        self._release(f"this lab's {what} taken over by {taker}.{_way_back(self._made_in)}", reasons)

    def _outdate(self) -> None:
        """The cell that connected is about to run again. Nothing else would give this lab's memory back."""
        reasons = {
            name: _rerun(f"{name} was opened again")
            if (run := self._opened_in.get(name, (0, None))[1]) is self._made_in
            else f"{name} was closed when the cell that connects to the lab ran again.{_way_back(run)}"
            for name in self._held
        }
        self._release(_rerun("this lab was replaced"), reasons)

    def _release(self, reason: str, by_port: dict[str, str] | None = None) -> None:
        if not self.closed:
            self.released_because = reason
            with suppress(DriverError):  # Memory that a card may still reach stays out of others' hands.
                self._disconnect(reason, by_port or {})

    # Closing

    @property
    def closed(self) -> bool:
        return self._platform.closed

    def close(self) -> None:
        """Close every port, then give the DMA memory back."""
        self._reconnect = None
        self._disconnect("", {})

    def _disconnect(self, reason: str, by_port: dict[str, str]) -> None:
        for name, device in self._platform.devices.items():  # a graph or a widget may be the one to close it
            device.closing_because = by_port.get(name) or reason or device.closing_because
        with ExitStack() as closing:  # in reverse, and each even if another fails
            if self in _connected:
                closing.callback(_connected.remove, self)
            closing.callback(self._platform.close, reason)
            for watcher in self._watchers:
                closing.callback(watcher.close, reason)
            for name, held in reversed(self._opened.items()):
                closing.callback(held.close, by_port.get(name, reason))
            while self.before_close:
                self.before_close.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"ports {' '.join(self.ports)}"
        return f"<lab on the {self._platform.name} platform, {state}>"


def _way_back(run: activity.CellRun | None) -> str:
    return f" To get it back, run {run.name} again." if run else " To get it back, open it again."


def _rerun(what: str) -> str:
    return f"{what} when its cell ran again. Run the cells between that cell and this one again."


def give_up_ports(place: str, port: str, taker: str) -> bool:
    """For another process that wants `port`. Return whether it was ours."""
    labs = [lab for lab in _connected if str(lab._place) == place and lab._held]
    if not any(port in lab._held for lab in labs):
        return False
    for lab in labs:
        lab._give_up(taker)
    return True


def give_up_memory(place: str, taker: str) -> bool:
    """For another process that has run out of it. Only labs with no open port do so."""
    labs = [
        lab for lab in _connected if str(lab._place) == place and lab._platform.dma.pages and not lab._held
    ]
    for lab in labs:
        lab._give_up(taker)
    return bool(labs)


def note_memory() -> None:
    """At the end of a cell."""
    for lab in _connected:
        lab._leftovers.note()


@atexit.register
def _close_all() -> None:
    """A courtesy that lets queued frames leave. Safety cannot depend on it, since a kill skips it."""
    for lab in list(_connected):
        with suppress(DriverError):
            lab.close()


os.register_at_fork(after_in_child=_connected.clear)  # the ports stay the parent's
