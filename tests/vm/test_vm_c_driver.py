"""The C driver on the VM's ports, beside the Python one. The checks in guest/ run inside the VM."""

import base64
import io
import tarfile

import pytest

from niclab import cdriver

pytestmark = [pytest.mark.vm, pytest.mark.long]

PROGRAMS = ("agent", "capture", "fwd", "pktgen")
CHECKS = "tests/vm/guest/c_checks.py"


@pytest.fixture(scope="module")
def vm_with_programs(vm):
    """They are built here, under ASan and UBSan, because an emulated guest takes minutes to compile them."""
    folder, packed = cdriver.build("sanitize", *PROGRAMS), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in PROGRAMS:
            archive.add(folder / name, name)
    unpack = "mkdir -p /tmp/c-programs; base64 -d | tar -xz -C /tmp/c-programs; chmod -R a+rX /tmp/c-programs"
    vm.run(unpack, root=True, input=base64.b64encode(packed.getvalue()).decode())
    yield vm
    vm.run("rm -r /tmp/c-programs", root=True)


def test_on_sysfs_and_as_root(vm_with_programs):
    vm_with_programs.pytest(CHECKS, "-k", "TestEither or TestRoot")


def test_on_vfio_without_root(vm_with_programs):
    vm = vm_with_programs
    done = vm.run("NICLAB_PLATFORM=vfio /tmp/c-programs/pktgen --count 1", check=False)
    assert (done.returncode, "run `sudo niclab bind` once" in done.stderr) == (1, True), done.stderr
    try:
        # In one shell, since `bind` raises the limit on locked memory for its own terminal.
        checks = f"pytest -q -p no:cacheprovider {CHECKS} -k 'TestEither or TestUser'"
        vm.run(f"sudo niclab bind; cd /vagrant; {checks}", timeout=900)
    finally:
        vm.run("niclab unbind", root=True)
