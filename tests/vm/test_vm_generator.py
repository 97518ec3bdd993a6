"""The traffic generator on the sysfs platform."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_the_generator_in_the_vm(vm):
    vm.pytest("--tb=short", "tests/vm/guest/generator_checks.py")
