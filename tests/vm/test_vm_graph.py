"""The app graph on the VM's ports."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_linux_pings_through_the_switch(vm):
    vm.pytest("tests/vm/guest/graph_checks.py")
