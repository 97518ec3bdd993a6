"""Debian file trees, built once from Debian's packages and kept in a cache."""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import ssl
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

KIT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("NICLAB_TEST_CACHE") or Path.home() / ".cache/niclab-tests")
KEPT = 3  # versions of each tree
SUITE = "trixie"
INSTALL = "apt-get install -y -q --no-install-recommends"

# What a student's Linux machine has, and no ISO tool. The last line is for making disk images.
HOST_PACKAGES = """
    vagrant vagrant-libvirt libvirt-daemon libvirt-daemon-driver-qemu libvirt-daemon-driver-storage
    libvirt-daemon-driver-network libvirt-daemon-log libvirt-clients dnsmasq-base qemu-system-x86 qemu-utils
    qemu-system-arm qemu-efi-aarch64 iproute2 iptables openssh-client procps rsync
    dosfstools e2fsprogs fdisk
"""

# Mounts made here end with the script, and never show on the machine itself.
CHROOT = """
mount -t proc proc "$1/proc"
for node in null zero random urandom; do
    touch "$1/dev/$node"
    mount --bind "/dev/$node" "$1/dev/$node"
done
[ -z "$3" ] || mount --bind "$3" "$1/mnt"
exec chroot "$1" sh -euc "$2"
"""

# Since Linux 6.7 a user namespace can have interpreters of its own, so the machine's are left as they are.
ARM64_INTERPRETER = """
mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
sed -E "s|:/usr/[^:]*:[A-Z]*$|:$0/usr/bin/qemu-aarch64:F|" "$0/usr/share/qemu/binfmt.d/qemu-aarch64.conf" \\
    >/proc/sys/fs/binfmt_misc/register
QEMU_CPU=cortex-a72 exec "$@"
"""


def unavailable():
    """Why this machine cannot build and enter the trees, or None if it can."""
    if os.uname().sysname != "Linux" or os.uname().machine != "x86_64":
        return "the Debian 13 test trees need x86-64 Linux"
    if os.geteuid() != 0:
        return "the Debian 13 test trees need root, for chroot and namespaces"
    if not shutil.which("debootstrap") and not shutil.which("apt-get"):
        return "the Debian 13 test trees need debootstrap"
    return None


def check(*command, **options):
    """Run a command quietly, and show the end of its output if it fails."""
    command = [str(word) for word in command]
    options = {"stdin": subprocess.DEVNULL, "timeout": 1800} | options
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} exited with {done.returncode}:\n{done.stdout[-4000:]}")
    return done.stdout


@contextmanager
def running(command, **options):
    """A process that is killed at the end of the block."""
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def cached(name, recipe, build):
    """The folder that build(folder) fills. Each recipe (any printable value) has its own."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            started = time.monotonic()
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
            print(f"built {folder} in {time.monotonic() - started:.0f} s", flush=True)
        folder.touch()
        for unused in sorted(CACHE.glob(f"{name}-*"), key=os.path.getmtime)[:-KEPT]:
            shutil.rmtree(unused)
    return folder


def run_in(tree, script, mnt="", **variables):
    """Run a shell script as the root of a tree, with this machine's network and the folder `mnt` at /mnt."""
    environment = {k: v for k, v in os.environ.items() if k.lower().endswith("_proxy")}
    environment |= {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LC_ALL": "C.UTF-8"}
    environment |= {"DEBIAN_FRONTEND": "noninteractive"} | variables
    command = ["unshare", "-mpf", "--kill-child", "sh", "-euc", CHROOT, "-", tree, script, mnt]
    if (tree / "usr/lib/aarch64-linux-gnu").exists():
        own_users = *program(host(), "unshare"), "--mount", "--map-users=all", "--map-groups=all"
        command = [*own_users, "sh", "-euc", ARM64_INTERPRETER, _user_emulators(), *command]
    return check(*command, env=environment, timeout=5400)


def program(tree, name):
    """The command that runs a program of a tree from outside it."""
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    return libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, tree / "usr/bin" / name


def trusted_certificates():
    """Those of this machine, whose network may pass TLS through a proxy."""
    return Path(ssl.get_default_verify_paths().cafile).read_text()


def write(tree, files):
    for name, text in files.items():
        path = tree / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)


