"""VFIO in the VM, beside sysfs. The checks in guest/ run inside it."""

import pytest

pytestmark = [pytest.mark.vm, pytest.mark.long]


def test_root_uses_both_platforms_in_any_order(vm):
    vm.pytest("tests/vm/guest/vfio_root_checks.py")


def test_a_user_without_root_after_bind(vm):
    # One login: the raised limit of locked memory must hold in the very shell that ran `bind`.
    script = """
        cd /vagrant
        trap 'sudo niclab unbind' EXIT
        sudo niclab bind
        pytest -q -p no:cacheprovider --tb=short tests/vm/guest/vfio_user_checks.py
    """
    printed = vm.run(script, timeout=900).stdout
    assert "a0 (0000:00:10.0) belongs to vagrant until `niclab unbind`" in printed
    assert "b1 (0000:00:13.0) belongs to virtio-pci" in printed
    assert " skipped" not in printed
    left = "ls /dev/vfio /etc/security/limits.d; find /etc/systemd/system -name 'niclab-bind*'"
    assert not [name for name in vm.run(left).stdout.split() if name.isdigit() or "niclab" in name]
