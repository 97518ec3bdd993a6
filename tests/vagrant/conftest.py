"""The stock Vagrantfile under the real Vagrant, on a machine that starts no VM."""

import hashlib

import pytest
from vm import debian
from vm.sandbox import HOME, Sandbox

# A disk with no system on it, compressed as Debian's is.
MAKE_IMAGE = (
    "seq 300000 >disk.raw; truncate -s 64M disk.raw; qemu-img convert -c -O qcow2 disk.raw debian.qcow2"
)

# Debian's Vagrant knows VirtualBox up to 7.0, and its script around VBoxManage insists on the kernel module.
# All but the version is the real program's answer, unless a test asks for an accident in VBOX_BEFORE_EXPORT.
VBOXMANAGE = """#!/bin/sh
case $1 in
--version) exec echo "${VBOX_VERSION:-7.0.26}" ;;
export) eval "$VBOX_BEFORE_EXPORT" ;;
esac
exec /usr/lib/virtualbox/VBoxManage "$@"
"""


class Laptop:
    """A fresh home with a checkout in it. Settings name a tiny local image, so nothing is ever downloaded."""

    def __init__(self, sandbox, home):
        self.sandbox, self.home, self.kit = sandbox, home, home / "Vorlesung Ü" / "niclab"
        sandbox.run("mkdir", "-p", home / "bin", home / "images", self.kit)
        sandbox.run("cp", "-r", *(HOME / "kit" / name for name in ("Vagrantfile", "provisioning")), self.kit)
        self.image = home / "images/debian.qcow2"
        sandbox.run("sh", "-ec", MAKE_IMAGE, cwd=self.image.parent)
        self.sha512 = hashlib.sha512(sandbox.outside(self.image).read_bytes()).hexdigest()
        sandbox.write(home / "images/SHA512SUMS", f"{'0' * 128}  other.qcow2\n{self.sha512}  debian.qcow2\n")
        self.configure()

    def configure(self, top="", **vm):
        lines = "".join(f"  {key}: {value}\n" for key, value in ({"image": self.image} | vm).items())
        self.sandbox.write(self.kit / "niclab.yaml", f"{top}\nvm:\n{lines}")

    def install(self, name, script):
        self.sandbox.write(self.home / "bin" / name, script, 0o755)

    def set_cpu(self, name):
        self.install("uname", f'#!/bin/sh\nif [ "$1" = -m ]; then echo {name}; else /bin/uname "$@"; fi\n')

    def run(self, *words, **variables):
        """The output of a command in the checkout, standard error included."""
        own = {"HOME": self.home, "PATH": f"{self.home}/bin:/usr/bin:/usr/sbin"}
        variables = (
            own | {"VBOX_IPC_SOCKETID": self.home.name} | variables
        )  # a VirtualBox server for each home
        done = self.sandbox.run(*words, cwd=self.kit, check=False, **variables)
        self.status = done.returncode
        assert ".rb:" not in done.stderr, f"a backtrace:\n{done.stderr}"
        return done.stdout + done.stderr

    def up(self, *arguments, **variables):
        return self.run("vagrant", "up", "--no-destroy-on-error", *arguments, **variables)

    def up_to_power_on(self, *arguments, **variables):
        """`vagrant up` on VirtualBox, which without its kernel module can do everything but start a VM."""
        output = self.up(*arguments, **variables)
        assert '["startvm"' in output, output
        return output

    def registered(self, kind):
        """What VirtualBox lists, such as its "vms" or "hdds"."""
        return self.run("VBoxManage", "list", kind)

    def vm(self, name="lab"):
        """The settings that VirtualBox holds for a VM."""
        number = self.sandbox.outside(self.kit / f".vagrant/machines/{name}/virtualbox/id").read_text()
        lines = self.run("VBoxManage", "showvminfo", number, "--machinereadable").splitlines()
        return {key.strip('"'): value.strip('"') for key, _, value in (line.partition("=") for line in lines)}


def machine(tree, tmp_path_factory):
    if reason := debian.unavailable():
        pytest.skip(reason)
    sandbox = Sandbox.start(tmp_path_factory.mktemp("vagrant"), tree(), libvirt=False)
    sandbox.copy_kit(HOME / "kit")
    yield sandbox
    sandbox.stop()


@pytest.fixture(scope="session")
def vagrant_sandbox(tmp_path_factory):
    yield from machine(debian.host, tmp_path_factory)


@pytest.fixture(scope="session")
def virtualbox_sandbox(tmp_path_factory):
    yield from machine(debian.virtualbox, tmp_path_factory)


@pytest.fixture
def libvirt_host(tmp_path):
    """A machine with libvirt, and in ~/kit a checkout with an empty disk image, empty.qcow2."""
    if reason := debian.unavailable():
        pytest.skip(reason)
    sandbox = Sandbox.start(tmp_path / "sandbox")
    sandbox.copy_kit(HOME / "kit")
    image = "qemu-img create -f qcow2 empty.qcow2 1G; sha512sum empty.qcow2 > SHA512SUMS"
    sandbox.run("sh", "-ec", image, cwd=HOME / "kit")
    yield sandbox
    sandbox.stop()


@pytest.fixture
def laptop(vagrant_sandbox, tmp_path):
    """It has Vagrant and its libvirt plugin, and no provider that runs."""
    return Laptop(vagrant_sandbox, HOME / tmp_path.name)


@pytest.fixture
def virtualbox(virtualbox_sandbox, tmp_path):
    """A laptop with the real VirtualBox."""
    laptop = Laptop(virtualbox_sandbox, HOME / tmp_path.name)
    laptop.install("VBoxManage", VBOXMANAGE)
    return laptop
