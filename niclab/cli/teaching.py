"""Commands for instructors. docs/instructors.md is their guide."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from niclab.cli import output
from niclab.cli.labs import LAB_HELP, Lab

if TYPE_CHECKING:
    from niclab.course.book import Book

commands = typer.Typer()

SHOWN = 30  # lines of a list. The report has them all

CourseFile = Annotated[
    Path | None, typer.Option("--course", metavar="FILE", help="Default: the nearest course.yaml upwards.")
]


@commands.command("new-course")
def new_course(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Keep it from students.")]) -> None:
    """Write a course file, with a new secret for the seeds."""
    from niclab.course import coursefile

    print(f"Edit {coursefile.create(folder)}, and put hand-ins into {folder / coursefile.HANDINS}.")


@commands.command()
def handout(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="New, or the edition to bring up to date.")],
    labs: Annotated[
        list[str] | None,
        typer.Option("--labs", metavar="LAB,...", help="Default: the course's that are released, or all."),
    ] = None,
    course_file: CourseFile = None,
    classroom: Annotated[bool, typer.Option("--classroom", help="Add GitHub Classroom's workflow.")] = False,
) -> None:
    """Make the students' edition, or bring it up to date.

    It is a git repository with the chosen labs, and no solution or hidden test.
    """
    from niclab.course import coursefile, edition
    from niclab.grading.catalogue import find_lab

    course, before = coursefile.load(coursefile.find(course_file, Path.cwd(), folder)), edition.read(folder)
    output.say(
        f"The course file is {course.path}." if course.path else "There is no course.yaml here or above."
    )
    now = datetime.now(UTC)
    names = [name for text in labs or () for name in text.replace(",", " ").split()]
    if not (names or course.path) and before and before.labs:
        names = list(before.labs)
    names = names or [name for name, each in course.labs.items() if (each.release or now) <= now]
    chosen = sorted(set(map(find_lab, names)), key=lambda lab: lab.name)
    changed, withheld = edition.make(folder, chosen, course, classroom)
    for name in withheld:
        output.say(f"Left out {name}: it holds a solution, steps or settings of yours.")
    if before and (dropped := sorted(set(before.labs) - {lab.name for lab in chosen})):
        output.say(f"No longer in the edition: {', '.join(dropped)}.")
    if (made := edition.read(folder)) and made.classroom and not made.url:
        output.say("Students of a Classroom can update only if the course file has the edition's `url`.")
    print(f"{folder} has {', '.join(lab.name for lab in chosen) or 'no labs yet'}.")
    print("Push it to where students clone it." if changed else "Nothing has changed since the last time.")


@commands.command()
def gradebook(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of hand-ins, or a bulk download.")],
    course_file: CourseFile = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: grades/, beside the course file or DIR.")
    ] = None,
    lab: Annotated[str, typer.Option("--lab", metavar="LAB", help="All of DIR is for this lab.")] = "",
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Default: one for each core.")
    ] = None,
    regrade: Annotated[bool, typer.Option("--regrade", help="Use no saved result.")] = False,
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Run strangers' code with all your rights.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print grades.json.")] = False,
) -> None:
    """Grade a folder of hand-ins. Run it again to resume or to regrade. Exits with 1 if a grade is held."""
    from niclab.course import coursefile
    from niclab.course.gradebook import run

    course = coursefile.load(coursefile.find(course_file, source, Path.cwd()))
    output.say(
        f"The course file is {course.path}."
        if course.path
        else "No course.yaml, so this uses the public seed and no due dates. See `niclab new-course`."
    )
    out = out or (course.path or source.resolve()).parent / "grades"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with _progress_bar() as progress:
            workers, sandboxed = jobs or cores, not no_sandbox
            book = run(
                source,
                course,
                out,
                lab=lab,
                workers=workers,
                sandboxed=sandboxed,
                regrade=regrade,
                progress=progress,
            )
    except KeyboardInterrupt:
        output.say(
            f"Stopped. What was graded is saved: run this again{' without --regrade' * regrade} to go on."
        )
        raise typer.Exit(130) from None
    print(json.dumps(book.as_json(), indent=2) if as_json else "\n".join(_summary(book, out)))
    raise typer.Exit(1 if book.open_questions else 0)


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console = output.console(stderr=True)
    # It draws only when told, for a process that forks must have no thread.
    columns = ("Grading", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal)

    def show(done: int, total: int) -> None:
        if not bar.tasks:
            bar.start()
            bar.add_task("", completed=done, total=total)
        bar.update(bar.task_ids[0], completed=done, refresh=True)
        if bar.disable and (done == total or done % max(1, total // 10) == 0):
            output.say(f"Graded {done} of {total}.")

    try:
        yield show
    finally:
        if bar.tasks and not bar.disable:
            bar.stop()


def _summary(book: "Book", out: Path) -> Iterator[str]:
    for lab in book.labs:
        counts = Counter(row[lab].status for row in book.rows.values())
        yield f"{lab}: " + ", ".join(f"{count} {status}" for status, count in counts.most_common())
    for title, lines in book.lists.items():
        yield from (f"\n{title}", *(f"  {line}" for line in lines[:SHOWN]))
        if len(lines) > SHOWN:
            yield f"  ... and {len(lines) - SHOWN} more in report.txt"
    if book.open_questions:
        yield "\nSettle those under `handins` or `overrides` in the course file, and run this again."
    yield f"\nThe grades, the feedback and the report are in {out}."
    if not book.roster:
        yield "For Moodle's and Canvas's tables, name a `roster` in the course file."


@commands.command()
def gradescope(
    lab: Lab,
    course_file: CourseFile = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: LAB-autograder.zip.")] = None,
) -> None:
    """Pack a lab as a Gradescope autograder. It holds your steps and the lab's secret seeds."""
    from niclab.course import coursefile
    from niclab.course.gradescope import bundle
    from niclab.course.policy import max_score
    from niclab.grading.catalogue import LabError, find_lab

    course, name = coursefile.load(coursefile.find(course_file, Path.cwd())), find_lab(lab).name
    if not course.path:
        raise LabError("the seeds come from a course file: pass --course, or run `niclab new-course DIR`")
    if name not in course.labs:
        raise LabError(f"{name} is not among the `labs` of {course.path}")
    bundle(course.labs[name], course, out := out or Path(f"{name}-autograder.zip"))
    print(f"Upload {out} as the autograder of an assignment of {max_score(course.labs[name])} points.")


