"""These checks run inside the VM, as root, on its lab ports. tests/vm/ starts them by name."""

import os

import pytest

import niclab


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.setenv("NICLAB_CONFIG", os.devnull)


@pytest.fixture
def lab():
    with niclab.connect() as lab:
        assert lab.platform.name == "sysfs"
        yield lab
