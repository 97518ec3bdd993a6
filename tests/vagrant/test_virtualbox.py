"""`vagrant up` on the real VirtualBox, up to the moment at which the VM would be powered on."""

import re

import pytest
from vm import cloud_image, debian

pytestmark = [pytest.mark.vm, pytest.mark.timeout(900)]
MAKING = "Making the box"


def starts_with(laptop, image):
    """Whether the VM's disk has the image's bytes, and then room to grow."""
    script = """
        qemu-img info --output=json "$1" | grep -q '"virtual-size": 21474836480'
        qemu-img compare "$0" "$1"
    """
    return "Images are identical" in laptop.run("sh", "-ec", script, image, laptop.vm()["Storage-0-0"])


def forwarded(vm):
    return sorted(value for key, value in vm.items() if key.startswith("Forwarding"))


def test_box_import_configuration_a_second_up_and_destroy(virtualbox):
    laptop = virtualbox
    assert MAKING in laptop.up_to_power_on()
    vm = laptop.vm()
    assert laptop.registered("vms") == f'"{vm["name"]}" {{{vm["UUID"]}}}\n'
    assert re.findall(r"Location: +(.*)", laptop.registered("hdds")) == [vm["Storage-0-0"]]
    assert starts_with(laptop, laptop.image)

    board = {"memory": "3584", "cpus": "2", "ioapic": "on", "longmode": "on", "firmware": "BIOS"}
    board |= {"graphicscontroller": "vmsvga", "audio": "none", "boot1": "disk", "uart1": "0x03f8,4"}
    board |= {"uartmode1": "file,/dev/null", "nic1": "nat", "nictype1": "virtio", "nic6": "none"}
    assert {key: vm[key] for key in board} == board
    for adapter, mac in zip(range(2, 6), ["0000", "0001", "0100", "0101"], strict=True):
        port = [vm[f"{key}{adapter}"] for key in ("nic", "nictype", "macaddress", "cableconnected")]
        assert port == ["intnet", "virtio", f"024E4C00{mac}", "on"]
    assert laptop.run("VBoxManage", "showvminfo", vm["UUID"]).count("Promisc Policy: allow-all") == 4
    assert vm["intnet2"] == vm["intnet3"] != vm["intnet4"] == vm["intnet5"]
    assert vm["intnet2"] not in laptop.registered("dhcpservers") and not laptop.registered("hostonlyifs")
    assert forwarded(vm) == ["jupyter,tcp,127.0.0.1,8888,,8888", "ssh,tcp,127.0.0.1,2222,,22"]
    shares = {value for key, value in vm.items() if key.startswith("SharedFolderPath")}
    assert shares == {str(laptop.kit), str(laptop.kit / "work")}

    seed = vm["Storage-1-0"]
    assert "LABEL=cidata" in laptop.run("blkid", "-p", "-o", "export", seed)
    network = laptop.run("bsdtar", "-xOf", seed, "NETWORK-CONFIG")
    assert re.search(r'"macaddress": "(.*)"', network)[1].replace(":", "").upper() == vm["macaddress1"]

    # The second time with other settings, while something else has Jupyter's port.
    laptop.configure("cables: [only]", memory=3000)
    holder = 'TCPServer.open("127.0.0.1", 8888) { system("vagrant", "up", "--no-destroy-on-error") }'
    output = laptop.run("ruby", "-rsocket", "-e", holder)
    assert '["startvm"' in output and "Importing" not in output
    again = laptop.vm()
    assert [again[key] for key in ("UUID", "Storage-1-0", "memory", "nic4")] == [
        vm["UUID"],
        seed,
        "3000",
        "none",
    ]
    assert re.fullmatch(r"jupyter,tcp,127\.0\.0\.1,(?!8888)\d+,,8888", forwarded(again)[0])

    laptop.sandbox.write(laptop.kit / "work/answer.py", "mine")
    laptop.configure(machines=2)  # a VM from another `machines` setting must still be found
    assert "lab: Destroying VM" in laptop.run("vagrant", "destroy", "-f")
    assert [laptop.registered(kind) for kind in ("vms", "hdds", "dvds")] == ["", "", ""]
    assert laptop.run("cat", "work/answer.py") == "mine"


@pytest.mark.long
def test_a_box_is_kept_unless_its_disk_is_missing(virtualbox):
    laptop = virtualbox
    laptop.up_to_power_on()
    laptop.run("vagrant", "destroy", "-f")
    [disk] = laptop.sandbox.outside(laptop.home).glob(".vagrant.d/boxes/**/*.vmdk")
    disk.unlink()
    assert MAKING in laptop.up_to_power_on()
    laptop.run("vagrant", "destroy", "-f")
    laptop.run("rm", laptop.image)
    assert MAKING not in laptop.up_to_power_on()


