#!/bin/sh
# Run the guest of /mnt/disk.img with four VirtIO cards on two cables. $1: its RAM in MiB.
set -eu
export HOME=/mnt VBOX_USER_HOME=/mnt/settings USER=root PATH="/usr/lib/virtualbox:$PATH"
mount -t tmpfs tmpfs /tmp
ip link set lo up

VBoxManage createvm --name cards --ostype Debian_64 --basefolder /mnt --register
VBoxManage modifyvm cards --memory "$1" --ioapic on --vm-execution-engine recompiler --boot1 floppy \
    --firmware-logo-display-time 0 --firmware-boot-menu disabled --audio-enabled off
VBoxManage storagectl cards --name floppy --add floppy
VBoxManage storageattach cards --storagectl floppy --port 0 --device 0 --type fdd --medium /mnt/disk.img
# Internal networks need the kernel module, so each cable is a pair of UDP sockets.
for port in 0 1 2 3; do
    nic=$((port + 1))
    VBoxManage modifyvm cards --nic$nic generic --nictype$nic virtio --nicgenericdrv$nic UDPTunnel \
        --nicproperty$nic dest=127.0.0.1 --nicproperty$nic sport=$((10000 + port)) \
        --nicproperty$nic dport=$((10000 + (port ^ 1)))
done
# Only the program with a window can do without the module.
Xvfb :1 2>/dev/null &
until [ -e /tmp/.X11-unix/X1 ]; do kill -0 $! && sleep 0.1 || exit; done
DISPLAY=:1 LD_PRELOAD=/mnt/shared_ram.so VirtualBoxVM --startvm cards --driverless
