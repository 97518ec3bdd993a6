"""A lab's steps. Each is a pytest test, and `niclab grade` runs the very same function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType

from niclab.grading.case import Case
from niclab.grading.catalogue import LabInfo, import_file

Check = Callable[[Case], None]


@dataclass(frozen=True)
class Step:
    number: int
    points: int
    title: str
    check: Check
    beyond: bool = False
    hidden: bool = False


def step(number: int, title: str, *, points: int, beyond: bool = False) -> Callable[[Check], object]:
    """Declare a step. `beyond` marks one that the reference drivers do not answer."""

    def declare(check: Check) -> object:
        def test(grade_step: Callable[[int], None]) -> None:  # the fixture is in plugin.py
            grade_step(number)

        test.step = Step(number, points, title, check, beyond)  # type: ignore[attr-defined]
        return test

    return declare


def steps_of(lab: LabInfo) -> list[Step]:
    """An instructor's own step takes the place of the lab's with the same number."""
    found = _declared_in(lab.tests)
    if lab.hidden:
        found += [replace(each, hidden=True) for each in _declared_in(import_file(lab.hidden))]
        found = list({each.number: each for each in found}.values())
    return sorted(found, key=lambda each: each.number)


def _declared_in(module: ModuleType) -> list[Step]:
    return [each.step for each in vars(module).values() if isinstance(getattr(each, "step", None), Step)]
