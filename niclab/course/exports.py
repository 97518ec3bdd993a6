"""The grades as tables: one for people, and one each for Moodle's and Canvas's importers."""

import re
from pathlib import Path

from niclab.course.book import Book
from niclab.course.policy import Grade, Status
from niclab.course.tables import fold, write_table

MOODLE_FIELDS = {"email": "Email address", "number": "ID number", "login": "Username"}


def write_all(book: Book, folder: Path) -> None:
    write_table(folder / "grades.csv", _plain(book))
    for name, table in (("moodle.csv", _moodle), ("canvas.csv", _canvas)):
        # Without a roster an id is only what a student typed, and one unknown user ends Moodle's import.
        if book.roster:
            write_table(folder / name, table(book))
        else:
            (folder / name).unlink(missing_ok=True)


def _figure(value: float | None, otherwise: str) -> str:
    return otherwise if value is None else f"{value:g}"


def _title(book: Book, lab: str) -> str:
    return book.course.labs[lab].column or lab


def _plain(book: Book) -> list[list[str]]:
    rows = [
        ["ID", "Name", "Email", *(f"{lab} ({most})" for lab, most in book.labs.items()), "Total %", "Notes"]
    ]
    for student, row in book.rows.items():
        notes = [
            f"{lab}: {note}"
            for lab, grade in row.items()
            for note in ([] if grade.status == Status.GRADED else [grade.status]) + list(grade.notes)
        ]
        scores = [grade.shown for grade in row.values()]
        rows.append(
            [
                student.id,
                student.name,
                student.email,
                *scores,
                _figure(book.totals[student], ""),
                "; ".join(notes),
            ]
        )
    return rows


def _moodle(book: Book) -> list[list[str]]:
    """Moodle gives the grades of a row with a blank identifier to the student above it. So there is one
    identifier, the one that most students have, and no row without it. A dash means no grade."""
    field = max(MOODLE_FIELDS, key=lambda field: sum(bool(getattr(student, field)) for student in book.rows))
    rows = [[MOODLE_FIELDS[field], "Full name", *(_title(book, lab) for lab in book.labs), "Total %"]]
    for student, row in book.rows.items():
        if identifier := getattr(student, field):
            scores = [_figure(grade.score, "-") for grade in row.values()]
            rows.append([identifier, student.name, *scores, _figure(book.totals[student], "-")])
        else:
            book.warnings.append(
                f"moodle.csv leaves out {student}, who has no {MOODLE_FIELDS[field]} on the roster"
            )
    return rows


def _canvas(book: Book) -> list[list[str]]:
    """Canvas wants these five columns in this order, and tries ID, SIS User ID and SIS Login ID in turn.
    ID is its own number for a user: a student number there would name somebody else."""

    def column(lab: str) -> str:
        """With the number that an export of Canvas's gradebook gives the assignment."""
        title, header = _title(book, lab), book.roster.header if book.roster else ()
        found = [each for each in header if fold(re.sub(r" \(\d+\)$", "", each)) == fold(title)]
        return found[0] if len(found) == 1 else title

    def cell(grade: Grade) -> str:
        return _figure(grade.score, "EX" if grade.status == Status.EXCUSED else "")

    rows = [["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *map(column, book.labs)]]
    rows.append(["Points Possible", "", "", "", "", *map(str, book.labs.values())])
    for each, row in book.rows.items():
        person = [each.name or each.id, each.canvas, each.number, each.login or each.email, each.section]
        rows.append([*person, *map(cell, row.values())])
    return rows
