"""A student's Debian machine: a chroot with mount, network and process namespaces of its own.

It has no route to any network, and all of it ends when its first process does.
"""

import json
import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from vm import checkout, debian

USER, UID = "student", 1234
HOME = Path("/home") / USER  # private, as Debian makes it

FILES = {
    # There is no polkit, cgroup tree or security module here. QEMU's user stays Debian's.
    "etc/libvirt/libvirtd.conf": 'unix_sock_group = "libvirt"\nunix_sock_rw_perms = "0770"\n'
    'auth_unix_rw = "none"\nauth_unix_ro = "none"\n',
    "etc/libvirt/qemu.conf": 'security_driver = "none"\ncgroup_controllers = []\nnamespaces = []\n'
    'remember_owner = 0\nstdio_handler = "file"\n',
    # The nftables back end needs a tc module that small kernels leave out.
    "etc/libvirt/network.conf": 'firewall_backend = "iptables"\n',
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
}

START = f"""
cd "$1"
mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=overlay" root
mkdir -p root/cache root/var/lib/libvirt/images && mount --bind -o ro "$3" root/cache
mount --bind home root/home
mount --bind images root/var/lib/libvirt/images
mount -t proc proc root/proc
mount -t sysfs sysfs root/sys
# Of all sysfs, libvirt may write only to the bridges of the sandbox's own network.
mount --bind root/sys/devices/virtual/net root/sys/devices/virtual/net
mount -o remount,bind,ro root/sys
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
cd root/dev
mkdir pts net shm
mount -t devpts -o newinstance,ptmxmode=666 devpts pts
ln -s pts/ptmx /proc/self/fd .
for node in 'null c 1 3' 'zero c 1 5' 'random c 1 8' 'urandom c 1 9' 'net/tun c 10 200'; do
    mknod -m 666 $node
done
exec chroot .. /bin/bash -euc '
    export PATH=/usr/sbin:/usr/bin
    ip link set lo up
    groupadd --force libvirt
    useradd --uid {UID} --groups libvirt {USER}
    [ "$0" = no ] || libvirtd --daemon
    echo ready
    read -r  # Bash reaps orphans while it waits for the end of its input.
' "$4"
"""

LISTEN = """
import socket, sys
listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


class Sandbox:
    """Commands run in it as an ordinary user. Its files are under `folder`, which it owns."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.pid = json.loads((self.folder / "sandbox.json").read_text())["pid"]
        self._holder = None

    @classmethod
    def start(cls, folder, tree=None, libvirt=True, outlive=False):
        """It ends with the calling process, however that ends, unless `outlive` is set."""
        folder, tree = Path(folder), tree or debian.host()
        for name in ("overlay", "root", "images", f"home/{USER}"):
            (folder / name).mkdir(parents=True)
        debian.write(folder / "upper", FILES)
        os.chown(folder / "home" / USER, UID, UID)
        (folder / "home" / USER).chmod(0o700)
        os.mkfifo(folder / "never")
        command = ["unshare", "-mnpif", "--kill-child", "sh", "-euc", START, "-", folder, tree, debian.CACHE]
        with open(folder / "never", "r+b", buffering=0) as never, open(folder / "sandbox.log", "w") as log:
            holder = subprocess.Popen(
                [*command, "yes" if libvirt else "no"],
                stdin=never if outlive else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        if not select.select([holder.stdout], [], [], 120)[0] or holder.stdout.readline() != b"ready\n":
            holder.kill()
            raise RuntimeError(f"the sandbox did not start:\n{(folder / 'sandbox.log').read_text()}")
        pid = int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())
        (folder / "sandbox.json").write_text(json.dumps({"pid": pid}))
        sandbox = cls(folder)
        sandbox._holder = holder
        return sandbox

    def alive(self):
        """Whether the process with our number is still the sandbox's first."""
        try:
            return os.path.samefile(f"/proc/{self.pid}/root/home", self.folder / "home")
        except OSError:
            return False

    def stop(self):
        if self.alive():
            os.kill(self.pid, signal.SIGKILL)
        if self._holder:
            self._holder.communicate(timeout=60)
        deadline = time.monotonic() + 60
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.1)
        shutil.rmtree(self.folder)

    def outside(self, path):
        """Where this process finds a file of the sandbox."""
        return Path(f"/proc/{self.pid}/root") / Path(path).relative_to("/")

    def command(self, *words, cwd=HOME, root=False, **variables):
        """The command line that runs `words` inside."""
        user = [] if root else ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--init-groups"]
        environment = {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin", "HOME": HOME, "USER": USER}
        environment |= {"LANG": "C.UTF-8", "VAGRANT_CHECKPOINT_DISABLE": 1} | variables
        enter = ["nsenter", f"--target={self.pid}", "--mount", "--net", "--pid", "--ipc", "--root"]
        settings = [f"{name}={value}" for name, value in environment.items()]
        return [str(word) for word in (*enter, "env", "-i", "-C", cwd, *settings, *user, *words)]

    def run(self, *words, check=True, timeout=120, input="", **options):
        """Run a command, and return it with its standard output and error."""
        done = subprocess.run(
            self.command(*words, **options),
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
        if check and done.returncode:
            raise AssertionError(
                f"{shlex.join(map(str, words))[-2000:]}\nexited with {done.returncode}:\n"
                f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
            )
        return done

    def listen(self, address, port):
        """A socket that listens in the sandbox's network."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = "nsenter", f"--target={self.pid}", "--net", sys.executable, "-c", LISTEN, address, port
            debian.check(*command, stdin=theirs)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def write(self, path, content, mode=0o644):
        target = self.outside(path)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        target.chmod(mode)
        os.chown(target, UID, UID)

    def copy_kit(self, to):
        checkout.copy(self.outside(to))
        self.run("chown", "-R", f"{UID}:{UID}", to, root=True)
