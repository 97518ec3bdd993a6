"""What people read: each student's feedback, the class report, and the sources for a similarity checker."""

from __future__ import annotations

import re
import shutil
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from niclab import workspace
from niclab.course.book import Book
from niclab.course.collect import Attempt
from niclab.course.handin import pieces_of
from niclab.course.marking import lay_out
from niclab.course.policy import Grade, Status
from niclab.grading.failure import Failure
from niclab.grading.source import decode_source

TOP_MISTAKES = 8
HOW_TO_REPLAY = (
    "Each `replay` command repeats a step that lost points, and stops in your code. Run it in this folder,\n"
    "which holds your files as they were graded, or in your own to try a fix. For that, copy any file that\n"
    "--tests names. Outside JupyterLab and the VM, write the path of your kit's ./lab for `niclab`."
)


def write_all(book: Book, folder: Path) -> None:
    for name in ("feedback", "similarity"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for grade in book.grades:
        if grade.status != Status.OPEN:
            _feedback(book, grade, folder / "feedback" / grade.lab / grade.student.file_name)
    _similarity(book, folder)
    (folder / "report.txt").write_text("\n".join(_class_report(book)) + "\n", "utf-8")


def _feedback(book: Book, grade: Grade, folder: Path) -> None:
    """One folder for each lab, so that returning a lab gives away no other lab's seeds."""
    folder.mkdir(parents=True, exist_ok=True)
    outcome = grade.shown if grade.score is None else f"{grade.shown} of {book.labs[grade.lab]} points"
    lines = [f"{grade.student}", f"{grade.lab}: {outcome}"]
    if grade.status == Status.HELD:  # its notes may name other students
        lines.append("Your instructor has yet to look at this hand-in.")
    elif grade.attempt and grade.marked:
        lab, result = book.course.labs[grade.lab].lab, grade.marked.result
        lines += ["Your instructor set this grade."] * (grade.status == Status.OVERRIDDEN)
        lines += [
            *grade.notes,
            "",
            *(f"{step}\n" if step.failure else step.headline for step in result.steps),
        ]
        lines += ["", result.headline]
        if replays := [step.replay for step in result.steps if step.failure]:
            lines += ["", HOW_TO_REPLAY]
            lay_out(lab, grade.attempt.language, grade.attempt.files, folder)
            workspace.Record().write(folder)
        if lab.hidden and any(" --tests " in replay for replay in replays):
            shutil.copyfile(lab.hidden, folder / lab.hidden.name)
    else:
        lines += grade.notes or ["No hand-in was found."] * (grade.status == Status.MISSING)
    (folder / "feedback.txt").write_text("\n".join(lines) + "\n", "utf-8")


def _copy_folder(attempt: Attempt, root: Path) -> Path:
    owner = min(student.file_name for student in attempt.students)
    return root / "similarity" / f"{attempt.lab}-{attempt.language}" / "submissions" / owner


def _copies(attempt: Attempt, root: Path) -> dict[Path, bytes]:
    own = _copy_folder(attempt, root)
    return {
        own / name.replace("/", "-"): decode_source(data).encode() for name, data in attempt.files.items()
    }


def has_copy(attempt: Attempt, root: Path) -> bool:
    """Whether these very files are those that the last run graded for these students."""
    return all(path.is_file() and path.read_bytes() == data for path, data in _copies(attempt, root).items())


def _similarity(book: Book, root: Path) -> None:
    """For each lab and language, a folder of one folder for each hand-in, and the starter as base code."""
    for grade in book.grades:
        if attempt := grade.attempt:
            own = _copy_folder(attempt, root)
            folder = own.parents[1]
            for made in (own, folder / "base"):
                made.mkdir(parents=True, exist_ok=True)
            for path, data in _copies(attempt, root).items():
                path.write_bytes(data)
            for piece in pieces_of(book.course.labs[grade.lab].lab):
                shutil.copyfile(starter := piece.starter(attempt.language), folder / "base" / starter.name)
                if (reference := piece.solutions / starter.name).is_file():  # it is public, so it gets copied
                    (folder / "submissions" / "_reference").mkdir(exist_ok=True)
                    shutil.copyfile(reference, folder / "submissions" / "_reference" / starter.name)


def _mistake(failure: Failure) -> str:
    """A failure without what differs from one student to the next."""
    saw = failure.saw.partition(":")[0]
    text = failure.because.split("\n")[0] or f"expected: {failure.expected}; saw: {saw}"
    plain = "".join(c if c.isprintable() else " " for c in text)
    return plain[:200] if failure.because else re.sub(r"\b(0x[0-9a-f]+|\d+)\b", "N", plain)[:200]


def _class_report(book: Book) -> Iterator[str]:
    yield book.course.title or "Class report"
    for lab, most in book.labs.items():
        grades = [row[lab] for row in book.rows.values()]
        results = [
            each.marked.result for each in grades if each.marked and each.marked.result.score is not None
        ]
        counts = Counter(each.status for each in grades)
        yield f"\n{lab}: " + ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        if not results:
            continue
        scores = [result.score or 0 for result in results]
        middle = f"mean {statistics.mean(scores):.1f}, median {statistics.median(scores):g}"
        yield f"  Before late penalties: {middle} of {most} points; {scores.count(most)} with full marks\n"
        for steps in zip(*(result.steps for result in results), strict=True):
            passed = sum(step.status == "passed" for step in steps) / len(steps)
            bar = "#" * round(20 * passed)
            yield f"  {bar:.<20} {passed:4.0%} pass step {steps[0].number}: {steps[0].title}"
        # One mistake often fails the later steps too, so each student counts once, with their first.
        firsts = (next((step for step in result.steps if step.failure), None) for result in results)
        mistakes = Counter((step.number, _mistake(step.failure)) for step in firsts if step and step.failure)
        yield from ["\n  The commonest first mistakes"] * bool(mistakes)
        for (number, text), count in mistakes.most_common(TOP_MISTAKES):
            yield f"  {count:5}  step {number}: {text}"
    for title, lines in book.lists.items():
        yield from (f"\n{title}", *(f"  {line}" for line in lines))