def base(suite=SUITE, arch="amd64"):
    def build(tree):
        if not shutil.which("debootstrap"):
            check("sh", "-ec", f"apt-get update -q; {INSTALL} debootstrap debian-archive-keyring")
        options = ["--variant=minbase", f"--arch={arch}", *["--foreign"] * (arch != "amd64")]
        if suite != SUITE:  # Unstable's key may be newer than any that this machine has.
            options.append(f"--keyring={base()}/usr/share/keyrings/debian-archive-keyring.gpg")
        check("unshare", "-m", "debootstrap", *options, suite, tree)
        settings = check("apt-config", "dump") if shutil.which("apt-config") else ""
        reaching_the_mirror = re.findall(r"^Acquire::(?:Check-|https?::).*\n", settings, re.MULTILINE)
        if arch != "amd64":
            run_in(tree, "/debootstrap/debootstrap --second-stage", container="lxc")
        write(
            tree,
            {
                "etc/apt/apt.conf.d/90tests": "".join(reaching_the_mirror) + 'Acquire::Languages "none";\n',
                "etc/dpkg/dpkg.cfg.d/90tests": "force-unsafe-io\npath-exclude=/usr/share/doc/*\n",
                "usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n",
            },
        )
        run_in(tree, "apt-get clean")

    return cached("base" if (suite, arch) == (SUITE, "amd64") else f"{suite}_{arch}", suite, build)


def derived(name, script, parent=None):
    """A tree, by default the base, after a script has run in it."""
    parent = parent or base()

    def build(tree):
        check("cp", "-a", f"{parent}/.", tree)
        run_in(tree, f"apt-get update -q\n{script}\napt-get clean")

    return cached(name, (parent.name, script), build)


def host():
    """A machine with Vagrant, libvirt and QEMU 10."""
    return derived("host", f"{INSTALL} {' '.join(HOST_PACKAGES.split())}")


def virtualbox():
    """A machine with Vagrant and VirtualBox, which only Debian unstable has. It has no kernel module."""
    script = f"""
        sed -i 's/ main$/ main contrib non-free/' /etc/apt/sources.list
        apt-get update -q
        mkdir -p /tmp/no-module/DEBIAN && cd /tmp
        printf '%s\\n' 'Package: no-module' 'Version: 1' 'Architecture: all' 'Provides: virtualbox-modules' \\
            'Maintainer: niclab' 'Description: in place of a kernel module' >no-module/DEBIAN/control
        dpkg-deb --build no-module
        # Debian's Vagrant refuses a VirtualBox that it does not know, so it is only unpacked.
        needs=$(apt-cache depends --important vagrant | awk '/Depends: [a-z]/ {{ print $2 }}')
        {INSTALL} ./no-module.deb virtualbox virtualbox-guest-additions-iso iproute2 qemu-utils $needs
        apt-get download vagrant && dpkg -x vagrant_*.deb /
    """
    return derived("virtualbox", script, base("sid"))


def _user_emulators():
    return derived("emulators", f"{INSTALL} qemu-user")


def backports():
    """A machine with QEMU 11."""
    script = f"""
        sed 's/{SUITE}/{SUITE}-backports/' /etc/apt/sources.list > /etc/apt/sources.list.d/backports.list
        apt-get update -q
        {INSTALL} -t {SUITE}-backports qemu-system-x86
    """
    return derived("backports", script)


def qemu(major):
    """A program that runs QEMU 10 or 11 outside its tree, for NICLAB_QEMU."""
    tree, name = {10: host, 11: backports}[major](), "qemu-system-x86_64"
    wrapper = f"""#!/bin/sh
tree={shlex.quote(str(tree))}
export QEMU_MODULE_DIR="$tree/usr/lib/x86_64-linux-gnu/qemu"
exec {shlex.join(map(str, program(tree, name)))} -L "$tree/usr/share/qemu" "$@"
"""
    return cached(f"qemu{major}", wrapper, lambda folder: write(folder, {name: wrapper})) / name
