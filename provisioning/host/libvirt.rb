# frozen_string_literal: true

require "cgi"
require "shellwords"
require_relative "box"
require_relative "host"
require_relative "libvirt_domain"
require_relative "passthrough"
require_relative "seed"

module Niclab
  # The lab VM on libvirt: what vagrant-libvirt can be told, and what the host needs. LibvirtDomain adds the rest.
  module Libvirt
    SOCKETS = %w[/run/libvirt/libvirt-sock /run/libvirt/virtqemud-sock].freeze
    ARM_FIRMWARE = %w[
      /usr/share/qemu-efi-aarch64/QEMU_EFI.fd /usr/share/edk2/aarch64/QEMU_EFI.fd /usr/share/qemu/edk2-aarch64-code.fd
    ].freeze
    PORT_LOCK = Mutex.new

    class << self
      def configure(provider, config, machine)
        settings = machine.settings
        provider.qemu_use_session = false
        provider.default_prefix = "niclab-#{settings.id}-"
        provider.driver = kvm?(settings) ? "kvm" : "qemu"
        provider.memory = settings.memory
        # With two emulated CPUs, QEMU 10.0 can leave an interrupt in service for ever, which hangs the guest.
        provider.cpus = settings.cpus || (kvm?(settings) ? 2 : 1)
        kvm?(settings) ? provider.cpu_mode = "host-passthrough" : emulate_cpu(provider)
        provider.graphics_type = "none" # A VNC server would be open to the host's other users.
        provider.memballoon_enabled = false
        provider.inputs = []
        provider.machine_type = arm? ? "virt" : "q35"
        provider.machine_arch = arm? ? "aarch64" : "x86_64"
        provider.features = arm? ? [] : %w[acpi apic]
        provider.loader = arm_firmware if arm?
        provider.storage :file, device: :cdrom, bus: arm? ? "scsi" : "sata", dev: "sda",
                                path: CGI.escapeHTML(machine.state_path("libvirt", Seed::FILE))

        # QEMU runs as the student (see LibvirtDomain), and `squash` leaves every file theirs, whoever makes it.
        machine.share_folders(config, type: "9p", accessmode: "squash", mount_opts: "msize=512000")
        machine.forward_jupyter(config, guest_ip: "127.0.0.1")
      end

      def make_box(vm, machine)
        whole = ->(box) { box.directory.join("box.img").file? }
        metadata = { format: "qcow2", virtual_size: Box::DISK_GIB }
        Box.ensure(vm, machine.settings, whole, **metadata) { |image| { "box.img" => image } }
      end

      def before_boot(vm, machine)
        domain = LibvirtDomain.new(vm, machine)
        Seed.write(vm, management_mac: domain.management_mac, uid: [Process.uid, 1000].max)
        # New files take the student's group from the folder, not libvirt's from QEMU.
        work = File.stat(machine.settings.work)
        File.chmod(work.mode | 0o2000, machine.settings.work) if work.owned?
        domain.define
      end

      # Next, vagrant-libvirt forwards Jupyter's port through `ssh -L`. It does not notice a port that is taken.
      def after_boot(vm, machine)
        _, options = vm.config.vm.networks.find { |_, network| network[:id] == "jupyter" }
        PORT_LOCK.synchronize do
          @promised ||= []
          options[:host] = (machine.jupyter_port..).find { |port| !@promised.include?(port) && Host.port_free?(port) }
          @promised << options[:host]
        end
      end

      def jupyter_port(vm)
        tunnel = vm.data_dir.glob("pids/ssh_*.pid").max_by(&:mtime)
        tunnel && tunnel.basename.to_s[/\d+/].to_i
      end

      def installed?
        Host.linux? && Vagrant.has_plugin?("vagrant-libvirt") && !socket.nil?
      end

      # A distribution's build of the plugin does not work with HashiCorp's build of Vagrant, the one that Ubuntu needs.
      def install
        return "sudo dnf install vagrant-libvirt @vagrant" if Host.program?("dnf")

        packages = "libvirt-daemon-system qemu-utils #{arm? ? 'qemu-system-arm qemu-efi-aarch64' : 'qemu-system-x86'}"
        return "sudo apt install vagrant-libvirt #{packages}" unless Vagrant.in_installer?

        "sudo apt install #{packages} libvirt-dev build-essential pkg-config && vagrant plugin install vagrant-libvirt"
      end

      def problems(settings)
        return ["libvirt needs a Linux host. Install VirtualBox and run `vagrant up --provider virtualbox`."] unless Host.linux?

        [plugin_problem, daemon_problem, kvm_problem(settings), firmware_problem, *selinux_problems(settings),
         *Passthrough.problems(settings.passthrough)]
      end

      private

      def arm?
        Host.arch == "arm64"
      end

      def kvm?(settings)
        !settings.emulate && File.exist?("/dev/kvm")
      end

      def socket
        SOCKETS.find { |path| File.socket?(path) }
      end

      def arm_firmware
        ARM_FIRMWARE.find { |path| File.exist?(path) }
      end

      # On x86, a plain CPU plus the x86-64-v2 level that DPDK and NumPy ask for. Newer vector units emulate
      # slowly, and on an Intel model Linux would switch page tables at each system call, against Meltdown.
      def emulate_cpu(provider)
        provider.cpu_mode = "custom"
        provider.cpu_model = arm? ? "cortex-a72" : "qemu64"
        %w[ssse3 sse4.1 sse4.2 popcnt].each { |name| provider.cpu_feature(name: name, policy: "require") } unless arm?
      end

      def plugin_problem
        return if Vagrant.has_plugin?("vagrant-libvirt")

        "Vagrant's libvirt plugin is missing. Run `#{install}`."
      end

      def daemon_problem
        return "libvirt is not running. Run `#{install}`, then `sudo systemctl enable --now libvirtd`." unless socket

        join_group("libvirt", "use libvirt") unless File.writable?(socket)
      end

      def kvm_problem(settings)
        return if !kvm?(settings) || File.writable?("/dev/kvm")

        "#{join_group('kvm', 'open /dev/kvm')} Or set `emulate: true` in niclab.yaml, which is many times slower."
      end

      def join_group(group, right)
        "You may not #{right}. Run `sudo usermod -aG #{group} $USER`, then log out and in again."
      end

      def firmware_problem
        "There is no UEFI firmware for an arm64 guest. Install qemu-efi-aarch64 or edk2-aarch64." if arm? && !arm_firmware
      end

      def selinux_problems(settings)
        return [] unless Host.program?("getenforce") && `getenforce`.strip == "Enforcing"

        [settings.kit, settings.work].select { |folder| File.exist?(folder) }.filter_map do |folder|
          next if IO.popen(["stat", "-c", "%C", folder], &:read).include?(":svirt_image_t:")

          "SELinux keeps the VM out of #{folder}. Run `chcon -R -t svirt_image_t #{Shellwords.escape(folder)}`."
        end
      end
    end
  end
end