@commands.command()
def hub(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="For the hub's database and settings.py.")],
    extra_args: Annotated[
        list[str] | None, typer.Argument(metavar="-- ARGS", help="More arguments for JupyterHub.")
    ] = None,
) -> None:
    """Run a JupyterHub for a class. Each account in the group niclab gets its own copies and its own lab."""
    from niclab.course.hub import launch

    launch(folder, extra_args or [])


@commands.command("new-lab")
def new_lab(name: Annotated[str, typer.Argument(metavar="NN-TOPIC", help="Such as 20-checksums.")]) -> None:
    """Add a small lab to rewrite into yours. It passes every check."""
    from niclab.authoring.scaffold import create

    print(*create(name), sep="\n")
    output.say(f"After each change, run `niclab check-lab {name} --derive`. See docs/writing-labs.md.")


@commands.command("check-lab")
def check_lab(
    lab: Annotated[str | None, typer.Argument(metavar="[LAB]", help=f"{LAB_HELP} Default: all.")] = None,
    derive: Annotated[bool, typer.Option("--derive", help="First derive the starters anew.")] = False,
    seeds: Annotated[int, typer.Option(min=1, help="Grade references and starters with this many.")] = 1,
    mutate: Annotated[
        bool, typer.Option("--mutants", help="Instead, list the changes to a solution that no step notices.")
    ] = False,
) -> None:
    """Check a lab as the kit's own are checked.

    That covers its task, starters, solutions, known-wrong solutions, workbench and style.
    """
    from niclab.authoring import checks, mutants, starters
    from niclab.grading.catalogue import all_labs, find_lab

    complaints, tally = 0, Counter[str]()
    for info in [find_lab(lab)] if lab else all_labs():
        if derive:
            starters.write(info)
        before = complaints
        for complaint in mutants.survivors(info, tally) if mutate else checks.everything(info, seeds):
            print(complaint, end="\n\n", flush=True)
            complaints += 1
        print(f"{info.name}: {complaints - before or 'no'} complaints", flush=True)
    if mutate:
        print("mutants:", ", ".join(f"{count} {fate}" for fate, count in tally.most_common()) or "none")
    raise typer.Exit(1 if complaints else 0)
