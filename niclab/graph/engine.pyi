from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

from niclab.graph.link import Link

ANY: tuple[str, ...]

class App:
    inputs: Sequence[str]
    outputs: Sequence[str]
    optional: Sequence[str]
    patient: bool
    input: dict[str, Link]
    output: dict[str, Link]
    drops: Counter[str]
    packets: int
    busy: int
    now: int
    batch_size: int
    resources: ExitStack
    def wire(self, inputs: dict[str, Link], outputs: dict[str, Link]) -> None: ...
    def start(self) -> None: ...
    def pull(self) -> None: ...
    def push(self, link: Link) -> None: ...
    def done(self) -> bool: ...
    def figures(self) -> Mapping[str, int]: ...

class Engine:
    breaths: int
    current: App
    def __init__(self, sources: Iterable[App], links: Iterable[tuple[Link, App]]) -> None: ...
    def breathe(self, most: int, pulling: bool = True) -> int: ...
