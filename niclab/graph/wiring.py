"""Reading `a.out -> b.in`, refusing what is miswired, and putting links in the order of their packets."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from niclab.graph.engine import ANY, App
from niclab.graph.errors import GraphError

NAME = r"[\w-]+"
MAX_APPS = 256


class End(NamedTuple):
    app: str
    port: str

    def __str__(self) -> str:
        return f"{self.app}.{self.port}"


class Wire(NamedTuple):
    source: End
    destination: End

    def __str__(self) -> str:
        return f"{self.source} -> {self.destination}"


def check_app(name: str, app: object, apps: Mapping[str, App]) -> None:
    if not re.fullmatch(NAME, name):
        raise GraphError(f"{name!r} cannot name an app. Use letters, digits, _ and -.")
    if isinstance(app, type) and issubclass(app, App):
        raise GraphError(f"{name!r} is a class. Make an app of it: {name}={app.__name__}()")
    if not isinstance(app, App):
        raise GraphError(f"{name!r} is a {type(app).__name__}. An app's class derives from niclab.graph.App.")
    if name in apps:
        raise GraphError(f"there is an app named {name!r} already. Remove it first, or choose another name.")
    if len(apps) >= MAX_APPS:
        raise GraphError(f"a graph has at most {MAX_APPS} apps.")
    for side in ("inputs", "outputs"):
        if isinstance(ports := getattr(app, side), str):
            raise GraphError(f"{type(app).__name__}.{side} is a string. Make it a list: [{ports!r}]")


def parse(text: str, apps: Mapping[str, App]) -> Iterator[Wire]:
    """The wires of `a -> b -> c.in`, or of `a <-> b.left`, which has one each way."""
    parts = [part.strip() for part in re.split("(<->|->)", text.replace("→", "->").replace("↔", "<->"))]
    if len(parts) < 3 or not all(re.fullmatch(rf"{NAME}(\.{NAME})?", part) for part in parts[::2]):
        raise GraphError(f"{text!r} is not a link. Write it like 'source.output -> sink.input'.")
    for left, arrow, right in zip(parts[:-1:2], parts[1::2], parts[2::2], strict=True):
        yield Wire(_end(left, "output", apps), _end(right, "input", apps))
        if arrow == "<->":
            yield Wire(_end(right, "output", apps), _end(left, "input", apps))


def _end(text: str, side: str, apps: Mapping[str, App]) -> End:
    name, _, port = text.partition(".")
    if name not in apps:
        raise GraphError(f"{text}: there is no app named {name!r}. {_choices('The apps are', name, apps)}")
    app = apps[name]
    ports, opposite = (app.outputs, app.inputs) if side == "output" else (app.inputs, app.outputs)
    if ports is ANY:
        if not port:
            raise GraphError(f"{name} takes any number of {side}s, so give this one a name: {name}.NAME")
        return End(name, port)
    if not ports:
        raise GraphError(f"{text}: {name} ({type(app).__name__}) has no {side}. Is the arrow the wrong way?")
    if port in ports or (not port and len(ports) == 1):
        return End(name, port or next(iter(ports)))
    choices = _choices(f"Its {side}s are", port, ports)
    if not port:
        raise GraphError(f"{name} has several {side}s, so say which: {name}.PORT. {choices}")
    if opposite is not ANY and port in opposite:
        other = "input" if side == "output" else "output"
        raise GraphError(f"{text} is an {other}, and a link goes from an output to an input. {choices}")
    raise GraphError(f"there is no {side} {text}. {choices}")


def _choices(introduction: str, wrong: str, names: Collection[str]) -> str:
    close = difflib.get_close_matches(wrong, names, 1)
    return f"Did you mean {close[0]}?" if close else f"{introduction}: {', '.join(names) or 'none so far'}."


def check_free(wire: Wire, wires: Collection[Wire]) -> None:
    for other in wires:
        if other.source == wire.source:
            raise GraphError(f"{wire.source} is linked to {other.destination} already. A Tee makes copies.")
        if other.destination == wire.destination:
            raise GraphError(f"{wire.destination} is linked from {other.source} already. A Tee joins links.")


def check_complete(apps: Mapping[str, App]) -> None:
    """Refuse loose ends: packets would vanish there, or an app wait for ever."""
    loose = []
    for name, app in apps.items():
        for side, ports, linked in (("input", app.inputs, app.input), ("output", app.outputs, app.output)):
            if ports is ANY:
                loose += [] if linked else [f"{name} has no {side}"]
            else:
                missing = [port for port in ports if port not in linked and port not in app.optional]
                loose += [f"the {side} {name}.{port} is not linked" for port in missing]
        if app.optional and not app.input and not app.output:
            loose += [f"{name}.{port} is not linked" for port in app.optional]
        if app.input and type(app).push is App.push and not is_source(app):
            raise GraphError(f"{name}.{next(iter(app.input))} is linked, but {name} has no push(self, link).")
    if loose:
        raise GraphError(f"{'; '.join(loose)}. Link each, if only to a Sink, or remove its app.")
    if not any(map(is_source, apps.values())):
        raise GraphError("no app brings packets in. Add a Nic, a Generator, or an app with a pull(self).")


def is_source(app: App) -> bool:
    return type(app).pull is not App.pull


def flow_order(apps: Mapping[str, App], wires: Collection[Wire]) -> list[Wire]:
    """Each wire after those that feed it, so that one pass takes a packet all the way, but for loops."""
    finished: list[str] = []
    seen = {name for name, app in apps.items() if is_source(app)}

    def visit(name: str) -> None:
        for wire in reversed(list(wires)):
            if wire.source.app == name and wire.destination.app not in seen:
                seen.add(wire.destination.app)
                visit(wire.destination.app)
        finished.append(name)

    sources = [name for name in apps if name in seen]
    for name in reversed(sources):
        visit(name)
    order = [*sources, *reversed(finished), *apps]
    return sorted(wires, key=lambda wire: order.index(wire.source.app))
