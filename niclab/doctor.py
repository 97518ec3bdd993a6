"""Checking a machine for what the kit needs. It changes nothing, and opens none of the machine's cards."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import niclab
from niclab import config, platforms, resources
from niclab.apps import Receiver, Sender, Transfer, numbered_frames
from niclab.labd.launch import find_qemu
from pydriver import DriverError, cards
from pydriver.platform import Port
from pydriver.platforms import hugepages
from pydriver.platforms.linux import PciFunction, pci_address

OLDEST_QEMU = (7, 2)
SELF_CHECK_FRAMES = 1000
PAGES_PER_PORT = 2  # One for its buffers, and one for rings and the pool's spares.


@dataclass(frozen=True)
class Finding:
    topic: str
    status: Literal["ok", "note", "problem"]  # A note is about something that only part of the kit needs.
    detail: str
    fix: str = ""


def examine(passthrough: Sequence[str] = ()) -> Iterator[Finding]:
    """`passthrough` names cards to check in place of those in the settings."""
    yield (settings := check_config())
    yield (qemu := check_qemu())
    if "problem" not in (settings.status, qemu.status):
        yield check_embedded()
    yield check_compiler()
    yield check_debugger()
    yield from check_programs()
    try:
        ports = platforms.machine_ports()
    except (DriverError, OSError) as error:
        yield Finding(
            "lab ports", "problem", str(error), "In the VM, `vagrant reload` writes the file again."
        )
        return
    yield from check_own_ports(list(ports.values())) if ports else check_vm_host()
    if not passthrough and not ports and settings.status == "ok":  # In the VM, the setting is about its host.
        passthrough = config.load().passthrough
    if passthrough:
        yield from check_passthrough(passthrough)


# Any machine


def check_config() -> Finding:
    try:
        settings = config.load()
    except config.ConfigError as error:
        return Finding(
            "settings", "problem", str(error), "Correct the file, or delete it to get the defaults."
        )
    source = config.find() or "the defaults"
    return Finding("settings", "ok", f"{settings.nic}, cables {' '.join(settings.cables)} ({source})")


def check_qemu() -> Finding:
    fix = "Run ./lab, or install qemu-system-x86 (macOS: brew install qemu). NICLAB_QEMU names another."
    try:
        qemu = find_qemu()
    except DriverError:
        return Finding("QEMU", "problem", "not found", fix)
    match = re.search(r"version ((\d+)\.(\d+)\S*)", _output_of(qemu, "--version") or "")
    if not match:
        return Finding("QEMU", "problem", f"{qemu} does not run", fix)
    if (int(match[2]), int(match[3])) < OLDEST_QEMU:
        oldest = ".".join(map(str, OLDEST_QEMU))
        detail = f"{match[1]} is older than any that the kit has run on"
        return Finding("QEMU", "note", detail, f"If the embedded lab fails, install QEMU {oldest} or later.")
    return Finding("QEMU", "ok", f"{match[1]} ({qemu})")


def check_embedded() -> Finding:
    """Send real frames, in a private lab so that nobody's ports are disturbed."""
    try:
        with niclab.connect(platform="embedded", private=True) as lab:
            near, far = (lab.open(name) for name in list(lab.ports)[:2])
            transfer = Transfer(Sender(near, numbered_frames(), count=SELF_CHECK_FRAMES), Receiver(far))
            transfer.run(duration=20)
        arrived = transfer.receiver.sequence.numbered
        detail = f"{arrived} of {SELF_CHECK_FRAMES} frames crossed a cable"
        if arrived == SELF_CHECK_FRAMES:
            return Finding("embedded lab", "ok", detail)
    except (DriverError, OSError) as error:
        detail = str(error)
    fix = "If you have edited the driver, look at `git diff pydriver`. Otherwise install QEMU again."
    return Finding("embedded lab", "problem", detail, fix)


