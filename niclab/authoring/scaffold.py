"""`niclab new-lab`: a small lab that passes every check, so that its author starts from green."""

import keyword
import re
import sys
from pathlib import Path

from niclab import resources
from niclab.authoring import starters
from niclab.course import templates
from niclab.grading.catalogue import LabError, all_labs, read_manifest

NAME = re.compile(r"(\d\d)-([a-z][a-z0-9]*(?:-[a-z0-9]+)*)")


def create(name: str) -> list[Path]:
    """Returns the files to edit."""
    if not (kit := resources.checkout()):
        raise LabError("a lab is added to a clone of the kit, and this niclab is an installed package")
    if not (found := NAME.fullmatch(name)):
        raise LabError(
            f"{name!r} cannot name a lab: use two digits and lower-case words, such as 20-checksums"
        )
    number, topic = found.groups()
    answer = topic.replace("-", "_")
    if answer in sys.stdlib_module_names or keyword.iskeyword(answer) or answer in ("second", "conftest"):
        raise LabError(f"an answer cannot be called {answer}.py: choose another topic")
    for lab in all_labs():
        if lab.name.startswith(f"{number}-") or lab.name.partition("-")[2] == topic or lab.answer == answer:
            raise LabError(f"{lab.name} has that number, topic or file name already: choose another")
    folder, solutions = kit / "labs" / name, kit / "solutions" / name
    if taken := [path for path in (folder, solutions) if path.exists()]:
        raise LabError(f"{taken[0]} exists already: move it away, or choose another name")

    files = {folder / each: each for each in ("README.md", "lab.toml", "workbench.ipynb")}
    files |= {folder / f"test_{answer}.py": "steps.py", solutions / f"{answer}.py": "solution.py"}
    files |= {solutions / each: each for each in ("second.py", "checks.toml")}
    values = {
        "name": name,
        "number": str(int(number)),
        "answer": answer,
        "title": topic.replace("-", " ").capitalize(),
    }
    for path, template in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(templates.fill(f"lab/{template}", **values), "utf-8")
    starters.write(read_manifest(folder))
    return list(files)
