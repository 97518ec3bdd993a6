"""Real Podman and Buildah. The machine's own images, network, mounts and cgroups stay as they are."""

import os
import shutil
from pathlib import Path

from vm import debian

STORE = debian.CACHE / "containers"
WAIT = "-o DPkg::Lock::Timeout=300"
IMAGE = "localhost/niclab-test"
PLACES = ["--root", STORE / "root", "--runroot", "/run/niclab-test", "--storage-driver", "overlay"]
PODMAN = ["podman", *PLACES, "--runtime", "crun", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


def apart(*command, network=False):
    """The command with mounts and processes of its own, and with no network but a loopback of its own."""
    script = 'mount -t tmpfs own /run; mount -t tmpfs own /dev/shm; exec "$@"'
    unshare = [
        "unshare",
        "--mount",
        "--propagation=private",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
    ]
    if network:  # /etc/resolv.conf may lead into /run
        script = 'mkdir -p /run/niclab-test; mount -t tmpfs own /run/niclab-test; exec "$@"'
    else:
        # crun will not start where both versions of cgroups have controllers, though it is to use neither.
        one_version = "if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi"
        unshare, script = [*unshare, "--net"], f"ip link set lo up; {one_version}; {script}"
    return [str(word) for word in (*unshare, "sh", "-ec", script, "sh", "tini", "--", *command)]


def buildah(*arguments):
    return debian.check(*apart("buildah", *PLACES, *arguments, network=True))


def install():
    packages = {"podman": "podman", "buildah": "buildah", "crun": "crun", "tini": "tini", "ip": "iproute2"}
    if lacking := [package for command, package in packages.items() if not shutil.which(command)]:
        debian.check("sh", "-ec", f"apt-get update -q; {debian.INSTALL} {WAIT} {' '.join(lacking)}")


def base_image():
    """Debian 13 from its packages. It trusts what this machine trusts, and uses the same package index."""
    tree = debian.base()
    name = f"localhost/{tree.name}"
    if name not in buildah("images"):
        container = buildah("from", "--quiet", "scratch").split()[-1]
        buildah("add", container, tree, "/")
        buildah("copy", container, CERTIFICATES, "/etc/test-certificates.crt")
        settings = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "PIP_CERT": "/etc/test-certificates.crt"}
        settings |= {key: os.environ[key] for key in ["PIP_INDEX_URL"] if key in os.environ}
        buildah("config", *(f"--env={key}={value}" for key, value in settings.items()), container)
        buildah("commit", "--rm", container, name)
    return name


def build(context, name=IMAGE, *options):
    """Layers are kept, so only what follows a change is built again."""
    options = ["--layers", "--isolation=chroot", "--network=host", "--pull-never", *options]
    return buildah("build", *options, f"--build-arg=BASE={base_image()}", "--tag", name, context)


def run_command(*options, image=IMAGE):
    """`podman run`, up to the command. Its "host" network is the one that `apart` makes."""
    own = ["--rm", "--pull=never", "--cgroups=disabled", "--network=host", "--log-driver=k8s-file"]
    return [str(word) for word in (*PODMAN, "run", *own, *options, image)]
