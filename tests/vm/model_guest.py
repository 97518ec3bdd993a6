"""A Debian 13 guest with four ports of the 82599 model, plugged in through vfio-user by QEMU 11.

It boots the VM's image straight into one script, with this checkout at /vagrant.

    python tests/vm/model_guest.py 'SCRIPT'     run a shell script in it, and show its console
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from vm import checkout, cloud_image, debian, disk

from niclab.labd.launch import find_model

PORTS = {"a0": "a1", "a1": "a0", "b0": "b1", "b1": "b0"}
FIRST_SLOT = 0x10
MEMORY = "2G"

MOUNT = "modprobe -a 9p 9pnet_virtio; mkdir -p /vagrant; mount -t 9p -o cache=loose,msize=524288 kit /vagrant"
START = """
export HOME=/root PATH=/opt/niclab/venv/bin:/usr/sbin:/usr/bin LANG=C.UTF-8
mkdir -p /dev/hugepages /dev/shm /etc/niclab
mount -t hugetlbfs hugetlbfs /dev/hugepages
mount -t tmpfs tmpfs /dev/shm
echo 256 >/proc/sys/vm/nr_hugepages
cd /vagrant
cp job.ports /etc/niclab/ports
sh -e job.sh
echo "exit status $?"
echo o >/proc/sysrq-trigger
sleep 60
"""


class Run(NamedTuple):
    passed: bool
    console: str
    reports: list[str]  # what the model has printed


def _qemu_command(folder, sockets):
    boot = cloud_image.system() / "boot"
    [kernel], [initrd] = boot.glob("vmlinuz-*"), boot.glob("initrd.img-*")
    append = (
        f"root=PARTUUID={disk.ROOT_PARTUUID} rw console=ttyS0 loglevel=4 mitigations=off panic=-1 "
        "modprobe.blacklist=ixgbe net.ifnames=0 "  # or the initial RAM disk takes the cards and renames them
        f'intel_iommu=on iommu=pt init=/bin/sh -- -c "{MOUNT}; . /vagrant/job.start"'
    )
    command = [
        *(debian.qemu(11), "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-L", debian.backports() / "usr/share/seabios", "-accel", "tcg", "-cpu", "Nehalem", "-m", MEMORY),
        # The model reaches the guest's memory through this file's descriptor.
        *("-machine", "q35,memory-backend=ram", "-object", f"memory-backend-memfd,id=ram,size={MEMORY}"),
        *("-device", "intel-iommu,intremap=on,caching-mode=on"),
        *("-kernel", kernel, "-initrd", initrd, "-append", append),
        *("-drive", f"file={cloud_image.prepared()},if=virtio,snapshot=on"),
        *("-virtfs", f"local,path={folder},mount_tag=kit,security_model=none"),
    ]
    for number, path in enumerate(sockets):
        card = {"driver": "vfio-user-pci", "addr": f"{FIRST_SLOT + number:x}", "x-msg-timeout": 60_000}
        command += ["-device", json.dumps(card | {"socket": {"type": "unix", "path": str(path)}})]
    return command


def run(script, timeout=1200, show=False):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="niclab-")))
        kit, sockets = folder / "kit", [folder / name for name in PORTS]
        checkout.copy(kit)
        rows = [f"{name} 0000:00:{FIRST_SLOT + n:x}.0 {PORTS[name]}\n" for n, name in enumerate(PORTS)]
        debian.write(
            kit, {"job.start": START, "job.sh": script, "job.ports": "".join(["niclab-ports 1\n", *rows])}
        )
        command = _qemu_command(kit, sockets)

        log = stack.enter_context(open(folder / "reports", "w+"))
        server = [find_model(), "10000", "vfio-user", *sockets]
        model = stack.enter_context(subprocess.Popen(server, stdout=subprocess.PIPE, stderr=log))
        stack.callback(model.kill)
        assert model.stdout.readline() == b"ready\n"
        output = {} if show else {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        try:
            console = (
                subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout, **output).stdout or ""
            )
        except subprocess.TimeoutExpired as late:
            console = (late.stdout or b"").decode(errors="replace")
        passed = "exit status 0" in console and model.poll() is None
        return Run(passed, console, (folder / "reports").read_text().splitlines())


if __name__ == "__main__":
    print(*run(sys.argv[1], show=True).reports, sep="\n")
