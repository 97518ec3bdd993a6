"""The test image needs a video device as Debian's does, or no test could show that the domain has one."""

import subprocess
import time
from contextlib import contextmanager

import pytest
from vm import cloud_image, debian

pytestmark = [pytest.mark.vm, pytest.mark.long]


@contextmanager
def booting(console, *devices):
    console.touch()
    command = [debian.qemu(10), "-nodefaults", "-machine", "q35", "-m", "1024", "-display", "none", *devices]
    command += ["-L", debian.host() / "usr/share/seabios", "-serial", f"file:{console}"]
    command += ["-drive", f"file={cloud_image.prepared()},if=virtio,snapshot=on"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as qemu:
        try:
            yield qemu
        finally:
            qemu.kill()


def test_without_a_video_device_it_never_leaves_the_boot_loader(own_guest, tmp_path):
    without, with_video = tmp_path / "without", tmp_path / "with"
    with booting(without), booting(with_video, "-device", "VGA") as qemu:
        while b"Run /init as init process" not in with_video.read_bytes():
            assert qemu.poll() is None
            time.sleep(0.2)
    assert b"Booting `Debian GNU/Linux'" in without.read_bytes()
    assert b"Linux version" not in without.read_bytes()
