from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from pydriver import Batch, Pool
from pydriver.pool import Frame

LINK_SIZE: int
_Which: TypeAlias = int | Sequence[bool] | NDArray[Any] | None

class Link:
    name: str
    port: str
    packets: int
    bytes: int
    dropped: int
    def __init__(self, pool: Pool, name: str, port: str, drops: Counter[str]) -> None: ...
    def __len__(self) -> int: ...
    def room(self) -> int: ...
    @property
    def batch(self) -> Batch: ...
    def frames(self) -> list[_Bytes]: ...
    def forward(self, to: Link, which: _Which = None) -> int: ...
    def copy(self, to: Link, which: _Which = None) -> int: ...
    def drop(self, which: _Which = None, reason: str = "dropped") -> int: ...
    def put(self, frames: Iterable[Frame] | _Bytes) -> int: ...

_Bytes: TypeAlias = bytes
