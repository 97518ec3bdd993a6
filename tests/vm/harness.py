"""The lab VM for tests: the stock Vagrantfile and the real `vagrant up`, with libvirt, in a sandbox.

pytest makes a VM of its own. To keep one up between runs and clones:

    export NICLAB_TEST_VM=/tmp/niclab-vm     a new folder for it; the fixtures then use that VM
    python tests/vm/harness.py up            make it
    python tests/vm/harness.py sync          copy this checkout into it and build (the fixtures do this too)
    python tests/vm/harness.py ssh [CMD]     a shell or a command in the guest
    python tests/vm/harness.py vagrant ARGS  such as `reload`
    python tests/vm/harness.py down          end it and delete the folder
"""

import os
import re
import shlex
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from vm import cloud_image, debian
from vm.sandbox import HOME, Sandbox

KIT = HOME / "my course" / "niclab é"  # spaces and accents, as in a real home
WORK = "/home/vagrant/work"
PACKAGE_HOSTS = "deb.debian.org", "pypi.org", "files.pythonhosted.org"


def pytest_line(*arguments, timeout):
    """A guest's command for pytest, without the plugins that an emulated CPU would take long to load."""
    words = ["pytest", "-q", "--color=no", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    words += ["-p", "pytest_timeout", f"--timeout={timeout}"]
    if arguments[0].startswith("tests/vm/guest/"):
        words.append("--confcutdir=tests/vm/guest")
    return shlex.join([*words, *arguments])


class Vm:
    """One guest of a Lab."""

    def __init__(self, lab, name):
        self.lab, self.name = lab, name
        self._config = HOME / f"ssh-{name}"

    def ssh(self, *options):
        """The command line that logs in as `vagrant ssh` does, without its seconds of start-up."""
        if not self.lab.sandbox.outside(self._config).exists():
            self.lab.sandbox.write(self._config, self.lab.vagrant("ssh-config", self.name).stdout)
        shared = "-oControlMaster=auto", f"-oControlPath={self._config}.socket", "-oControlPersist=600"
        return ["ssh", "-F", self._config, *shared, "-oServerAliveInterval=30", *options, self.name]

    def run(self, script, root=False, timeout=120, check=True, input=""):
        """Run a Bash script that stops at its first error. It must succeed unless `check` is false.

        Returns a CompletedProcess with text. At the timeout the script is killed inside the guest.
        """
        words = ["timeout", "-k5", str(timeout), "bash", "-ec", textwrap.dedent(script)]
        line = shlex.join(["sudo", *words] if root else words)
        return self.lab.sandbox.run(*self.ssh(), line, timeout=timeout + 60, check=check, input=input)

    def python(self, source, root=True, **options):
        """Run Python source in the kit's environment."""
        return self.run(shlex.join(["python", "-c", textwrap.dedent(source)]), root=root, **options)

    def pytest(self, *arguments, root=True, timeout=900):
        """Run pytest in the guest on files of the kit. A failure or a skip there fails here."""
        done = self.run(
            f"cd /vagrant; {pytest_line(*arguments, timeout=timeout)}", root=root, timeout=timeout
        )
        assert " skipped" not in done.stdout.splitlines()[-1], done.stdout
        return done

    def printed_address(self):
        """The address that the last `vagrant up` or `reload` printed. It works inside the sandbox."""
        printed = (self.lab.sandbox.folder / "printed").read_text()
        return re.findall(rf"{self.name}: Open JupyterLab: (\S+)", printed)[-1]

    def jupyter_url(self):
        """An address for a browser on this machine, which leads to Vagrant's forwarded port."""
        address = self.printed_address()
        port = re.search(r":(\d+)/", address)[1]
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.lab.relay(listener, "127.0.0.1", port, inside=True)
            return address.replace(f":{port}/", f":{listener.getsockname()[1]}/")


class Lab:
    """A checkout of the kit on a student's machine, and its Vagrant."""

    kit = KIT

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.relays = []

    @classmethod
    def create(cls, folder, image=cloud_image.prepared, outlive=False):
        """A lab on which `vagrant up` has not been run yet. `image()` gives the path of its disk image."""
        path = image()
        lab = cls(Sandbox.start(folder, outlive=outlive))
        lab.sandbox.run("mkdir", "-p", KIT.parent)
        lab.sandbox.copy_kit(KIT)
        (lab.sandbox.folder / "image").write_text(f"/cache/{path.relative_to(debian.CACHE)}")
        lab.configure()
        return lab

    def relay(self, listener, host, port, inside=False):
        """Until `close`, pass the listener's connections to an address: this machine's, or the sandbox's."""
        enter = ["nsenter", f"--target={self.sandbox.pid}", "--net"] if inside else []
        relay = [
            sys.executable,
            Path(__file__).with_name("relay.py"),
            str(listener.fileno()),
            host,
            str(port),
        ]
        self.relays.append(
            subprocess.Popen([*enter, *relay], stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
        )

    def serve_packages(self):
        """Let guests reach Debian's mirror and PyPI under their usual names, and still nothing else."""
        for number, host in enumerate(PACKAGE_HOSTS, 1):
            address = f"192.0.2.{number}"
            self.sandbox.run("ip", "address", "add", address, "dev", "lo", root=True)
            with open(self.sandbox.outside("/etc/hosts"), "a") as hosts:  # libvirt's DNS server reads it
                hosts.write(f"{address} {host}\n")
            with self.sandbox.listen(address, 443) as listener:
                self.relay(listener, host, 443)

    def path(self, name):
        """A file of the checkout on the host, such as work/notes.txt."""
        return self.sandbox.outside(KIT / name)

    def settings(self, top="", **vm):
        """The text of a niclab.yaml with these lines and `vm:` settings, and the test image."""
        vm = {"image": (self.sandbox.folder / "image").read_text()} | vm
        return f"{top}\nvm:\n" + "".join(f"  {key}: {value}\n" for key, value in vm.items())

    def configure(self, top="", **vm):
        self.sandbox.write(KIT / "niclab.yaml", self.settings(top, **vm))

    def use(self, top="", **vm):
        """Have the single VM up with these settings. A change costs a `vagrant reload`."""
        changed = self.path("niclab.yaml").read_text() != self.settings(top, **vm)
        self.configure(top, **vm)
        if not self.path(".vagrant/machines/lab/libvirt/id").exists():
            self.vagrant("up")
        elif changed:
            self.vagrant("reload")
        return Vm(self, "lab")

    def vagrant(self, *arguments, check=True):
        if arguments[0] in ("up", "reload", "halt", "destroy"):
            for login in self.sandbox.outside(HOME).glob("ssh-*"):
                login.unlink()
        done = self.sandbox.run("vagrant", *arguments, cwd=KIT, check=False, timeout=5400)
        done.stdout = re.sub(r"\n?(\x1b\[K)?Progress: \d+%", "", done.stdout)
        with open(self.sandbox.folder / "printed", "a") as printed:
            printed.write(done.stdout)
        assert not check or done.returncode == 0, f"vagrant failed:\n{done.stdout[-6000:]}\n{done.stderr}"
        return done

    def sync(self):
        """Bring a VM that is up level with this checkout."""
        vm = Vm(self, "lab")
        built, last = cloud_image.environment().name, self.sandbox.folder / "environment"
        if not last.exists() or last.read_text() != built:
            ssh = shlex.join(map(str, vm.ssh()[:-1]))
            rsync = "rsync", "-a", "--checksum", "--delete", "--rsync-path=sudo rsync", "-e", ssh
            self.sandbox.run(*rsync, f"/cache/{built}/opt/niclab/", "lab:/opt/niclab/", timeout=900)
            last.write_text(built)
        self.sandbox.copy_kit(KIT)
        vm.run("/vagrant/lab python -c ''", root=True, timeout=900)

    def close(self):
        for relay in self.relays:
            relay.communicate(timeout=30)


def main(action="", *arguments):
    folder = os.environ.get("NICLAB_TEST_VM")
    if not folder or action not in ("up", "sync", "ssh", "vagrant", "down"):
        sys.exit(__doc__)
    if action == "up":
        print(Lab.create(Path(folder).resolve(), outlive=True).vagrant("up").stdout)
        return
    lab = Lab(Sandbox(folder))
    if action == "down":
        lab.sandbox.stop()
    elif not lab.sandbox.alive():
        sys.exit(f"The VM in {folder} has ended. Run `down`, then `up`.")
    elif action == "sync":
        lab.sync()
    elif action == "vagrant":
        print(lab.vagrant(*arguments).stdout)
    else:
        sys.exit(subprocess.call(lab.sandbox.command(*Vm(lab, "lab").ssh(), *arguments, TERM="xterm")))


if __name__ == "__main__":
    main(*sys.argv[1:])
