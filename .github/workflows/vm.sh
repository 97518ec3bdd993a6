#!/bin/sh
# What a student does with the VM, on the stock settings. Run it in a fresh clone.
set -eux
log=$(mktemp)

# Run `vagrant up`, and ask the address that it prints whether Jupyter is there.
up() {
    vagrant up --provider libvirt --no-color >"$log" 2>&1 || { cat "$log"; exit 1; }
    cat "$log"
    address=$(grep -o 'http://127\.0\.0\.1:[0-9]*/?token=[0-9a-f]*' "$log")
    curl --fail --silent --show-error "${address%%/\?*}/api/status?${address#*\?}"
}

send_frames() {
    vagrant ssh -c 'sudo niclab pktgen --platform sysfs --count 1000 --capture /tmp/frames.pcapng --json' -- -T >"$log"
    jq --exit-status '.received == 1000' "$log"
}

up
vagrant ssh -c 'systemd-detect-virt | grep -x kvm'
send_frames
vagrant ssh -c 'sudo niclab selftest'
up # while it runs
vagrant halt
up # from its disk
send_frames
vagrant destroy --force
test -f work/notebooks/00-start.ipynb # a student's files outlive the VM
