"""A student's own copies of the notebooks and labs.

The workspace records a checksum of each file as it was handed out. A copy that still has that checksum is
untouched and may be refreshed. Any other copy is the student's work, and nothing here writes to it:
when the kit's file changes, the new one is put beside it.
"""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from niclab import resources
from niclab.files import replacing
from pydriver.errors import FormatError, SetupError

FOLDERS = ("notebooks", "labs")
RECORD_NAME = ".niclab-handout.json"
RECORD_VERSION = 1


@dataclass
class Changes:
    """What `init` did, as paths inside the workspace."""

    added: list[str] = field(default_factory=list)
    refreshed: list[str] = field(default_factory=list)
    beside: dict[str, str] = field(default_factory=dict)  # For each edited copy, where the kit's new one is.


def handouts() -> Iterator[tuple[str, Path]]:
    """Each file that a workspace gets: its path there, and its source in the kit."""
    for name in FOLDERS:
        if folder := resources.folder(name):
            for source in sorted(folder.rglob("*")):
                inside = source.relative_to(folder.parent)
                litter = any(part.startswith(".") or part == "__pycache__" for part in inside.parts)
                if source.is_file() and not litter:
                    yield inside.as_posix(), source


def init(workspace: Path) -> Changes:
    """Add what is missing from the workspace and refresh what is untouched. Safe to run at any time."""
    for name in FOLDERS:
        folder = resources.folder(name)
        if folder and (workspace / name).resolve().is_relative_to(folder.resolve()):
            raise SetupError(f"{workspace} holds the kit's own {name}. Choose another folder, such as work.")
    if workspace.exists() and not workspace.is_dir():
        raise SetupError(f"{workspace} is a file. Choose a folder.")
    workspace.mkdir(parents=True, exist_ok=True)

    before = read_record(workspace)
    record = dict(before)
    try:
        return bring_up_to_date(workspace, handouts(), record)
    finally:
        if record != before:
            write_record(workspace, record)


def bring_up_to_date(folder: Path, sources: Iterable[tuple[str, Path]], record: dict[str, str]) -> Changes:
    """Copy each source to its name in the folder, or beside it. `record` is kept up to date on the way."""

    def is_free(name: str, latest: str) -> bool:
        path = folder / name
        return not os.path.lexists(path) or (
            checksum(path) in (record.get(name), latest) and not path.is_symlink()
        )

    changes = Changes()
    for name, source in sources:
        latest = checksum(source)
        if checksum(folder / name) != latest:
            if is_free(name, latest):
                (changes.refreshed if (folder / name).exists() else changes.added).append(name)
                hand_out(source, folder / name)
            elif record.get(name) != latest:
                changes.beside[name] = other = next(
                    each for each in _names_beside(name) if is_free(each, latest)
                )
                hand_out(source, folder / other)
                record[other] = latest
        record[name] = latest
    return changes


def _names_beside(name: str) -> Iterator[str]:
    path = Path(name)
    for number in itertools.count(1):
        yield path.with_name(f"{path.stem}.new{number if number > 1 else ''}{path.suffix}").as_posix()


def write_record(workspace: Path, record: dict[str, str]) -> None:
    with replacing(workspace / RECORD_NAME) as draft:
        draft.write_text(json.dumps({"version": RECORD_VERSION, "sha256": record}, indent=1) + "\n")


def read_record(workspace: Path) -> dict[str, str]:
    """The checksum of each file as it was handed out. If the record is lost, every copy counts as edited."""
    path = workspace / RECORD_NAME
    try:
        record = json.loads(path.read_bytes())
        if record["version"] <= RECORD_VERSION:
            return dict(record["sha256"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}
    raise FormatError(f"{path} was written by a newer niclab. Update niclab to use this folder.")


def first_notebook() -> Path | None:
    """Where the course starts, as a path inside a workspace."""
    notebooks = (Path(name) for name, _ in handouts() if name.endswith(".ipynb"))
    return next((path for path in notebooks if path.parent.name == "notebooks"), None)


def checksum(path: Path) -> str:
    """The file's SHA-256, or an empty string for anything but a file."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def hand_out(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with replacing(copy) as draft:
        shutil.copyfile(source, draft)  # Not the mode: the kit may be read-only, and the copy must not be.
        if source.read_bytes().startswith(b"#!"):
            draft.chmod(draft.stat().st_mode | 0o111)
