"""`vagrant up` on a host that says it is arm64. QEMU emulates the guest's CPU."""

from xml.etree import ElementTree

import pytest
from vm import cloud_image

pytestmark = [pytest.mark.vm, pytest.mark.long]

FRAMES = """
    import platform
    import niclab
    assert platform.machine() == "aarch64"
    for driver in "python", "cython":
        with niclab.connect(platform="{}") as lab:
            a, b = lab.open("a0", driver=driver), lab.open("a1", driver=driver)
            frames = [number.to_bytes(60) for number in range(200)]
            a.send(frames)
            assert b.receive(timeout=60, count=200) == frames
"""


def test_an_arm64_guest_sends_frames_along_a_cable(new_lab):
    lab = new_lab(lambda: cloud_image.prepared("arm64"))
    lab.sandbox.write("/usr/local/bin/uname", "#!/bin/sh\necho aarch64\n", 0o755)
    vm = lab.use()

    virsh = "virsh", "-c", "qemu:///system"
    name = lab.sandbox.run(*virsh, "list", "--name").stdout.strip()
    domain = ElementTree.fromstring(lab.sandbox.run(*virsh, "dumpxml", name).stdout)
    assert domain.find("os/loader").text.endswith("QEMU_EFI.fd")
    assert domain.find("devices/iommu").get("model") == "smmuv3"
    assert vm.run("cut -d' ' -f1 /etc/niclab/ports").stdout.split()[1:] == ["a0", "a1", "b0", "b1"]
    assert vm.run("cat /sys/class/net/{a0,a1,b0,b1}/operstate").stdout.split() == ["down"] * 4

    vm.python(FRAMES.format("sysfs"), timeout=600)
    vm.run("niclab bind", root=True, timeout=600)
    vm.python(FRAMES.format("vfio"), timeout=600)
