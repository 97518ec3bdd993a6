"""The frames of a capture file, checked before the first is sent."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from niclab.captures import CaptureReader, Record
from niclab.units import MIN_SIZE
from pydriver import FrameError
from pydriver.pool import MAX_FRAME, MIN_FRAME


class Replay:
    """What to give a `Sender`. Making one reads the whole file, so a bad one is refused with nothing sent."""

    def __init__(self, path: Path, skip_unfit: bool = False) -> None:
        reader = CaptureReader(path)
        # A file is read twice rather than kept in memory. A pipe can be read only once.
        self._records: Iterable[Record] = reader if path.is_file() else list(reader)
        self._sizes = range(MIN_FRAME, MAX_FRAME + 1)
        self.frames = unfit = 0
        self.total_size = 0  # As they are on the wire, where a short one is padded.
        for record in self._records:
            if len(record.data) in self._sizes:
                self.frames += 1
                self.total_size += max(len(record.data), MIN_SIZE)
            elif skip_unfit:
                unfit += 1
            else:
                raise FrameError(f"{path}: {self._explain(record)}. Add --skip-unfit to send the others.")
        self.left_out = unfit + reader.left_out.total()
        self.notes = reader.notes()
        if unfit:
            self.notes.append(
                f"{unfit:,} left out as shorter than {MIN_FRAME} or longer than {MAX_FRAME} bytes"
            )

    def _explain(self, record: Record) -> str:
        size = f"frame {record.number} has {len(record.data)} bytes"
        if len(record.data) < MIN_FRAME:
            return f"{size}, and an Ethernet header alone has {MIN_FRAME}"
        return f"{size}, and the limit is {MAX_FRAME} (segmentation offload makes such frames)"

    def records(self) -> Iterator[Record]:
        return (record for record in self._records if len(record.data) in self._sizes)

    def __iter__(self) -> Iterator[bytes]:
        return (record.data for record in self.records())
