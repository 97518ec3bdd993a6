"""Both drivers against a VirtIO driver that others wrote: that of Debian's DPDK."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_both_drivers_exchange_frames_with_testpmd(vm):
    vm.pytest("tests/vm/guest/dpdk_checks.py")


def test_the_compiled_driver_runs_and_is_compared_with_testpmd(vm):
    vm.pytest("tests/vm/guest/speed_checks.py")
