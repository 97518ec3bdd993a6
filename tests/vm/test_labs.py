"""The graded labs inside the VM, and a student's whole driver on its sysfs ports."""

import json

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]

FRAMES = 300  # more than twice round the assembled driver's rings


def test_the_assembled_driver_forwards_on_sysfs(vm):
    script = f"""
        cd "$(mktemp -d)"
        trap 'kill $driver 2>/dev/null || true; cat log >&2; rm -r "$PWD"' EXIT
        niclab assemble a1 b0 --solution --platform sysfs --count {FRAMES} --duration 120s >log 2>&1 &
        driver=$!
        until grep -qs ' up on ' log; do kill -0 $driver; sleep 0.5; done
        niclab pktgen a0 --platform sysfs --count {FRAMES} --capture out.pcap --capture-on b1 --json
        wait $driver
    """
    done = vm.run(script, root=True, timeout=240)
    assert "up on sysfs" in done.stderr
    assert f"forwarded {FRAMES} frames" in done.stderr
    counts = json.loads(done.stdout)
    assert [counts[name] for name in ("received", "lost", "reordered")] == [FRAMES, 0, 0]


@pytest.mark.parametrize(("lab", "language"), [("final", "python"), ("03-dma", "c")])
def test_a_lab_is_graded_inside_the_vm(vm, lab, language):
    report = json.loads(vm.run(f"niclab grade {lab} --lang {language} --solution --json", timeout=280).stdout)
    assert report["score"] == report["max_score"] > 0
