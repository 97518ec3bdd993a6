import json

import pytest

from niclab import resources, workspace
from niclab.workspace import Changes
from pydriver.errors import FormatError, SetupError

NOTEBOOK, LAB = "notebooks/01-first.ipynb", "labs/01-pci/scan.py"
NEW = "labs/01-pci/scan.new.py"


@pytest.fixture
def kit(tmp_path, monkeypatch):
    kit = tmp_path / "kit"
    for name in [NOTEBOOK, LAB, "labs/01-pci/__pycache__/scan.pyc", "notebooks/.ipynb_checkpoints/x.ipynb"]:
        (kit / name).parent.mkdir(parents=True, exist_ok=True)
        (kit / name).write_text("first")
    monkeypatch.setattr(resources, "checkout", lambda: kit)
    return kit


@pytest.fixture
def work(kit, tmp_path):
    work = tmp_path / "my wörk"
    assert workspace.init(work) == Changes(added=[NOTEBOOK, LAB])
    return work


def test_a_second_run_changes_nothing(work):
    (work / NOTEBOOK).write_text("mine")
    assert workspace.init(work) == Changes()
    assert (work / NOTEBOOK).read_text() == "mine"


def test_an_update_refreshes_only_what_is_untouched(kit, work):
    (work / LAB).write_text("mine")
    for version in ["second", "third"]:
        (kit / NOTEBOOK).write_text(version)
        (kit / LAB).write_text(version)
        assert workspace.init(work) == Changes(refreshed=[NOTEBOOK], beside={LAB: NEW})
        assert [(work / name).read_text() for name in (NOTEBOOK, LAB, NEW)] == [version, "mine", version]
        assert workspace.init(work) == Changes()


def test_work_in_the_new_starter_is_kept_too(kit, work):
    for version, edited in [("second", LAB), ("third", NEW)]:
        (work / edited).write_text("mine")
        (kit / LAB).write_text(version)
        changes = workspace.init(work)
    assert [(work / name).read_text() for name in (LAB, NEW, changes.beside[LAB])] == [
        "mine",
        "mine",
        "third",
    ]


def test_a_deleted_copy_comes_back(work):
    (work / LAB).unlink()
    assert workspace.init(work) == Changes(added=[LAB])


@pytest.mark.parametrize("record", ["", "[]", '{"version": 1}', "\0\0"])
def test_without_its_record_every_difference_is_an_edit(kit, work, record):
    (work / workspace.RECORD_NAME).write_text(record)
    (kit / LAB).write_text("second")
    assert workspace.init(work) == Changes(beside={LAB: NEW})
    assert (work / LAB).read_text() == "first"


def test_a_newer_record_is_refused(work):
    (work / workspace.RECORD_NAME).write_text(json.dumps({"version": 2}))
    with pytest.raises(FormatError, match="newer niclab"):
        workspace.init(work)


def test_a_read_only_kit_gives_writable_copies(kit, tmp_path):
    (kit / LAB).chmod(0o444)
    workspace.init(tmp_path / "work")
    assert (tmp_path / "work" / LAB).stat().st_mode & 0o200


@pytest.mark.parametrize("inside", [".", "notebooks/mine", "labs/01-pci/scan.py"])
def test_the_kit_is_no_workspace(kit, inside):
    with pytest.raises(SetupError, match="kit's own"):
        workspace.init(kit / inside)


def test_the_course_starts_at_the_first_notebook(kit):
    assert workspace.first_notebook().as_posix() == NOTEBOOK
    (kit / "notebooks/00-start.ipynb").touch()
    assert workspace.first_notebook().as_posix() == "notebooks/00-start.ipynb"
