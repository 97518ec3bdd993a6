"""A bootable disk from a file tree: partitioned, given GRUB and compressed as Debian's image is."""

from vm import debian

ROOT_PARTUUID = "6e69636c-6162-4000-8000-000000000001"
EFI_PARTUUID = "6e69636c-6162-4000-8000-000000000015"
ROOT_START = 262144  # in sectors, as the others

BOARDS = {
    "amd64": {
        "bios": '/disk14 : start=2048, size=6144, type="BIOS boot"',
        "efi_start": 8192,
        "root_type": "Linux root (x86-64)",
        "qemu": "qemu-system-x86_64 -machine q35",
        "console": "ttyS0",
    },
    "arm64": {
        "bios": "",
        "efi_start": 2048,
        "root_type": "Linux root (ARM-64)",
        "qemu": "qemu-system-aarch64 -machine virt -cpu cortex-a72",
        "console": "ttyAMA0",
    },
}

# grub-install and update-grub need a disk to look at, so they run in a guest, as its first process.
INSTALL_GRUB = """#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin
mount /boot/efi
/var/lib/dpkg/info/grub-cloud-*.postinst configure
umount /boot/efi
# In a new shell, since a deleted file that is still open would keep the disk writable.
exec sh -ec 'rm "$0"; mount -o remount,ro /; echo GRUB is installed; echo b >/proc/sysrq-trigger' "$0"
"""

MAKE = """
cd /mnt
truncate -s {gib}G disk
sfdisk --quiet disk <<END
label: gpt
{bios}
/disk15 : start={efi_start}, size=$(({root_start} - {efi_start})), type="EFI System", uuid={efi_uuid}
/disk1 : start={root_start}, size=$(({gib} * 1024 - 130))M, type="{root_type}", uuid={root_uuid}
END
mkfs.vfat --offset {efi_start} -F 16 disk $((({root_start} - {efi_start}) / 2))
mkfs.ext4 -q -F -E offset=$(({root_start} * 512)),nodiscard -d {tree} disk $(({gib} * 1024 - 130))M
timeout 1500 {qemu} -accel tcg -m 1024 -nodefaults -no-reboot -display none -serial stdio \\
    -drive file=disk,format=raw,if=virtio -kernel {tree}/boot/vmlinuz-* -initrd {tree}/boot/initrd.img-* \\
    -append 'root=/dev/vda1 rw quiet panic=-1 mitigations=off console={console} init=/install-grub' >console
grep -q 'GRUB is installed' console || {{ cat console; exit 1; }}
qemu-img convert -c -W -f raw -O qcow2 disk {image}
rm disk console
"""
RECIPE = BOARDS, INSTALL_GRUB, MAKE


def make(tree, image, arch, gib):
    """Write the qcow2 file `image`, which must lie beside `tree`."""
    debian.write(tree, {"install-grub": INSTALL_GRUB})
    (tree / "boot/efi").mkdir(exist_ok=True)
    names = {"root_start": ROOT_START, "root_uuid": ROOT_PARTUUID, "efi_uuid": EFI_PARTUUID}
    script = MAKE.format(tree=tree.name, image=image.name, gib=gib, **names, **BOARDS[arch])
    debian.run_in(debian.host(), script, mnt=image.parent)
