"""A graph: its apps and links, and running it."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from niclab import apps as loops
from niclab.apps import hangs
from niclab.apps.app import MAX_BATCH
from niclab.graph import wiring
from niclab.graph.engine import App, Engine
from niclab.graph.errors import AppError, GraphError
from niclab.graph.link import LINK_SIZE, Link
from niclab.graph.native import Nic
from niclab.lab import Lab
from niclab.notebook import activity, frames
from niclab.units import as_seconds
from pydriver import ClosedError
from pydriver.nic import BATCH, Mode

BREATHS_A_STEP = 16  # between two looks at whether to stop

_placed: weakref.WeakValueDictionary[int, Graph] = weakref.WeakValueDictionary()  # by the id of an app


class Graph:
    """Add apps, link them, and run it. Between runs it can be changed, and its counters go on."""

    def __init__(self, lab: Lab, *, batch: int = BATCH, driver: str = "cython") -> None:
        if not 1 <= batch <= MAX_BATCH:
            raise GraphError(f"a batch has 1 to {MAX_BATCH} packets, not {batch}.")
        self.lab, self.batch, self.driver = lab, batch, driver
        self.apps: dict[str, App] = {}
        self.closed = False
        self.seconds = 0.0  # that it has run
        self._links: dict[wiring.Wire, Link] = {}
        self._own_ports: list[Nic] = []
        self._engine: Engine | None = None  # from the apps' start until their resources are closed
        self._resources = ExitStack()
        self._run: Run | None = None
        self._earlier_breaths = 0
        self.closed_because = ""  # if it was not the program that closed it
        self._pool = lab.pool
        lab.before_close.append(self.close)
        activity.on_rerun(self._outdate)

    # Building

    def add(self, /, **apps: App) -> Self:
        """`add(source=Generator(frame), sink=Sink())`"""
        self._before_change()
        added = dict(self.apps)
        for name, app in apps.items():
            wiring.check_app(name, app, added)
            owner = _placed.get(id(app), self)
            if any(
                app is other for other in (*added.values(), *(() if owner.closed else owner.apps.values()))
            ):
                raise GraphError(
                    f"the app given as {name!r} is in a graph already. Close that, or make another."
                )
            if isinstance(app, Nic) and app.nic.pool is not self.lab.pool:
                raise GraphError(f"{name!r} is a port of another lab. Open it with graph.open().")
            added[name] = app
        self.apps = added
        _placed.update({id(app): self for app in apps.values()})
        self._hand_out_links()
        return self

    def open(self, *ports: str, ring_size: int | None = None, mode: Mode = "poll") -> Self:
        """Open lab ports and add a `Nic` for each, under the port's name. They close with the graph."""
        for port in ports:
            name = port.replace(":", "-").replace(".", "-")  # of a PCI address
            if name in self.apps:
                raise GraphError(f"there is an app named {name!r} already. Open each port once.")
            self._before_change()
            app = Nic(self.lab.open(port, ring_size=ring_size, mode=mode, driver=self.driver))
            self._own_ports.append(app)
            self.add(**{name: app})
        return self

    def link(self, *chains: str) -> Self:
        """`link("a1.rx -> filter -> b0.tx")`. An app's only input or output need not be named."""
        self._before_change()
        new: list[wiring.Wire] = []
        for wire in [wire for chain in chains for wire in wiring.parse(chain, self.apps)]:
            wiring.check_free(wire, [*self._links, *new])
            new.append(wire)
        self.lab.pool.reserve(LINK_SIZE * len(new))
        for wire in new:
            drops = self.apps[wire.destination.app].drops
            self._links[wire] = Link(self.lab.pool, str(wire), wire.destination.port, drops)
        self._hand_out_links()
        return self

    def unlink(self, *chains: str) -> Self:
        """Take links away, and drop the packets on them."""
        self._before_change()
        wires = [wire for chain in chains for wire in wiring.parse(chain, self.apps)]
        for wire in wires:
            if wire not in self._links:
                raise GraphError(f"there is no link {wire}. The links are: {', '.join(self.links)}.")
        self._cut(lambda wire: wire in wires)
        return self

    def remove(self, *names: str) -> Self:
        """Take apps away, with their links."""
        self._before_change()
        gone = [self[name] for name in names]
        self._cut(lambda wire: wire.source.app in names or wire.destination.app in names)
        self.apps = {name: app for name, app in self.apps.items() if name not in names}
        for port in [each for each in self._own_ports if each in gone]:
            self._own_ports.remove(port)
            port.nic.close()
        return self

    def _cut(self, doomed: Callable[[wiring.Wire], bool]) -> None:
        for wire in list(filter(doomed, self._links)):
            self._links.pop(wire).drop(reason="unlinked")
            self.lab.pool.unreserve(LINK_SIZE)
        self._hand_out_links()

    def _hand_out_links(self) -> None:
        for name, app in self.apps.items():
            app.wire(
                {to.port: link for (_, to), link in self._links.items() if to.app == name},
                {start.port: link for (start, _), link in self._links.items() if start.app == name},
            )

    def _before_change(self) -> None:
        self._check_idle()
        self._end()

    def _check_idle(self) -> None:
        if self.closed_because:
            raise ClosedError(self.closed_because)
        if self.closed:
            raise GraphError("this graph or its lab is closed. Make a new one.")
        if self.running:
            raise GraphError("the graph is running. Call stop() first; start() then carries on.")

    # Looking

    def __getitem__(self, name: str) -> Any:
        if name not in self.apps:
            raise GraphError(f"there is no app named {name!r}. The apps are: {', '.join(self.apps)}.")
        return self.apps[name]

    @property
    def links(self) -> dict[str, Link]:
        """By name, such as `a1.rx -> filter.input`."""
        return {link.name: link for link in self._links.values()}

    @property
    def wires(self) -> dict[wiring.Wire, Link]:
        """By their ends, in the order of the flow."""
        return {wire: self._links[wire] for wire in wiring.flow_order(self.apps, self._links)}

    @property
    def brought_in(self) -> int:
        """How many packets have left the sources."""
        sources = filter(wiring.is_source, self.apps.values())
        return sum(link.packets for app in sources for link in app.output.values())

    @property
    def breaths(self) -> int:
        return self._earlier_breaths + (engine.breaths if (engine := self._engine) else 0)

    def report(self) -> dict[str, Any]:
        """All the counters, ready for JSON."""
        apps = {
            name: {
                "kind": type(app).__name__,
                "packets": app.packets,
                "ns_a_packet": app.busy / app.packets if app.packets else None,
                "drops": dict(app.drops),
                "figures": dict(app.figures()),
            }
            for name, app in self.apps.items()
        }
        links = {
            link.name: {"packets": link.packets, "bytes": link.bytes, "dropped": link.dropped}
            | {"waiting": len(link)}
            for link in self.wires.values()
        }
        return {"seconds": self.seconds, "breaths": self.breaths, "apps": apps, "links": links}

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        from niclab.widgets import GraphView

        return GraphView(self)._repr_mimebundle_(**options)

    def __repr__(self) -> str:
        return f"<graph of {len(self.apps)} apps and {len(self._links)} links{', running' * self.running}>"

    # Running

    def breathe(self, most: int = 1) -> int:
        """Take breaths by hand, until one moves nothing. Return how many were busy."""
        self._check_idle()
        engine = self._begin()
        with self._guarded(lambda: engine.current):
            return engine.breathe(most)

    def run(self, duration: float | str | None = None, until: Callable[[], object] | None = None) -> Self:
        """Run here until the sources are done, `duration` seconds are over, or `until()` is true."""
        seconds = None if duration is None else as_seconds(duration)
        self.new_run(until).run(seconds)
        return self

    def start(self, duration: float | str | None = None, until: Callable[[], object] | None = None) -> Self:
        """Like `run`, in a background thread."""
        seconds = None if duration is None else as_seconds(duration)
        self.new_run(until).start(seconds)
        return self

    def start_breath(self) -> None:
        """Like `breathe()`, in a background thread."""
        self._check_idle()
        self._run = Breath(self, self._begin(), None)
        self._run.start()

    def new_run(self, until: Callable[[], object] | None = None) -> Run:
        """For a caller that drives the run itself, as the command line does."""
        self._check_idle()
        self._run = Run(self, self._begin(), until)
        return self._run

    @property
    def running(self) -> bool:
        return self._run is not None and (self._run.running or self._run.under_way)

    @property
    def error(self) -> Exception | None:
        """What ended the latest run in the background."""
        return self._run.error if self._run else None

    @property
    def standstill(self) -> str:
        """Why the running graph does not move, if an app of your own is the cause. Otherwise ""."""
        return (self._run.stuck or self._run.jam) if self._run and self.running else ""

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether the background run has ended. Raises the error that ended it."""
        return self._run.wait(timeout) if self._run else True

    def stop(self) -> None:
        """Pull nothing more in, let the links drain, and end the run. Raises the error that ended it."""
        if self._run:
            self._run.stop()
        if not self.running:  # A `run()` on another thread ends by itself.
            self._end()

    def close(self) -> None:
        """Stop, give every buffer back, and close the ports that `open` opened. The counters stay."""
        if self.closed:
            return
        if self._run:
            self._run.halt()
        self.closed, self.closed_because = True, self.lab.released_because
        if self.close in self.lab.before_close:
            self.lab.before_close.remove(self.close)
        self._pool.unreserve(LINK_SIZE * len(self._links))
        with ExitStack() as afterwards:
            while self._own_ports:
                afterwards.callback(self._own_ports.pop().nic.close)
            afterwards.callback(self._empty_links, "left over")
            self._end()

    def _outdate(self) -> None:
        if not self.closed:
            self.close()
            self.closed_because = (
                "this graph is from an earlier run of its cell. Use the one from its latest run."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self.close()
        if self.error and not kind:
            raise self.error

    def _begin(self) -> Engine:
        if self._engine is None:
            wiring.check_complete(self.apps)
            for app in self.apps.values():
                app.batch_size, app.resources = self.batch, self._resources
                with self._guarded(lambda: app):  # noqa: B023  (called before the loop goes on)
                    app.start()
            sources = filter(wiring.is_source, self.apps.values())
            self._engine = Engine(sources, [(link, self[to.app]) for (_, to), link in self.wires.items()])
        return self._engine

    def _end(self, error: BaseException | None = None) -> None:
        self._earlier_breaths, self._engine = self.breaths, None
        self._resources.__exit__(type(error) if error else None, error, None)

    @contextmanager
    def _guarded(self, culprit: Callable[[], App]) -> Iterator[None]:
        """A half-done push may leave packets half changed, so none on any link is trusted afterwards."""
        try:
            yield
        except Exception as cause:
            name = next(name for name, app in self.apps.items() if app is culprit())
            miswired = isinstance(cause, GraphError)
            error = GraphError(f"{name}: {cause}") if miswired else AppError(name, self.apps[name], cause)
            self._empty_links("lost when an app failed")
            self._end(error)
            raise error from cause
        except hangs.Abandoned:
            self._empty_links("lost when an app failed")
            raise

    def _empty_links(self, reason: str) -> None:
        for link in self._links.values():
            link.drop(reason=reason)


def _is_kits(app: App) -> bool:
    return frames.is_kit_module(type(app).__module__)


def _describe(name: str, app: App) -> str:
    return f"the app {name!r} ({type(app).__name__})"


class Run(loops.App):
    """One run of a graph, in the loop that all of the kit's programs share."""

    def __init__(self, graph: Graph, engine: Engine, until: Callable[[], object] | None) -> None:
        self._ports = ports = [app for app in graph.apps.values() if isinstance(app, Nic)]
        super().__init__([port.nic for port in ports])
        self._graph, self._engine, self._until = graph, engine, until
        self.under_way = False
        self._links = list(graph.links.values())
        self._sources = [app for app in graph.apps.values() if wiring.is_source(app)]
        self._others = [app for app in self._sources if app not in ports]
        self.jam = ""
        self._waiting_since: dict[str, tuple[int, float]] = {}  # by link: how many had left it, and when

    def run(self, duration: float | None = None, on_tick: Callable[[], None] | None = None) -> None:
        self.under_way = True
        try:
            for nic in self.nics:
                nic.wait_for_link()
            self._since = self._counted_at = time.monotonic()
            super().run(duration, on_tick)
            self._count_missed()
        except Exception as error:
            self._graph._end(error)
            raise
        finally:
            self.under_way = False
            self._graph._end()  # After a notebook's Stop button too, what was recorded is good.

    def step(self) -> bool:
        with self._graph._guarded(lambda: self._engine.current):
            moved = self._engine.breathe(BREATHS_A_STEP, not self.stopping) > 0
        now = time.monotonic()
        self._graph.seconds += now - self._since
        self._since = now
        if now - self._counted_at > 1:
            self._count_missed()
            self._look_for_jam(now)
        if self._until and self._until():
            self._stop_requested = True
        return moved

    def _count_missed(self) -> None:
        self._counted_at = time.monotonic()
        for port in self._ports:
            port.count_missed()

    def _look_for_jam(self, now: float) -> None:
        """An app may keep packets on its link on purpose, so this is a message and not an error."""
        jam = ""
        for wire, link in self._graph.wires.items():
            app, left = self._graph[wire.destination.app], link.packets - len(link)
            held_back = any(output.room() < len(link) for output in app.output.values())
            before, since = self._waiting_since.get(link.name, (None, now))
            if left != before or not link or held_back or _is_kits(app):
                self._waiting_since[link.name] = left, now
            elif now - since >= hangs.PATIENCE:
                jam = (
                    f"{_describe(wire.destination.app, app)} leaves its packets on the link {link.name}, "
                    "so they do not move. Its push() must forward or drop them."
                )
        if jam and not self.jam and self._thread is None:  # A background thread never prints.
            print(f"{jam[0].upper()}{jam[1:]} To end the run, press Stop or Ctrl-C.", file=sys.stderr)
        self.jam = jam

    def _title(self) -> str:
        return "App graph"

    def _culprit(self) -> str:
        current = self._engine.current
        return next((_describe(n, app) for n, app in self._graph.apps.items() if app is current), "the graph")

    def _in_users_code(self, thread: threading.Thread) -> bool:
        current = self._engine.current  # A compiled app has no frame on the stack.
        return super()._in_users_code(thread) or (current is not None and not _is_kits(current))

    def _finished(self, sources: list[App]) -> bool:
        with self._graph._guarded(lambda: source):
            for source in sources:
                if not source.done():
                    return False
        return not any(self._links)

    def done(self) -> bool:
        return self._finished([] if self.stopping else self._sources) and self.all_sent()

    def idle(self) -> None:
        """Only a frame on a port can end a sleep, so sleep only if nothing else is awaited."""
        if self.stopping or self.held_back:
            self.nap()
        elif self.nics and self._finished(self._others) and self.all_sent():
            super().idle()
        else:
            os.sched_yield()

    def halt(self) -> None:
        self._halt()

    def result(self) -> dict[str, int]:
        return {"packets": self._graph.brought_in}


class Breath(Run):
    """A single breath, for a caller that must not hang if an app does."""

    def run(self, duration: float | None = None, on_tick: Callable[[], None] | None = None) -> None:
        self._ticked_at = time.monotonic()
        with self._graph._guarded(lambda: self._engine.current):
            self._engine.breathe(1)
