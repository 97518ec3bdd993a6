"""Who is in the course, and finding a student by whatever a hand-in calls them."""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from niclab.course.tables import fold, read_table
from pydriver.errors import FormatError

# Each field's headings, the best first.
HEADINGS = {
    "number": "SIS User ID, ID number, student ID, student number, student no, matriculation number, "
    "Matrikelnummer, ID-Nummer, Numéro d'identification, Número de ID, ID",
    "login": "SIS Login ID, username, login, login ID, NetID, user ID, Anmeldename, Nom d'utilisateur",
    "email": "email address, email, mail, E-Mail-Adresse, Adresse de courriel, Dirección de correo",
    "name": "student, full name, student name, name, Vollständiger Name",
    "first": "first name, given name, forename, Vorname, Prénom, Nombre",
    "last": "last name, surname, family name, Nachname, Nom de famille, Nom, Apellido(s)",
    "section": "section",
    "github": "GitHub username, GitHub",
}
_HEADINGS = {field: [fold(each) for each in text.split(",")] for field, text in HEADINGS.items()}
IDENTIFIERS = ("number", "login", "email", "github")
CANVAS_EXTRAS = {fold(name) for name in ("Points Possible", "Student, Test", "Test Student")}
MANGLED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Student:
    name: str = ""
    number: str = ""
    login: str = ""
    email: str = ""
    github: str = ""
    canvas: str = ""  # Canvas's own number for the user, which is not the student number
    section: str = ""

    @property
    def id(self) -> str:
        return self.number or self.login or self.email or self.github or f"canvas-{self.canvas}"

    def __str__(self) -> str:
        return f"{self.name} ({self.id})" if self.name and self.name != self.id else self.id

    @property
    def file_name(self) -> str:
        """Safe on any system, and different for each id."""
        name = re.sub(
            r"^\.|\.$|[^\w.@ -]", lambda odd: "".join(f"%{b:02X}" for b in odd[0].encode()), self.id
        )
        return name if len(name.encode()) < 200 else f"{name[:40]}%{zlib.crc32(name.encode()):08X}"


def _id_key(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    return text.lstrip("0") if text.isdecimal() else text  # a spreadsheet drops leading zeros


def _name_keys(name: str) -> set[str]:
    """The name's words in each rotation, which covers the family name first and the family name last."""
    words = [word for word in map(fold, re.split(r"[\s,]+", name)) if word]
    return {"".join(words[at:] + words[:at]) for at in range(len(words))}


class Roster:
    def __init__(self, students: Iterable[Student], header: Sequence[str] = ()) -> None:
        self.students = list(students)
        self.header = header  # of a Canvas export, this has its names for the assignments
        self._by_id: dict[str, set[Student]] = defaultdict(set)
        self._by_name: dict[str, set[Student]] = defaultdict(set)
        self._by_canvas = {each.canvas: each for each in self.students if each.canvas}
        for each in self.students:
            ids = (each.id, each.email.partition("@")[0], *(getattr(each, field) for field in IDENTIFIERS))
            for key in filter(None, map(_id_key, ids)):
                self._by_id[key].add(each)
            for key in _name_keys(each.name):
                self._by_name[key].add(each)

    def with_id(self, text: str) -> set[Student]:
        return set(self._by_id.get(_id_key(text), ()))

    def with_name(self, text: str) -> set[Student]:
        return set(self._by_name.get(fold(text), ()))

    def with_canvas_id(self, number: str, name: str) -> set[Student]:
        """A roster from Canvas decides by the number alone. Any other has only the name to go by."""
        if self._by_canvas:
            return {self._by_canvas[number]} if number in self._by_canvas else set()
        return self.with_name(name)

    def find(self, text: str) -> set[Student]:
        return self.with_id(text) or self.with_name(text)

    def mentioned_in(self, text: str) -> set[Student]:
        """Those whose id or whole name is some run of the words of a file's name."""
        words = list(re.finditer(r"[^\s_.,()\[\]-]+", text))[:24]
        spans = [(a.start(), b.end()) for at, a in enumerate(words) for b in words[at:]]
        # Short numbers are attempts and labs.
        spans = [(start, end) for start, end in spans if end - start > 2 or end - start == len(text)]
        hits = {(start, end): found for start, end in spans if (found := self.find(text[start:end]))}
        # "Daria Petrova" is not the student whose login is daria, nor "li-wei" the one whose login is li.
        longest = [
            found
            for (start, end), found in hits.items()
            if sum(first <= start and end <= last for first, last in hits) == 1
        ]
        # An id beside a name that two students share says which of them it is.
        return (set.intersection(*longest) or set.union(*longest)) if longest else set()


def is_heading(cell: str) -> bool:
    return any(fold(cell) in headings for headings in _HEADINGS.values())


def people_in(path: Path, encoding: str = "") -> tuple[list[str], list[tuple[int, Student, list[str]]]]:
    """A table's header, and for each row its line, whom it is about, and its cells."""
    header, rows = read_table(path, is_heading, "a column such as Student ID, Username or Email", encoding)
    folded = [fold(cell) for cell in header]
    columns = {}
    if {"id", "section", "sisloginid"} <= set(folded) and {"student", "lastname"} & set(folded):
        columns["canvas"] = folded.index("id")
        folded[columns["canvas"]] = ""
    for field, headings in _HEADINGS.items():
        if heading := next((each for each in headings if each in folded), None):
            if folded.count(heading) > 1:
                raise FormatError(
                    f"{path} has two columns named {header[folded.index(heading)]}. Rename one."
                )
            columns[field] = folded.index(heading)
    people = []
    for line, cells in rows:
        values = {field: cells[column] for field, column in columns.items()}
        first, last = values.pop("first", ""), values.pop("last", "")
        if first or last:
            values["name"] = (
                f"{first} {last or values.get('name', '')}".strip()
            )  # beside Vorname, Name is the last
        if MANGLED_NUMBER.fullmatch(number := values.get("number", "")):
            raise FormatError(
                f"{path}, line {line}: a spreadsheet has rounded the id to {number}. Export the file again, "
                "and do not save it from a spreadsheet unless that column is formatted as text."
            )
        canvas_extra = "canvas" in columns and (CANVAS_EXTRAS & set(map(fold, cells)) or not values["canvas"])
        if any(values.values()) and not canvas_extra:
            people.append((line, Student(**values), cells))
    return header, people


def read_roster(path: Path, encoding: str = "") -> Roster:
    header, people = people_in(path, encoding)
    students: dict[str, tuple[int, Student]] = {}
    for line, student, _ in people:
        if not (student.canvas or any(getattr(student, field) for field in IDENTIFIERS)):
            raise FormatError(
                f"{path}, line {line}: {student.name!r} has no student ID, username or email. "
                "Add one, or delete the line."
            )
        first_line, first = students.setdefault(_id_key(student.id), (line, student))
        if (first.name, first.email) != (student.name, student.email):  # one student may be in two sections
            raise FormatError(
                f"{path}: lines {first_line} and {line} both have the id {student.id}. Correct one."
            )
    if not students:
        raise FormatError(f"{path} lists no students below its header.")
    return Roster((student for _, student in students.values()), header)
