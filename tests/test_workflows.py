"""The workflows for GitHub Actions, as actionlint sees them. None can run here."""

import shutil
import subprocess
from pathlib import Path

import pytest

from niclab.course import classroom

KIT = Path(__file__).resolve().parents[1]
ACTIONLINT = shutil.which("actionlint", path=KIT / "build/tools/bin") or shutil.which("actionlint")

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not ACTIONLINT, reason="needs actionlint: run .ci/tools")]


def complaints(workflow):
    command = [ACTIONLINT, "-config-file", KIT / ".github/actionlint.yaml", "-"]
    done = subprocess.run(command, input=workflow, capture_output=True)
    assert bool(done.returncode) == bool(done.stdout), done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("path", sorted(KIT.glob(".github/workflows/*.yml")), ids=lambda path: path.name)
def test_the_kits_own(path):
    assert complaints(path.read_bytes()) == ""


def test_the_one_that_an_edition_for_classroom_gets():
    workflow = classroom.files(b"")[classroom.WORKFLOW]
    assert complaints(workflow) == ""
    assert "nosuch" in complaints(workflow.replace(b"steps.niclab", b"steps.nosuch"))
