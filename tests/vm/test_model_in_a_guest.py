"""Drivers that others wrote for the real 82599, and ours, on the model as a guest's PCI card."""

import pytest
from vm import model_guest
from vm.harness import pytest_line

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_linux_dpdk_and_our_drivers_run_on_it_and_break_no_rule(own_guest):
    run = model_guest.run(pytest_line("tests/vm/guest/model_checks.py", timeout=600))
    assert run.passed and " skipped" not in run.console, run.console[-8000:]
    assert [report for report in run.reports if ": error: " in report] == []
