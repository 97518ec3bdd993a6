"""The command line of the authoring tools."""

from collections import Counter
from typing import Annotated

import typer

from niclab.authoring import checks, mutants, starters
from niclab.authoring.variants import read_checks
from niclab.grading.catalogue import LabInfo, all_labs, find_lab

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
Names = Annotated[list[str] | None, typer.Argument(metavar="[LAB]...", help="Default: all.")]


def _labs(names: list[str] | None) -> list[LabInfo]:
    return [find_lab(name) for name in names] if names else list(all_labs())


@app.command("starters")
def write_starters(names: Names = None) -> None:
    """Derive the starters from the solutions."""
    for lab in _labs(names):
        starters.write(lab)


@app.command()
def check(
    names: Names = None,
    seeds: Annotated[int, typer.Option(help="Grade references and starters with this many seeds.")] = 1,
    wrong: Annotated[str, typer.Option(help="Try only the wrong solutions with this in their name.")] = "",
    skip_wrong: Annotated[bool, typer.Option("--skip-wrong")] = False,
) -> None:
    """Check the task, and the scores of starter, solutions and known-wrong solutions."""
    sound = True
    for lab in _labs(names):
        found = list(checks.scores(lab, seeds, wrong, skip_wrong))
        print(*found, f"{lab.name}: {len(found) or 'no'} complaints", sep="\n\n", flush=True)
        sound &= not found
    raise typer.Exit(0 if sound else 1)


@app.command()
def mutate(
    names: Names = None,
    lang: Annotated[str, typer.Option(help="Only this language.")] = "",
    line: Annotated[
        list[int] | None, typer.Option(help="Only the mutants of this line; may be repeated.")
    ] = None,
) -> None:
    """Grade every mutant of the solutions, and list those that no step notices."""
    total: Counter[str] = Counter()
    for lab in _labs(names):
        equivalent = read_checks(lab).get("equivalent", {})
        for language in () if lab.uses else (each for each in lab.languages if lang in ("", each)):
            count: Counter[str] = Counter()
            chosen = [each for each in mutants.mutants(lab, language) if not line or each.line in line]
            count["equivalent"] = sum(each.name in equivalent for each in chosen)
            for mutant, fate in mutants.fates(lab, language, [m for m in chosen if m.name not in equivalent]):
                count[fate if fate in ("killed", "invalid") else "survived"] += 1
                if fate not in ("killed", "invalid"):
                    print(f"{lab.file_name(language)}:{mutant.line}: {mutant.name!r}: {fate}", flush=True)
            print(f"{lab.name} in {language}: {dict(count)}", flush=True)
            total += count
    print(f"in all: {dict(total)}")
    raise typer.Exit(1 if total["survived"] else 0)


app(prog_name="python -m niclab.authoring")
