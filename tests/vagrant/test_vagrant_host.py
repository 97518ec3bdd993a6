"""Each thing that a host can lack is named with its fix, before anything is downloaded or made."""

import pytest

pytestmark = pytest.mark.vm


def refused(laptop, *arguments, **variables):
    output = laptop.up(*arguments, **variables)
    assert laptop.status == 1
    assert "This host cannot start the lab VM yet" in output
    assert "Making the box" not in output
    return output


def test_no_provider(laptop):
    output = refused(laptop)
    assert "sudo apt install vagrant-libvirt" in output
    assert "./lab runs the course without a VM" in output
    assert "systemctl enable --now libvirtd" in refused(laptop, "--provider", "libvirt")
    assert "VirtualBox is not installed" in refused(laptop, VAGRANT_DEFAULT_PROVIDER="virtualbox")
    assert "libvirt or VirtualBox, not docker" in refused(laptop, "--provider=docker")


def test_the_way_to_install_libvirt_fits_the_system(laptop):
    from_hashicorp = refused(laptop, VAGRANT_INSTALLER_ENV=1, VAGRANT_INSTALLER_EMBEDDED_DIR=laptop.home)
    assert "libvirt-dev build-essential pkg-config && vagrant plugin install" in from_hashicorp
    laptop.install("dnf", "#!/bin/sh\n")
    assert "sudo dnf install vagrant-libvirt" in refused(laptop)


def test_an_unknown_cpu(laptop):
    laptop.set_cpu("riscv64")
    assert "no lab VM for a riscv64 CPU. ./lab runs" in refused(laptop)


def test_missing_rights_to_libvirt_and_kvm(laptop):
    lookalikes = """
        mkdir -p /run/libvirt; ruby -rsocket -e 'UNIXServer.new("/run/libvirt/libvirt-sock")'; touch /dev/kvm
    """
    laptop.sandbox.run("sh", "-ec", lookalikes, root=True)
    try:
        output = refused(laptop)
        assert "sudo usermod -aG libvirt $USER" in output
        assert "sudo usermod -aG kvm $USER" in output
        laptop.configure(emulate="true")
        assert "kvm" not in refused(laptop)
    finally:
        laptop.sandbox.run("rm", "-r", "/run/libvirt", "/dev/kvm", root=True)


def test_selinux(laptop):
    laptop.install("getenforce", "#!/bin/sh\necho Enforcing\n")
    laptop.install("stat", "#!/bin/sh\necho unconfined_u:object_r:user_home_t:s0\n")
    assert "chcon -R -t svirt_image_t" in refused(laptop, "--provider=libvirt")


def test_all_problems_are_listed_at_once_and_only_a_start_is_refused(virtualbox):
    virtualbox.configure(memory=1_000_000, work="/usr/my work")
    virtualbox.sandbox.run("sed", "-i", r"s/$/\r/", virtualbox.kit / "provisioning/guest/setup.sh")
    output = refused(virtualbox)
    for fix in "Lower `memory`", "Windows line ends", "/usr is not a folder that you can write to":
        assert fix in output
    assert "not created (virtualbox)" in virtualbox.run("vagrant", "status")


def test_a_path_with_accents_in_the_c_locale(laptop):
    assert "export LC_ALL=C.UTF-8" in laptop.up(LANG="C")
