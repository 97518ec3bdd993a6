"""Keeping a score that an earlier kit gave, for a hand-in that this kit would hold for its names.

Without this, updating the kit in the middle of a course would hold every grade that was given so far.
"""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from niclab.course import book, reports
from niclab.course.collect import Attempt
from niclab.course.earlier_names import reason_to_hold
from niclab.course.marking import Marked
from niclab.course.policy import Status
from niclab.grading.failure import Failure
from niclab.grading.results import LabResult


class EarlierGrades:
    """The last run's grades. Make it after `book.last_run` has accepted their file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._students: dict[str, Any] = {}
        with suppress(FileNotFoundError):
            stored = json.loads((folder / book.FILE_NAME).read_bytes())
            self._students = {student["id"]: student["labs"] for student in stored["students"]}

    def kept_or(self, attempt: Attempt, marked: Marked) -> Marked:
        """The earlier result if it is for the same files, steps and seed. Otherwise `marked`."""
        if attempt.from_this_kit or not reason_to_hold(attempt.files, marked.result):
            return marked
        for student in attempt.students:
            with suppress(KeyError, TypeError, ValueError):
                grade = self._students[student.id][attempt.lab]
                # With any other status, the stored result may be one that this kit gave.
                counted = grade["status"] in (Status.GRADED, Status.MISSING)
                if counted and grade["handin"] == attempt.path and reports.has_copy(attempt, self._folder):
                    return Marked(_as_stored(marked.result, grade["result"]), by_earlier_kit=True)
        return marked


def _as_stored(result: LabResult, stored: dict[str, Any]) -> LabResult:
    points = [(step["step"], step["max_score"]) for step in stored["steps"]]
    if stored["seed"] != result.seed or points != [(step.number, step.points) for step in result.steps]:
        raise ValueError("the course has changed")
    steps = (
        replace(step, failure=Failure(**old["failure"]), replay=old["replay"], fault="")
        if old["status"] != "passed"
        else replace(step, failure=None, fault="")
        for step, old in zip(result.steps, stored["steps"], strict=True)
    )
    return replace(result, steps=tuple(steps))
