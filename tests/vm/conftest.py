"""Fixtures for tests in the Vagrant VM. Mark such a test `vm`. harness.py has the methods."""

import os
from contextlib import ExitStack

import pytest
from vm import debian
from vm.harness import Lab
from vm.sandbox import Sandbox


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """One worker runs all guests, in turn: those of single tests, then the shared one, then its restarts."""
    for item in items:
        if {"vagrant_lab", "own_guest"} & set(item.fixturenames):
            item.add_marker(pytest.mark.timeout(7200))  # any may be the one that waits for its image
            item.add_marker(pytest.mark.xdist_group("vm"))
    items.sort(
        key=lambda item: ("vagrant_lab" in item.fixturenames) + ("restartable_lab" in item.fixturenames)
    )


@pytest.fixture(scope="session")
def debian13():
    if reason := debian.unavailable():
        pytest.skip(reason)


@pytest.fixture
def own_guest(debian13):
    """For a test that boots a guest of its own."""


@pytest.fixture
def new_lab(own_guest, tmp_path):
    """Makes a student's machine for this test alone, given the function that builds its image."""
    with ExitStack() as stack:

        def make(image):
            lab = Lab.create(tmp_path / "machine", image)
            stack.callback(lab.sandbox.stop)
            stack.callback(lab.close)
            return lab

        yield make


@pytest.fixture(scope="session")
def vagrant_lab(debian13, tmp_path_factory):
    """The student's machine: the one that NICLAB_TEST_VM names, or else a new one."""
    if folder := os.environ.get("NICLAB_TEST_VM"):
        lab = Lab(Sandbox(folder))
        assert lab.sandbox.alive(), f"the VM in {folder} has ended: run harness.py down, then up"
        lab.sync()
    else:
        lab = Lab.create(tmp_path_factory.mktemp("vm"))
    yield lab
    lab.close()
    if not folder:
        lab.sandbox.stop()


@pytest.fixture(scope="session")
def vm(vagrant_lab):
    """The guest with default settings. Leave it as you found it."""
    return vagrant_lab.use()


@pytest.fixture(scope="session")
def restartable_lab(vagrant_lab, vm):
    """The same machine, for a test that changes its settings or destroys the VM. These run last."""
    if os.environ.get("NICLAB_TEST_VM"):
        pytest.skip("this would restart a VM that is kept for others: unset NICLAB_TEST_VM")
    return vagrant_lab


@pytest.fixture(scope="session", params=[10, 11], ids="qemu{}".format)
def newer_qemu(debian13, request):
    """The path of QEMU 10, then of QEMU 11, for NICLAB_QEMU."""
    return debian.qemu(request.param)
