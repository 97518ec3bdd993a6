"""Whose a hand-in is, going by its path and by the ids in its manifest."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from niclab.course.archives import ARCHIVE, Parts
from niclab.course.roster import Roster, Student

# How the two name what is in a bulk download.
MOODLE = re.compile(r"(?P<name>.+?)_\d+_assignsubmission_(?:file|onlinetext)_?(?P<file>.*)")
CANVAS = re.compile(
    r"(?:(?P<name>\D[^_]*)_)?(?P<late>LATE_)?(?P<id>\d+)_(?:\d+_(?P<file>.+)|(?:text|link)\.html)"
)


class UnclearError(Exception):
    def __init__(self, message: str, suspects: Iterable[Student] = ()) -> None:
        super().__init__(message)
        self.suspects = frozenset(suspects)


@dataclass(frozen=True)
class Label:
    """What a part of a path says of whose the files are."""

    depth: int = 0  # how many parts lead up to and include it; 0 if no part names anybody
    text: str = ""
    students: frozenset[Student] = field(default_factory=frozenset)  # more than one if the name is shared
    system: str = ""  # Moodle or Canvas, if one of them wrote it. Then the student could not have chosen it
    late: bool | None = None  # Canvas says that too


def is_from_lms(name: str) -> bool:
    return bool(MOODLE.fullmatch(name) or CANVAS.fullmatch(name))


def own_name(name: str) -> str:
    """A file's name without what a bulk download has put before it."""
    found = MOODLE.fullmatch(name) or CANVAS.fullmatch(name)
    return (found and found["file"]) or name


def labels_in(parts: Parts, roster: Roster | None, lab_at: Sequence[bool]) -> Iterator[Label]:
    """From the outside in. `lab_at` says which parts are a lab's name, such as `5`, and so nobody's id."""
    for depth, part in enumerate(parts, 1):
        if found := MOODLE.fullmatch(part):
            name, text = found["name"], part.partition("_assignsubmission")[0]
            students = _in_moodle(name, roster) if roster else with_id(None, text)
            yield Label(depth, text, frozenset(students), "Moodle")
            return
        if found := CANVAS.fullmatch(part):
            name, number = found["name"] or "", found["id"]
            students = roster.with_canvas_id(number, name) if roster else with_id(None, f"{name}_{number}")
            # A student may name a file like that too, as in lab5_1234567_2_final.zip.
            if students or not (roster and roster.mentioned_in(part)):
                yield Label(depth, f"{name}_{number}", frozenset(students), "Canvas", bool(found["late"]))
                return
        if roster and not lab_at[depth - 1] and (students := roster.mentioned_in(ARCHIVE.sub("", part))):
            yield Label(depth, part, frozenset(students))


def _in_moodle(name: str, roster: Roster) -> set[Student]:
    """A group's name and a dash may come first, and a site may add an id. A part of a name proves nothing."""
    endings = (name[dash.end() :] for dash in re.finditer("^|-", name))
    numbers = " ".join(re.findall(r"\w*\d{4}\w*", name))
    return next(filter(None, map(roster.with_name, endings)), roster.mentioned_in(numbers))


def settle(paths: dict[Parts, list[Label]]) -> dict[Parts, Label]:
    """One label for each path. A download's own name may happen to hold somebody's id, as in Lab-1234.zip."""
    others = defaultdict(set)  # whom else the paths below a label name
    for parts, labels in paths.items():
        for outer, inner in itertools.pairwise(labels):
            if not outer.students & inner.students:
                others[parts[: outer.depth]].add(inner.students or inner.text)
    settled = {}
    for parts, labels in paths.items():
        label, *below = [each for each in labels if len(others[parts[: each.depth]]) < 2] or [Label()]
        if below and below[0].students and not below[0].students & label.students:
            label = replace(label, students=label.students | below[0].students)  # it will be listed
        elif below and below[0].system:
            label = below[0]
        settled[parts] = label
    return settled


def with_id(roster: Roster | None, text: str) -> set[Student]:
    """Without a roster, any id is somebody's."""
    return roster.find(text) if roster else {Student(number=text.casefold())}


def owners(label: Label, ids: Sequence[str], roster: Roster | None, group_size: int) -> frozenset[Student]:
    """The students that a hand-in counts for. `ids` are those that were typed into its manifest."""
    typed = {text: with_id(roster, text) for text in ids}
    named = frozenset(student for found in typed.values() for student in found)
    suspects = named | label.students
    unknown = [text for text, found in typed.items() if len(found) != 1]
    if len(ids) > group_size and len(named) + len(unknown) > group_size:
        raise UnclearError(f"it names {', '.join(ids)}, and `group_size` is {group_size}", suspects)
    if len(ids) == 1 and not named and len(label.students) == 1 and label.system:
        return label.students  # a mistyped id, from someone who was logged in
    if unknown:
        raise UnclearError(f"its id {unknown[0]!r} is not that of one student on the roster", suspects)
    if named and roster and label.students and not named & label.students:
        raise UnclearError(
            f"it was packed for {_list(named)}, but its path names {_list(label.students)}", suspects
        )
    if named and roster and label.system and not label.students:
        raise UnclearError(
            f"it was packed for {_list(named)}, but {label.text!r} is not on the roster", suspects
        )
    if named:
        return named
    if len(label.students) > 1:
        raise UnclearError(f"its path fits {_list(label.students)}", suspects)
    if not label.students:
        raise UnclearError("its path names nobody on the roster")
    return label.students


def _list(students: Iterable[Student]) -> str:
    return " and ".join(sorted(map(str, students)))