def check_compiler() -> Finding:
    compiler = os.environ.get("CC") or "cc"
    program = "#include <stdio.h>\nint main(void) { return 0; }\n"
    if _output_of(*shlex.split(compiler), "-std=c11", "-fsyntax-only", "-xc", "-", text=program) is None:
        detail = f"{compiler} is missing or cannot compile; the C driver and Cython need it"
        return Finding(
            "C compiler", "note", detail, "Install gcc and libc's headers (macOS: xcode-select --install)."
        )
    return Finding("C compiler", "ok", _version_of(*shlex.split(compiler)) or compiler)


def check_debugger() -> Finding:
    name, fix = (
        ("lldb", "Run xcode-select --install.") if sys.platform == "darwin" else ("gdb", "Install gdb.")
    )
    if version := _version_of(name):
        return Finding("C debugger", "ok", version)
    return Finding("C debugger", "note", f"no {name}, which stepping through C needs", fix)


def check_programs() -> Iterator[Finding]:
    for name, command, user in [
        ("git", "git", "`niclab update` and `handout` need"),
        ("valgrind", "valgrind", "`niclab measure cost` needs"),
        ("bubblewrap", "bwrap", "an instructor's `niclab gradebook` needs"),
    ]:
        if version := _version_of(command):
            yield Finding(name, "ok", version)
        else:
            fix = f"Install {name}." if name == "git" or sys.platform == "linux" else "Use the VM for that."
            yield Finding(name, "note", f"not found, and {user} it", fix)


# A machine that could run the VM. The Vagrantfile makes its own, closer checks.


def check_vm_host() -> Iterator[Finding]:
    providers = {"libvirt": "virsh", "VirtualBox": "VBoxManage"}
    installed = [name for name, command in providers.items() if shutil.which(command)]
    if not shutil.which("vagrant"):
        fix = "Install Vagrant, and libvirt or VirtualBox. The embedded lab needs neither."
        yield Finding("Vagrant", "note", "not found, so there is no `vagrant up`", fix)
    elif not installed:
        fix = "Install libvirt with the vagrant-libvirt plugin (Linux), or VirtualBox."
        yield Finding("Vagrant", "note", "it has no provider to run a VM with", fix)
    else:
        yield Finding("Vagrant", "ok", f"with {' and '.join(installed)}")
    if "libvirt" in installed and not os.path.exists("/dev/kvm"):
        fix = "Switch virtualisation (VT-x, AMD-V) on in the firmware's settings."
        yield Finding("KVM", "note", "there is no /dev/kvm, so a libvirt VM is emulated and slow", fix)


def check_passthrough(typed: Sequence[str]) -> Iterator[Finding]:
    topic, kit = "passthrough", resources.checkout()
    addresses = [address for text in typed if (address := pci_address(text))]
    if len(addresses) < len(typed):
        wrong = next(text for text in typed if not pci_address(text))
        yield Finding(topic, "problem", f"{wrong!r} is no PCI address", "Write it as `lspci -D` does.")
        return
    if sys.platform != "linux" or kit is None:
        detail = "it needs libvirt on a Linux host, and the kit's Vagrantfile"
        yield Finding(topic, "problem", detail, "Run ./lab doctor in a clone of the kit on such a host.")
        return
    output = _output_of("sh", str(kit / "provisioning/host/check-passthrough.sh"), *addresses)
    if output is None:
        yield Finding(topic, "problem", "the check failed", "Restore provisioning/ with git.")
        return
    problems = [line.split("\t") for line in output.splitlines()]
    for address, cause, fix in problems:
        yield Finding(topic, "problem", f"{address}: {cause}", fix)
    for address in sorted(set(addresses) - {address for address, _, _ in problems}):
        try:
            card = cards.identify(address, PciFunction(Port(address, address)).id)
        except DriverError as error:
            yield Finding(topic, "note", str(error), "The VM can have it, but you must write its driver.")
        else:
            yield Finding(topic, "ok", f"{address} ({card.name}) is free, and so is its IOMMU group")


