"""What `vagrant up` leaves the student with."""

import json
import re
import urllib.error
import urllib.request

import pytest
from vm.harness import WORK
from vm.sandbox import UID

pytestmark = pytest.mark.vm


def test_four_modern_ports_each_alone_in_a_pass_through_iommu_group(vm):
    header, *rows = vm.run("cat /etc/niclab/ports").stdout.splitlines()
    assert header == "niclab-ports 1"
    ports = [row.split() for row in rows]
    assert [f"{name}-{peer}" for name, _, peer in ports] == ["a0-a1", "a1-a0", "b0-b1", "b1-b0"]
    for _, address, _ in ports:
        facts = vm.run(
            f"cd /sys/bus/pci/devices/{address}; cat device iommu_group/type; ls iommu_group/devices"
        )
        assert facts.stdout.split() == ["0x1041", "identity", address]
    assert "Enabled IRQ remapping" in vm.run("dmesg; modinfo vfio-pci", root=True).stdout


def test_it_booted_as_debians_image_does(vm):
    assert "console=tty0 console=ttyS0,115200 earlyprintk" in vm.run("cat /proc/cmdline").stdout
    assert "terminal_output gfxterm serial" in vm.run("cat /boot/grub/grub.cfg", root=True).stdout
    asked = vm.run("cat /run/cloud-init/ds-identify.log", root=True).stdout
    assert re.search(r"DSLIST=.*NoCloud.*Ec2", asked) and "Found single datasource: NoCloud" in asked


def test_its_kernel_has_the_drivers_for_virtualbox(vm):
    vm.run("modinfo vboxsf ahci sd_mod sr_mod isofs", root=True)


@pytest.mark.parametrize(("version", "listed"), [("7.0.26", False), ("7.1.4", False), ("7.1.10", True)])
def test_the_cards_of_an_old_virtualbox_are_left_out(vm, version, listed):
    """The firmware's table is as tests/virtualbox_card finds it on the real one."""
    script = rf"""
        printf '\013\007\002\000\002vboxVer_{version}\0vboxRev_161095\0\0' >/tmp/dmi
        mount --bind /tmp/dmi /sys/firmware/dmi/tables/DMI
        wiring=$(cat /etc/niclab/wiring)
        mount -t tmpfs own /etc/niclab; touch /etc/niclab/ports
        mount -t tmpfs own /run; echo $wiring >/run/niclab-wiring
        niclab-ports $wiring
        ls /etc/niclab
    """
    said = vm.run("unshare -m bash -e", input=script, root=True).stdout
    assert ("ports" in said.split()) == listed
    assert ("install VirtualBox 7.1.6 or later" in said) != listed


def test_the_system_is_healthy_and_has_its_tools(vm):
    assert vm.run("systemctl --failed --no-legend").stdout == ""
    vm.run("type cc gdb git pkg-config qemu-system-x86_64 valgrind bwrap ethtool dpdk-testpmd")
    vm.run("grep -q sse4_2 /proc/cpuinfo")
    assert "pagesize=2M" in vm.run("findmnt /dev/hugepages").stdout
    assert int(vm.run("df -BG --output=size / | tail -1").stdout.strip(" G\n")) >= 19
    assert vm.run("cloud-id", root=True, check=False).stdout.strip() in ("nocloud", "disabled")


@pytest.mark.parametrize("shell", ["sh -c", "bash -lc", "sudo sh -c", "sudo bash -lc"])
def test_the_kit_is_on_the_path(vm, shell):
    found = vm.run(f"{shell} 'command -v niclab; command -v python; printenv NICLAB_VENV'").stdout.split()
    assert found == ["/opt/niclab/venv/bin/niclab", "/opt/niclab/venv/bin/python", "/opt/niclab/venv"]


def test_the_work_folder_is_shared_both_ways_and_its_files_are_the_students(vm):
    work = vm.lab.path("work")
    vm.lab.sandbox.write(vm.lab.kit / "work/from host.txt", "host\n")
    vm.run(
        f"cd {WORK}; mkdir -p by-root; cp 'from host.txt' by-root/ü.txt; echo root >> by-root/ü.txt",
        root=True,
    )
    vm.run(f"cd {WORK}; echo user >> by-root/ü.txt")
    made = work / "by-root/ü.txt"
    assert made.read_text() == "host\nroot\nuser\n"
    assert (made.stat().st_uid, made.stat().st_gid) == (UID, UID)
    vm.run(f"cd {WORK}; rm -r by-root 'from host.txt'")
    assert not (work / "from host.txt").exists()
    assert not vm.lab.path(".venv").exists()


def test_jupyter_serves_the_work_folder_only_to_the_token(vm):
    root, token = re.fullmatch(r"(.*)/\?token=([0-9a-f]{48})", vm.jupyter_url()).groups()
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with pytest.raises(urllib.error.HTTPError, match="403"):
        get(f"{root}/api/contents", timeout=120)
    vm.lab.sandbox.write(vm.lab.kit / "work/hello.txt", "hello")
    assert json.load(get(f"{root}/api/contents/hello.txt?token={token}", timeout=120))["content"] == "hello"
    vm.lab.path("work/hello.txt").unlink()


def test_jupyter_listens_on_loopback_only(vm):
    port = re.search(r":(\d+)/", vm.printed_address())[1]
    listening = "ss", "-Hltn", "sport", "="
    assert vm.lab.sandbox.run(*listening, port).stdout.split()[3::5] == [f"127.0.0.1:{port}"]
    assert vm.run(" ".join([*listening, "8888"])).stdout.split()[3::5] == ["127.0.0.1:8888"]


def test_another_up_changes_nothing_and_prints_the_same_address(vm):
    state = "systemctl show -p MainPID niclab-jupyter; stat -c %y /etc/niclab/* /opt/niclab/venv/niclab-ready"
    before, address = vm.run(state).stdout, vm.printed_address()
    assert vm.lab.vagrant("up").stdout.rstrip().endswith(address)
    assert vm.run(state).stdout == before
