# The hosts that .ci/run cannot try: Macs, other Linux systems, and KVM with Debian's own image.
# Each job follows docs/install.md or docs/vm.md as a user would.
name: Other hosts

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: hosts-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash # Named, it fails a step when any command of a pipe fails.

env:
  # With CI=true a skipped test fails, and these hosts lack some tools by nature.
  CI: "false"

jobs:
  embedded:
    name: ./lab on ${{ matrix.name }}
    # A fork may be a student's. It runs these jobs only on request.
    if: ${{ !github.event.repository.fork || github.event_name == 'workflow_dispatch' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: macOS with Apple silicon, runner: macos-latest }
          - { name: macOS with Intel, runner: macos-15-intel }
          - { name: Ubuntu 24.04, runner: ubuntu-24.04 }
          - { name: Ubuntu 24.04 on arm64, runner: ubuntu-24.04-arm }
          - { name: Fedora, runner: ubuntu-24.04, container: "fedora:latest" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    steps:
      - name: Install git
        if: matrix.container
        run: dnf install -y git

      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install MacPorts
        if: runner.os == 'macOS' && runner.arch == 'X64'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release download --repo macports/macports-base --pattern '*-15-Sequoia.pkg' --dir "$RUNNER_TEMP"
          sudo installer -pkg "$RUNNER_TEMP"/MacPorts-*.pkg -target /

      - name: Let the debugger run without a password
        if: runner.os == 'macOS'
        run: sudo DevToolsSecurity -enable

      - name: Allow bubblewrap its namespaces, as docs/grading.md says
        if: runner.os == 'Linux' && !matrix.container
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap apparmor-profiles
          sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
          sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict

      - name: Install the kit, and check the machine
        env:
          # A note does not fail `doctor`, so these are looked for.
          NEEDED: ${{ runner.os == 'Linux' && !matrix.container && 'sanitizers Python.h bubblewrap' || 'sanitizers Python.h' }}
        run: |
          ./lab doctor | tee "$RUNNER_TEMP/doctor"
          for topic in $NEEDED; do grep -q "^ok *$topic" "$RUNNER_TEMP/doctor"; done

      - run: ./lab selftest
      - run: ./lab test

  vm:
    name: vagrant up on Ubuntu with KVM
    if: ${{ !github.event.repository.fork || github.event_name == 'workflow_dispatch' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install Vagrant and libvirt
        run: |
          keyring=/usr/share/keyrings/hashicorp.gpg
          curl -fsSL https://apt.releases.hashicorp.com/gpg | sudo gpg --batch --yes --dearmor -o "$keyring"
          echo "deb [signed-by=$keyring] https://apt.releases.hashicorp.com $(lsb_release -cs) main" |
            sudo tee /etc/apt/sources.list.d/hashicorp.list
          sudo apt-get update
          sudo apt-get install -y vagrant libvirt-daemon-system libvirt-dev qemu-system-x86 qemu-utils \
            build-essential pkg-config
          vagrant plugin install vagrant-libvirt
          sudo usermod -aG libvirt,kvm "$USER"
          test -c /dev/kvm # Without it the VM would be emulated, and this job would show nothing new.

      - name: Start the VM, send frames, and start it again
        # The new groups need a new login, which sudo gives.
        run: sudo --user "$USER" --set-home sh .github/workflows/vm.sh

      - name: Show libvirt's logs
        if: failure()
        run: sudo sh -c 'tail -n 100 /var/log/libvirt/qemu/*.log; journalctl --dmesg --grep apparmor --lines 50'
