"""Changing the settings, and ending the VM. Each boot takes minutes, so one serves several checks."""

import subprocess

import pytest
from vm.harness import WORK, Vm

pytestmark = [pytest.mark.vm, pytest.mark.long]

IDENTITY = "head -qn1 /etc/niclab/jupyter.env /etc/ssh/ssh_host_ed25519_key.pub /etc/machine-id"


@pytest.fixture(scope="module")
def reloaded(restartable_lab, vm):
    """The VM after a reload to legacy ports, while something else had taken Jupyter's port."""
    vm.run(f"echo 'my solution' > {WORK}/solution.txt", root=True)
    token = vm.printed_address().partition("?")[2]
    squat = 'TCPServer.open("127.0.0.1", 8899) { puts; STDOUT.flush; STDIN.read }'
    command = restartable_lab.sandbox.command("ruby", "-rsocket", "-e", squat)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as squatter:
        squatter.stdout.readline()
        restartable_lab.use("nic: virtio-legacy\ncables: [a, b, third]", jupyter_port=8899)
    assert vm.printed_address().endswith(token)
    return vm


def test_the_printed_address_works_when_the_port_was_taken(reloaded):
    address = reloaded.printed_address()
    assert address.startswith("http://127.0.0.1:8900/")
    file = address.replace("/?", "/api/contents/solution.txt?")
    assert "my solution" in reloaded.lab.sandbox.run("curl", "-fsS", file).stdout


def test_a_reload_applies_the_settings_and_leaves_the_ports_down(reloaded):
    assert reloaded.run("systemctl --failed --no-legend; cat /proc/sys/vm/nr_hugepages").stdout == "256\n"
    down = [line.split() for line in reloaded.run("ip -br address").stdout.splitlines() if "DOWN" in line]
    assert sorted(down) == [[f"{cable}{side}", "DOWN"] for cable in ("a", "b", "third") for side in (0, 1)]
    assert reloaded.run("cat /sys/class/net/third1/device/../device").stdout == "0x1000\n"


def test_traffic_and_a_kill_on_legacy_ports(reloaded):
    files = "tests/vm/guest/traffic_checks.py", "tests/vm/guest/kill_checks.py"
    reloaded.pytest(*files, "-k", "not fifty and not refused")


def test_vfio_explains_itself_on_legacy_ports(reloaded):
    done = reloaded.run("niclab bind", root=True, check=False)
    assert done.returncode == 1 and "bypasses the IOMMU" in done.stderr


@pytest.fixture(scope="module")
def packed(reloaded):
    """The VM is packed and destroyed. Gives its token and its host key."""
    reloaded.run("echo installed by the instructor > /usr/local/share/extra", root=True)
    identity = reloaded.run(IDENTITY, root=True).stdout.splitlines()
    assert (
        "image: FOLDER_OR_URL/niclab-{arch}.qcow2" in reloaded.lab.vagrant("pack", "../for the class").stdout
    )
    reloaded.lab.vagrant("destroy", "-f")
    return identity


def test_work_survives_pack_and_destroy(reloaded, packed):
    lab = reloaded.lab
    assert lab.path("work/solution.txt").read_text() == "my solution\n"
    assert lab.sandbox.run("virsh", "-c", "qemu:///system", "list", "--all", "--name").stdout.strip() == ""
    assert "Run `vagrant up` first" in lab.vagrant("pack", "elsewhere", check=False).stderr


def test_a_packed_image_comes_up_with_nothing_to_install_and_keys_of_its_own(restartable_lab, packed):
    vm = restartable_lab.use(image="../for the class/niclab-{arch}.qcow2")
    printed = (vm.lab.sandbox.folder / "printed").read_text().rpartition("Making the box")[2]
    assert "nstalling" not in printed and "building" not in printed
    identity = vm.run(IDENTITY, root=True).stdout.splitlines()
    assert len(identity) == len(packed) == 3 and not set(identity) & set(packed)
    assert vm.run("systemctl --failed --no-legend; cat /usr/local/share/extra").stdout.startswith("installed")
    vm.run(f"echo more >> {WORK}/solution.txt; sudo niclab pktgen --count 100 --capture /tmp/out.pcap")


def test_two_vms_are_joined_by_both_cables(restartable_lab):
    lab = restartable_lab
    lab.vagrant("destroy", "-f")
    lab.configure(machines=2)
    lab.vagrant("up")
    generator, forwarder = Vm(lab, "generator"), Vm(lab, "forwarder")
    assert generator.printed_address() != forwarder.printed_address()
    assert generator.run("cut -d' ' -f1,3 /etc/niclab/ports").stdout.splitlines()[1:] == ["a0 -", "b0 -"]
    round_trip = """
        import niclab
        with niclab.connect() as lab:
            a, b = lab.open("a0"), lab.open("b0")
            for _ in range(120):  # until the forwarder is up
                a.send([bytes(60)])
                if b.receive(1):
                    break
            b.receive(5, count=120)
            frames = [number.to_bytes(60) for number in range(3000)]
            a.send(frames)
            assert b.receive(120, count=3000) == frames
    """
    for restarted in None, "generator":
        if restarted:
            lab.vagrant("reload", restarted)
        else:
            forwarder.run("systemd-run --unit fwd -E PATH $(command -v niclab) fwd a1 b1", root=True)
        generator.python(round_trip, timeout=400)