@pytest.mark.parametrize(
    ("accident", "message"),
    [
        ('rmdir "${4%/*}"; touch "${4%/*}"', "VBoxManage: error"),
        ("kill -INT $PPID; sleep 1; exit 1", "nterrupt"),
    ],
    ids=["failed", "interrupted"],
)
def test_an_unfinished_export_leaves_nothing(virtualbox, accident, message):
    assert message in virtualbox.up(VBOX_BEFORE_EXPORT=accident)
    assert virtualbox.status == 1
    assert virtualbox.registered("vms") == virtualbox.registered("hdds") == ""
    assert "no installed boxes" in virtualbox.run("vagrant", "box", "list")


@pytest.mark.long
def test_debians_image_arrives_unchanged(virtualbox):
    image = f"/cache/{cloud_image.stock().relative_to(debian.CACHE)}"
    virtualbox.configure(image=image)
    virtualbox.up_to_power_on(timeout=800)
    assert starts_with(virtualbox, image)
    virtualbox.run("vagrant", "destroy", "-f")


@pytest.mark.long
def test_an_arm_host_gets_the_arm_image_and_board(virtualbox):
    laptop = virtualbox
    laptop.set_cpu("aarch64")
    laptop.sandbox.run("mv", laptop.image, laptop.image.with_name("debian-arm64.qcow2"))
    laptop.configure(image=laptop.image.with_name("debian-{arch}.qcow2"), image_sha512=laptop.sha512)
    assert "Install 7.1.6 or later" in laptop.up()
    # Debian's Vagrant knows VirtualBox up to 7.0. Later ones drive 7.1 with the same calls.
    as_if_newer = 'VagrantPlugins::ProviderVirtualBox::Driver::Meta.define_method(:version) { "7.1.8" }'
    laptop.sandbox.write(laptop.home / ".vagrant.d/Vagrantfile", as_if_newer)
    assert "debian-arm64.qcow2" in laptop.up_to_power_on()
    vm = laptop.vm()
    board = {"platformArchitecture": "ARM", "chipset": "armv8virtual", "firmware": "EFI", "uart1": "off"}
    board["storagecontrollertype0"] = "VirtioSCSI"
    assert {key: vm[key] for key in board} == board
    # What guest/virtualbox-additions.sh looks for.
    assert "LABEL=VBox_GAs_" in laptop.run("blkid", "-p", "-o", "export", vm["Storage-2-0"])
    joliet = "--options=iso9660:!rockridge"  # bsdtar cannot read this disc's Rock Ridge names
    assert "VBoxLinuxAdditions-arm64.run" in laptop.run("bsdtar", joliet, "-tf", vm["Storage-2-0"]).split()


@pytest.mark.long
def test_two_vms_share_the_cables_and_another_copy_has_its_own(virtualbox):
    laptop = virtualbox
    laptop.configure("cables: [up, no]", machines=2)
    vms = []
    for name in "generator", "forwarder":
        laptop.up_to_power_on(name)
        vms.append(laptop.vm(name))
    for adapter, cable in (2, "up"), (3, "no"):
        assert vms[0][f"intnet{adapter}"] == vms[1][f"intnet{adapter}"]
        assert vms[0][f"intnet{adapter}"].endswith(f"-{cable}")
        assert [vm[f"macaddress{adapter}"][-2:] for vm in vms] == ["00", "01"]
    assert vms[0]["nic4"] == vms[1]["nic4"] == "none"

    laptop.sandbox.run("cp", "-r", laptop.kit, laptop.home / "copy")
    laptop.kit = laptop.home / "copy"
    laptop.sandbox.run("rm", "-r", laptop.kit / ".vagrant")
    laptop.up_to_power_on("generator")
    copy = laptop.vm("generator")
    assert copy["intnet2"] != vms[0]["intnet2"]
    assert copy["name"] != vms[0]["name"]


def test_what_virtualbox_cannot_do_is_named_before_anything_is_made(virtualbox):
    virtualbox.configure("nic: virtio-legacy\ncables: [a, b, c, d]", passthrough="03:00.0")
    output = virtualbox.up(VBOX_VERSION="6.1.50")
    for fix in "Install 7.0 or later", "Set `nic: virtio`", "Use fewer `cables`", "cannot pass a PCI card":
        assert fix in output
    assert MAKING not in output and not virtualbox.registered("vms")
    assert "Install the latest Vagrant" in virtualbox.up(VBOX_VERSION="9.0.0")


def test_on_windows_vboxmanage_gets_plain_paths(laptop):
    script = r"""
        require "vagrant"
        require "./provisioning/host/host"
        Vagrant::Util::Platform.define_singleton_method(:windows?) { true }
        puts ARGV.map { |path| Niclab::Host.native_path(path) }
    """
    printed = laptop.run("ruby", "-e", script, "C:/Users/Ada L/seed.iso", "//server/home/seed.iso")
    assert printed.splitlines() == [r"C:\Users\Ada L\seed.iso", r"\\server\home\seed.iso"]
