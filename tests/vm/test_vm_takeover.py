"""Notebooks that take the VM's ports from each other."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_on_sysfs_and_vfio(vm):
    vm.pytest("tests/vm/guest/takeover_checks.py", timeout=1800)