# A machine with lab ports of its own: the VM, or one with real cards. `root` is where /sys is.


def check_own_ports(ports: list[Port], root: Path = Path("/")) -> Iterator[Finding]:
    # Ports that are bound to VFIO work without the sysfs platform, so what only that lacks is no problem.
    drivers = [root / "sys/bus/pci/devices" / port.address / "driver" for port in ports]
    by_vfio = all(driver.resolve().name == "vfio-pci" for driver in drivers)
    for finding in check_sysfs(ports, root):
        yield replace(finding, status="note") if by_vfio and finding.status == "problem" else finding
    if any(root.glob("sys/class/iommu/*")):
        yield Finding("IOMMU", "ok", "present")
    else:
        fix = "Use the libvirt VM with modern ports. On real hardware, boot with intel_iommu=on iommu=pt."
        yield Finding("IOMMU", "note", "none, so there is no VFIO", fix)
    for port in ports:
        yield check_port(port, root)


def check_sysfs(ports: list[Port], root: Path) -> Iterator[Finding]:
    if os.geteuid() == 0:
        yield Finding("root", "ok", "yes")
    else:
        yield Finding(
            "root", "problem", "the sysfs platform needs it", "Use sudo, or `sudo niclab bind` once."
        )
    yield check_huge_pages(PAGES_PER_PORT * len(ports), root)

    if mode := re.search(r"\[(integrity|confidentiality)\]", _read(root / "sys/kernel/security/lockdown")):
        detail = f"in {mode[1]} mode the kernel lets nobody map registers through sysfs"
        yield Finding("lockdown", "problem", detail, "Switch Secure Boot off, or use `niclab bind`.")
    else:
        yield Finding("lockdown", "ok", "off")


def check_huge_pages(needed: int, root: Path) -> Finding:
    if not re.search(rf" {hugepages.MOUNT} hugetlbfs .*pagesize=2M", _read(root / "proc/mounts")):
        fix = (
            f"sudo mkdir -p {hugepages.MOUNT}; sudo mount -t hugetlbfs -o pagesize=2M none {hugepages.MOUNT}"
        )
        return Finding("huge pages", "problem", f"{hugepages.MOUNT} does not hold 2 MiB pages", fix)
    counts = root / "sys/kernel/mm/hugepages/hugepages-2048kB"
    total, free = (int(_read(counts / name) or 0) for name in ("nr_hugepages", "free_hugepages"))
    detail, more = f"{free} of {total} free", f"sudo sysctl vm.nr_hugepages={max(128, total + needed)}"
    if total < needed:
        return Finding("huge pages", "problem", f"{detail}, and the ports need {needed}", more)
    if free < needed:  # Those of a dead process come back when a port is next opened.
        return Finding("huge pages", "note", detail, f"Shut down idle notebooks, or: {more}")
    return Finding("huge pages", "ok", detail)


def check_port(port: Port, root: Path) -> Finding:
    topic = f"port {port.name}"
    try:
        function = PciFunction(port, root / "sys/bus/pci/devices")
        function.check_takeable()
    except DriverError as error:
        return Finding(topic, "problem", str(error), "In the VM, `vagrant reload` restores the lab ports.")
    if holder := function.holder():
        return Finding(topic, "ok", f"{port.address}, held by {holder}")
    translated = _read(function.path / "iommu_group/type") not in ("", "identity")
    if translated and function.driver != "vfio-pci":
        detail = "the IOMMU translates its DMA, so the sysfs platform's physical addresses would miss"
        return Finding(topic, "problem", detail, "Boot with iommu=pt, or use `niclab bind`.")
    return Finding(topic, "ok", f"{port.address}, free")


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _output_of(*command: str, text: str = "") -> str | None:
    """What a command prints, or None if it is missing, fails or hangs."""
    try:
        result = subprocess.run(command, input=text.encode(), capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.decode(errors="replace")


def _version_of(*command: str) -> str:
    return (_output_of(*command, "--version") or "").partition("\n")[0]
