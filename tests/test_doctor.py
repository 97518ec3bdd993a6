import json
import os

import pytest
from commands import run

from niclab import doctor
from pydriver.platform import Port

PORT = Port("a0", "0000:05:00.0", "a1")
DEVICE = f"sys/bus/pci/devices/{PORT.address}"
PAGES = "sys/kernel/mm/hugepages/hugepages-2048kB"
HEALTHY = {
    "proc/mounts": "hugetlbfs /dev/hugepages hugetlbfs rw,relatime,pagesize=2M 0 0\n",
    f"{PAGES}/nr_hugepages": "128\n",
    f"{PAGES}/free_hugepages": "120\n",
    "sys/kernel/security/lockdown": "[none] integrity confidentiality\n",
    "sys/class/iommu/dmar0/uevent": "",
    f"{DEVICE}/vendor": "0x1af4\n",
    f"{DEVICE}/device": "0x1041\n",
    f"{DEVICE}/config": "",
    f"{DEVICE}/iommu_group/type": "identity\n",
}


def lay_out(root, files):
    for name, text in files.items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)


def test_this_machine_passes_real_frames_beside_a_busy_lab(lab):
    lab.open("a0")
    findings = {
        finding["topic"]: finding for finding in json.loads(run("doctor", "--json").stdout)["findings"]
    }
    assert findings["embedded lab"]["detail"] == "1000 of 1000 frames crossed a cable"
    assert [findings[topic]["status"] for topic in ("settings", "QEMU", "C compiler")] == ["ok"] * 3


def test_every_finding_comes_with_its_fix(tmp_path):
    (tmp_path / "niclab.yaml").write_text("nic: [red]")
    broken = {"NICLAB_QEMU": "none", "CC": "false", "NICLAB_CONFIG": str(tmp_path / "niclab.yaml")}
    done = run("doctor", env=os.environ | broken)
    assert done.returncode == 1
    assert "to be fixed: settings, QEMU" in done.stderr
    lines = done.stdout.splitlines()
    assert any(line.split()[:3] == ["note", "C", "compiler"] for line in lines)
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        assert line.startswith(("note", "problem")) == ("Fix: " in following)


def test_a_program_that_only_some_commands_need_is_a_note(tmp_path, monkeypatch):
    (tmp_path / "git").write_text("#!/bin/sh\necho git version 9\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = {finding.topic: finding.status for finding in doctor.check_programs()}
    assert found == {"git": "ok", "valgrind": "note", "bubblewrap": "note"}


def test_an_old_qemu_that_cannot_run_the_lab(tmp_path, monkeypatch):
    qemu = tmp_path / "qemu"
    qemu.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "QEMU emulator version 4.2.1" || echo no qtest >&2'
    )
    qemu.chmod(0o755)
    monkeypatch.setenv("NICLAB_QEMU", str(qemu))
    assert "4.2.1 is older" in doctor.check_qemu().detail
    finding = doctor.check_embedded()
    assert finding.status == "problem"
    assert "no qtest" in finding.detail


@pytest.mark.skipif(not os.path.exists("/proc/locks"), reason="needs Linux")
@pytest.mark.parametrize(
    ("user", "changes", "expected"),
    [
        (0, {}, {}),
        (1000, {}, {"root": "problem"}),
        (0, {"proc/mounts": ""}, {"huge pages": "problem"}),
        (0, {f"{PAGES}/nr_hugepages": "0", f"{PAGES}/free_hugepages": "0"}, {"huge pages": "problem"}),
        (0, {f"{PAGES}/free_hugepages": "0"}, {"huge pages": "note"}),
        (0, {"sys/kernel/security/lockdown": "none [integrity] confidentiality"}, {"lockdown": "problem"}),
        (0, {"sys/class/iommu/dmar0/uevent": None}, {"IOMMU": "note"}),
        (0, {f"{DEVICE}/iommu_group/type": "DMA-FQ"}, {"port a0": "problem"}),
        (0, {f"{DEVICE}/vendor": "0x10ec"}, {"port a0": "problem"}),
    ],
)
def test_a_made_up_vm(tmp_path, monkeypatch, user, changes, expected):
    lay_out(tmp_path, HEALTHY | changes)
    monkeypatch.setattr(os, "geteuid", lambda: user)
    findings = [finding for finding in doctor.check_own_ports([PORT], tmp_path) if finding.status != "ok"]
    assert {finding.topic: finding.status for finding in findings} == expected
    assert all(finding.fix for finding in findings)


@pytest.mark.skipif(not os.path.exists("/proc/locks"), reason="needs Linux")
def test_ports_bound_to_vfio_need_no_root(tmp_path, monkeypatch):
    lay_out(tmp_path, HEALTHY | {f"{DEVICE}/iommu_group/type": "DMA", "vfio-pci/bind": ""})
    (tmp_path / DEVICE / "driver").symlink_to(tmp_path / "vfio-pci")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    findings = doctor.check_own_ports([PORT], tmp_path)
    assert [(each.topic, each.status) for each in findings if each.status != "ok"] == [("root", "note")]
