"""The test image needs a video device as Debian's does, or no test could show that the domain has one."""

import pytest
from vm import cloud_image, debian

from pydriver import wait_until

pytestmark = [pytest.mark.vm, pytest.mark.long]


def booting(console, *devices):
    console.touch()
    command = [debian.qemu(10), "-nodefaults", "-machine", "q35", "-m", "1024", "-display", "none", *devices]
    command += ["-L", debian.host() / "usr/share/seabios", "-serial", f"file:{console}"]
    command += ["-drive", f"file={cloud_image.prepared()},if=virtio,snapshot=on"]
    return debian.running(command)


def test_without_a_video_device_it_never_leaves_the_boot_loader(own_guest, tmp_path):
    without, with_video = tmp_path / "without", tmp_path / "with"
    with booting(without), booting(with_video, "-device", "VGA") as qemu:

        def has_booted():
            assert qemu.poll() is None
            return b"Run /init as init process" in with_video.read_bytes()

        wait_until(has_booted, "the guest with a video device", 600)
    assert b"Booting `Debian GNU/Linux'" in without.read_bytes()
    assert b"Linux version" not in without.read_bytes()
