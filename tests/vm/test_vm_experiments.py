"""The parts of the experiments that need a kernel with VFIO and huge pages."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_page_sizes_and_placement(vm):
    vm.pytest("tests/vm/guest/experiment_checks.py")
