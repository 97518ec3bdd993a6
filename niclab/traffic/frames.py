"""Many frames as one array, so that Python's cost is paid once for a block and not for each frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]  # Whole numbers: int64, or Python's own where those are too small.
Times = NDArray[np.float64]  # Nanoseconds.

# A numbered frame ends in this. At the end, it is found again whatever headers a forwarder adds or removes.
TAG = np.dtype([("stream", ">u2"), ("number", ">u4")])


@dataclass(slots=True)
class Frames:
    """Frame `i` is `rows[i, :lengths[i]]`."""

    rows: NDArray[np.uint8]
    lengths: NDArray[np.uint16]

    @classmethod
    def blank(cls, count: int, width: int) -> Self:
        return cls(np.zeros((count, width), np.uint8), np.zeros(count, np.uint16))

    @classmethod
    def of(cls, frames: Sequence[bytes]) -> Self:
        width = max(map(len, frames), default=0)
        data = bytearray().join(frame.ljust(width, b"\0") for frame in frames)
        rows = np.frombuffer(data, np.uint8).reshape(len(frames), width)
        return cls(rows, np.array([len(frame) for frame in frames], np.uint16))

    @classmethod
    def joined(cls, parts: Sequence["Frames"]) -> Self:
        whole = cls.blank(sum(map(len, parts)), max(part.rows.shape[1] for part in parts))
        start = 0
        for part in parts:
            whole[start : start + len(part)] = part
            start += len(part)
        return whole

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, which: slice | Numbers) -> "Frames":
        return Frames(self.rows[which], self.lengths[which])

    def __setitem__(self, which: slice | Numbers, frames: "Frames") -> None:
        self.rows[which, : frames.rows.shape[1]] = frames.rows
        self.lengths[which] = frames.lengths

    def __iter__(self) -> Iterator[bytes]:
        return (row[:length].tobytes() for row, length in zip(self.rows, self.lengths, strict=True))

    def tags(self) -> tuple[Numbers, Numbers]:
        """The stream and the number that each frame ends in. They mean nothing unless it is numbered."""
        columns = self.lengths[:, None].astype(np.intp) + np.arange(-TAG.itemsize, 0)
        tags = np.take_along_axis(self.rows, columns, axis=1).view(TAG)[:, 0]
        return tags["stream"].astype(np.int64), tags["number"].astype(np.int64)
