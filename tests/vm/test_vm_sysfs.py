"""The driver on the VM's ports. The checks in guest/ run inside it."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_traffic_and_kills_on_modern_ports(vm):
    vm.pytest("tests/vm/guest/traffic_checks.py", "tests/vm/guest/kill_checks.py")


def test_without_root(vm):
    done = vm.run("niclab pktgen --count 1", check=False)
    assert done.returncode == 1
    assert "needs root: run this with sudo" in " ".join(done.stderr.split())


def test_without_huge_pages(vm):
    script = """
        trap 'sysctl -q -p /etc/sysctl.d/80-niclab-huge-pages.conf' EXIT
        sysctl -q vm.nr_hugepages=0
        niclab pktgen --count 1
    """
    done = vm.run(script, root=True, check=False)
    assert done.returncode == 1
    assert "sudo sysctl vm.nr_hugepages" in " ".join(done.stderr.split())
    assert vm.run("cat /proc/sys/vm/nr_hugepages").stdout == "256\n"


def test_the_embedded_platform_runs_inside_the_vm_without_root(vm):
    source = """
        import niclab
        with niclab.connect(platform="embedded") as lab:
            a, b = lab.open("a0"), lab.open("a1")
            a.send([bytes(range(60))])
            assert b.receive(timeout=30) == [bytes(range(60))]
    """
    vm.python(source, root=False, timeout=300)
