"""Whose a hand-in is, going by its path and by the ids in its manifest."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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
    """What the first part of a path that names anybody says."""

    depth: int = 0  # how many parts lead up to and include that one; 0 if none does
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


def label_of(parts: Parts, roster: Roster | None, lab_at: Sequence[bool]) -> Label:
    """`lab_at` says which parts are just a lab's name, such as the folder `5`, and so nobody's id."""
    for depth, part in enumerate(parts, 1):
        if found := MOODLE.fullmatch(part):
            name = found["name"]
            students = (
                (roster.with_name(name) or roster.mentioned_in(name)) if roster else {Student(name, name)}
            )
            return Label(depth, part.partition("_assignsubmission")[0], frozenset(students), "Moodle")
        if found := CANVAS.fullmatch(part):
            name, number = found["name"] or "", found["id"]
            students = roster.with_canvas_id(number, name) if roster else {Student(name, canvas=number)}
            # A student may name a file like that too, as in lab5_1234567_2_final.zip.
            if students or not (roster and roster.mentioned_in(part)):
                return Label(depth, f"{name}_{number}", frozenset(students), "Canvas", bool(found["late"]))
        if roster and not lab_at[depth - 1] and (students := roster.mentioned_in(ARCHIVE.sub("", part))):
            return Label(depth, part, frozenset(students))
    return Label()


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
