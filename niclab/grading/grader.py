"""Grading a step, and a lab."""

from __future__ import annotations

import re
import shlex
import traceback

from niclab.grading.answers import Answer, find_answer
from niclab.grading.case import Case
from niclab.grading.catalogue import LabError, find_lab
from niclab.grading.failure import Failure
from niclab.grading.nursery import Nursery
from niclab.grading.results import LabResult, StepResult
from niclab.grading.steps import Step, steps_of
from niclab.grading.student import Breakpoint
from pydriver import DriverError, OwnershipError
from pydriver.platforms.channel import LabDiedError

DEFAULT_SEED = 1
# How QEMU ends when it cannot bear what a driver did: abort(), a crash, or exit(1). A kill is not among them.
QEMU_GAVE_UP = re.compile(r"QEMU (was ended by signal (6|11)|exited with status 1)\b")


def grade(lab: str, *, lang: str = "python", seed: int = DEFAULT_SEED, solution: bool = False) -> LabResult:
    """Grade your answer to a lab, as it is saved now."""
    with Nursery() as nursery:
        return grade_answer(find_answer(find_lab(lab), lang, solution=solution), seed, nursery)


def grade_answer(answer: Answer, seed: int, nursery: Nursery) -> LabResult:
    steps = tuple(grade_step(answer, step, seed, nursery) for step in steps_of(answer.lab))
    return LabResult(answer.lab.name, answer.language, seed, str(answer.path), steps)


def find_step(answer: Answer, number: int) -> Step:
    steps = {step.number: step for step in steps_of(answer.lab)}  # an instructor's own may leave gaps
    if number not in steps:
        raise LabError(f"{answer.lab.name} has steps 1 to {max(steps)}, and no step {number}")
    return steps[number]


def grade_step(
    answer: Answer, step: Step, seed: int, nursery: Nursery, stop: Breakpoint | None = None
) -> StepResult:
    failure, fault = None, ""
    case = Case(answer, step.number, seed, nursery, stop)
    try:
        with case.bench:
            try:
                _check(step, case)
            except Failure as raised:
                failure = raised
            finally:
                output = case.runner.end()
        if failure:
            failure.story, failure.output = case.story(), output
    except (DriverError, OSError) as error:
        failure, fault = None, str(error)
    except Exception:
        failure, fault = None, f"the grader has a bug.\n{traceback.format_exc(limit=-3)}"
    lab, total, calls = answer.lab.name, steps_of(answer.lab)[-1].number, tuple(case.runner.calls)
    replay = f"niclab debug {lab} --step {step.number} --seed {seed}" + " --lang c" * (answer.language == "c")
    if step.hidden and answer.lab.hidden:
        replay += f" --tests {shlex.quote(answer.lab.hidden.name)}"
    return StepResult(lab, step.number, total, step.title, step.points, replay, failure, fault, calls)


def _check(step: Step, case: Case) -> None:
    try:
        step.check(case)
        case.bench.sync()
    except OwnershipError as error:  # the step used the pool, and found what the student's code did to it
        raise Failure("each buffer has one owner at a time", str(error)) from None
    except LabDiedError as error:
        if not (case.runner.calls and QEMU_GAVE_UP.search(str(error))):
            raise
        saw = str(error).removesuffix(". Connect again to get a new lab")
        because = "the card was given an address, a length or a command that QEMU cannot bear"
        raise Failure("a card that keeps running", saw, because) from None


def debug(answer: Answer, number: int | None, seed: int, from_start: bool, c_debugger: str) -> StepResult:
    """Replay a step in the debugger. It is first run unattended, to learn in which call it goes wrong."""
    with Nursery() as nursery:
        steps = steps_of(answer.lab) if number is None else [find_step(answer, number)]
        results = [grade_step(answer, step, seed, nursery) for step in steps]
    rehearsal = next((result for result in results if result.status != "passed"), results[0])
    if not rehearsal.calls:  # the file is missing or does not compile, so there is nothing to stop in
        return rehearsal
    call = len(rehearsal.calls) if rehearsal.failure and not from_start else 1
    functions = tuple(dict.fromkeys(rehearsal.calls[call - 1 :]))
    stop = Breakpoint(call, functions, c_debugger)
    with Nursery(interactive=True) as nursery:
        grade_step(answer, find_step(answer, rehearsal.number), seed, nursery, stop)
    return rehearsal  # the replay may have been left halfway, or steered by hand
