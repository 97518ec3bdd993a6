"""The course's notebooks: how they are stored, what they may use, and what they show when they run.

tests/vm/test_notebooks.py runs this file in the VM, where the notebooks take the VM's own ports.
"""

import ast
import importlib
import re

import course
import pytest
from course_outputs import IN_THE_VM, SHOWN

from niclab.platforms import machine_ports

LABS = {
    "01-first-packet": "01-pci",
    "02-pci": "01-pci",
    "03-bars": "02-bars",
    "04-dma": "03-dma",
    "05-bring-up": "04-init",
    "06-transmit": "05-transmit",
    "07-receive": "06-receive",
    "08-debugging": "09-bug-hunt",
    "09-batching": "07-batching",
    "10-interrupts": "08-interrupts",
    "11-vfio": "11-e1000",
    "12-python-and-c": "10-router",
    "13-82599": "12-82599-init",
    "14-batch-size": "14-fast-forwarder",
    "15-ring-size": "07-batching",
    "16-polling-and-interrupts": "08-interrupts",
    "17-python-cython-c": "14-fast-forwarder",
    "18-memory": "14-fast-forwarder",
    "19-rate-control": "15-pacer",
    "20-traffic-patterns": "15-pacer",
    "21-app-graph": "16-app",
    "22-lwaftr": "16-app",
}
PUBLIC = {
    "niclab",
    "niclab.apps",
    "niclab.cdriver",
    "niclab.experiments",
    "niclab.graph",
    "niclab.measure",
    "niclab.model82599",
    "niclab.traffic",
    "niclab.widgets",
    "pydriver",
    "pydriver.ixgbe",
    "pydriver.virtio",
}
each_notebook = pytest.mark.parametrize("name", course.NAMES)


def check(name, times):
    shown = course.run(name, times)
    in_the_vm = IN_THE_VM.get(name, {})
    expected = SHOWN[name] | (
        in_the_vm if machine_ports() else dict.fromkeys(in_the_vm, "Left out.*vagrant up")
    )
    for cell, pattern in expected.items():
        assert len(shown[cell]) == times, f"{name} has no cell {cell}"
        for text in shown[cell]:
            assert re.search(pattern, text, re.DOTALL), f"cell {cell} lacks {pattern!r}:\n{text}"
    assert not [text for texts in shown.values() for text in texts if "STDERR" in text]


@each_notebook
def test_it_shows_what_its_text_says(name):
    check(name, times=1)


@pytest.mark.slow
@each_notebook
def test_every_cell_can_run_twice(name):
    check(name, times=2)


@each_notebook
def test_it_is_stored_without_outputs_or_metadata(name):
    text = (course.FOLDER / f"{name}.ipynb").read_text("utf-8")
    assert text == course.tidy(text), "run ./lab python tests/course.py"
    ids = re.findall(r'^   "id": "(.*)"', text, re.MULTILINE)
    assert len(set(ids)) == len(ids)


@each_notebook
def test_it_imports_only_the_public_interface(name):
    code = "\n".join(cell for cell in course.sources(name, "code") if not cell.startswith("%"))
    helpers = [path.read_text() for path in course.FOLDER.glob("*.py")]
    for node in (node for source in (code, *helpers) for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("niclab", "pydriver")):
            assert node.module in PUBLIC
            names = {alias.name for alias in node.names if f"{node.module}.{alias.name}" not in PUBLIC}
            assert names <= set(importlib.import_module(node.module).__all__)
        elif isinstance(node, ast.Import):
            assert not [alias for alias in node.names if alias.name.startswith(("niclab.", "pydriver."))]


@pytest.mark.parametrize("name", course.NAMES[1:])
def test_it_asks_for_predictions_names_its_lab_and_closes_its_ports(name):
    text = "\n".join(course.sources(name, "markdown"))
    assert text.count("**Predict.**") >= 3 and text.count("<details>") == text.count("</details>") >= 3
    assert f"(../labs/{LABS[name]}/README.md)" in text and f"`niclab grade {LABS[name]}`" in text
    assert course.sources(name, "code")[-1].endswith(".close()")
    assert f"({name}.ipynb)" in "".join(course.sources("00-start", "markdown"))
