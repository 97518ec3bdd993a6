"""The checks before passthrough, on a real kernel's IOMMU groups: here the guest plays the host."""

import json

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]

CHECK = "sh /vagrant/provisioning/host/check-passthrough.sh"
B0, B1 = "0000:00:12.0", "0000:00:13.0"
SATA = "0000:00:1f.2"  # One of three functions of the chipset, which share a group.


def test_doctor_accepts_a_spare_card_and_refuses_the_hosts_link(vm):
    link = vm.run("basename $(realpath /sys/class/net/$(ip route | awk '{print $5; exit}')/device/..)")
    cards = link.stdout.strip(), "0000:77:00.0", SATA, B0.removeprefix("0000:")
    done = vm.run(
        "niclab doctor --json --passthrough " + " --passthrough ".join(cards), check=False, timeout=400
    )
    found = [each for each in json.loads(done.stdout)["findings"] if each["topic"] == "passthrough"]
    assert [each["status"] for each in found] == ["problem", "problem", "problem", "ok"]
    for finding, words in zip(
        found, ["is up", "no such PCI device", "not an Ethernet card", B0], strict=True
    ):
        assert words in finding["detail"]


def test_a_card_that_is_down_but_has_an_address_or_a_master_is_refused(vm):
    script = f"""
        echo {B1} > /sys/bus/pci/drivers_probe; udevadm settle
        trap 'ip address flush dev b1; ip link delete bridge0' EXIT
        {CHECK} {B1}
        ip address add 192.0.2.1/24 dev b1; {CHECK} {B1}
        ip link add bridge0 type bridge; ip link set b1 master bridge0; {CHECK} {B1}
    """
    with_address, in_bridge = vm.run(script, root=True).stdout.splitlines()
    assert "b1 has an address" in with_address and "b1 is part of bridge0" in in_bridge


def test_the_other_members_of_a_group_are_named(vm):
    # No Ethernet card shares a group here, so for one command the disk controller claims to be one.
    claim = f"echo 0x020000 > /tmp/class; mount --bind /tmp/class /sys/bus/pci/devices/{SATA}/class"
    said = vm.run(f"unshare -m sh -ec '{claim}; {CHECK} {SATA}'", root=True).stdout
    assert "it is bound to ahci" in said
    assert "its IOMMU group also holds 0000:00:1f.3, which i801_smbus drives" in said


def test_a_port_that_is_known_by_its_slot_becomes_a_lab_port(vm):
    script = f"""
        mapfile -t wiring < /etc/niclab/wiring
        probe() {{ for slot in 0 1 2 3; do echo 0000:00:1$slot.0 > /sys/bus/pci/drivers_probe; done; }}
        trap 'probe; niclab-ports "${{wiring[@]}}"' EXIT
        probe; niclab-ports "${{wiring[@]:0:2}}" p0,{B0},- p1,{B1},-
        tail -n 2 /etc/niclab/ports; ls /sys/bus/pci/devices/{B1}/virtio*/net
    """
    assert vm.run(script, root=True).stdout.splitlines() == [f"p0 {B0} -", f"p1 {B1} -", "p1"]


def test_the_earlier_wiring_comes_back_after_a_change_that_was_cut_short(vm):
    script = f"""
        mapfile -t wiring < /etc/niclab/wiring
        for slot in 0 1 2 3; do echo 0000:00:1$slot.0 > /sys/bus/pci/drivers_probe; done
        (
            udevadm() {{ [ "$1" != control ] && command udevadm "$@"; }}; export -f udevadm
            ! niclab-ports "${{wiring[@]:0:2}}" p0,{B0},- p1,{B1},-
        )
        niclab-ports "${{wiring[@]}}"
        echo {B1} > /sys/bus/pci/devices/{B1}/driver/unbind; echo {B1} > /sys/bus/pci/drivers_probe
        udevadm settle; ls /sys/bus/pci/devices/{B1}/virtio*/net
    """
    assert vm.run(script, root=True).stdout == "b1\n"
