"""diagnose() on the sysfs and vfio platforms."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_diagnosis_in_the_vm(vm):
    try:
        vm.pytest("--tb=short", "tests/vm/guest/diagnosis_checks.py")
    finally:
        vm.run("niclab unbind", root=True)
