#!/bin/bash
# Turn Debian's cloud image into the lab VM. This runs at every `vagrant up`, and each step skips what is done.
#
#   setup.sh HUGE_PAGES NAME,ADDRESS,PEER...
set -euo pipefail

here=$(dirname "$0")
huge_pages=$1
shift

die() { echo "niclab: $*" >&2; exit 1; }

install_packages() {
    local package missing=()
    local installed
    installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | awk '$1 == "installed" { print $2 }')
    while read -r package; do
        grep -qxF "$package" <<<"$installed" || missing+=("$package")
    done < <(grep -v '^#' "$here/packages.txt")
    [ ${#missing[@]} -gt 0 ] || return 0

    echo "Installing ${missing[*]}"
    export DEBIAN_FRONTEND=noninteractive
    local apt=(apt-get -qq -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0)
    # Debian's image runs apt daily by itself. `update` would not wait for that, and leave no package lists.
    systemctl stop apt-daily.timer apt-daily.service
    "${apt[@]}" update || true # If it matters, the install fails too.
    dpkg --configure -a || true # Finish what an interrupted `vagrant up` began.
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/var/log/niclab-apt.log ||
        die "could not install Debian's packages. Check the network, then run \`vagrant up\` again."
}

install_files() {
    local file changed=
    while read -r file; do
        cmp -s "$here/files/$file" "/$file" && continue
        case $file in
        usr/local/sbin/*) install -D -m 755 "$here/files/$file" "/$file" ;;
        etc/sudoers.d/*) install -D -m 440 "$here/files/$file" "/$file" ;;
        *) install -D -m 644 "$here/files/$file" "/$file" ;;
        esac
        changed=yes
    done < <(find "$here/files" -type f ! -name '.*' -printf '%P\n')
    if [ -n "$changed" ]; then systemctl enable --quiet niclab-ports.service; fi
}

# cloud-init has made the user and the network, and would only slow later boots.
retire_cloud_init() {
    [ ! -e /etc/cloud/cloud-init.disabled ] || return 0
    # Status 2 means that it finished with warnings.
    cloud-init status --wait >/dev/null || [ $? = 2 ] || die "cloud-init failed: see /var/log/cloud-init.log."
    touch /etc/cloud/cloud-init.disabled
}

reserve_huge_pages() {
    echo "vm.nr_hugepages = $huge_pages" >/etc/sysctl.d/80-niclab-huge-pages.conf
    sysctl -q -p /etc/sysctl.d/80-niclab-huge-pages.conf
    [ "$(sysctl -n vm.nr_hugepages)" -ge "$huge_pages" ] ||
        die "found no room for $huge_pages huge pages. Run \`vagrant reload\`, or raise \`memory\` in niclab.yaml."
}

build_kit() {
    NICLAB_VENV=/opt/niclab/venv sh /vagrant/lab python -c '' 2>&1
}

start_jupyter() {
    if [ ! -s /etc/niclab/jupyter.env ]; then
        # libvirt forwards through SSH to the guest's loopback, VirtualBox to the address that its NAT hands out.
        local address=127.0.0.1
        [ "$(findmnt -no FSTYPE /vagrant)" != vboxsf ] || address=10.0.2.15
        install -m 600 /dev/stdin /etc/niclab/jupyter.env <<EOF
JUPYTER_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
LISTEN_ON=$address
EOF
    fi
    systemctl start niclab-jupyter.service
}

mkdir -p /etc/niclab
retire_cloud_init
reserve_huge_pages # First, while memory is still in one piece.
install_packages
install_files
niclab-ports "$@"
build_kit
start_jupyter
