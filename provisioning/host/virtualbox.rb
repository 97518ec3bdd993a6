# frozen_string_literal: true

require_relative "box"
require_relative "host"
require_relative "machine"
require_relative "seed"
require_relative "virtualbox_appliance"

module Niclab
  # The lab VM on VirtualBox. Options are spelt as VBoxManage 7.0 to 7.2 all accept them.
  module VirtualBox
    MANAGEMENT_MAC = "08:00:27:4e:4c:00" # Each VM has a NAT network to itself, so all can have the same one.
    MAX_PORTS = 7 # Eight adapters, less the management NIC.

    class << self
      def configure(provider, config, machine)
        settings = machine.settings
        provider.name = "niclab-#{settings.id}-#{machine.name}"
        provider.memory = settings.memory
        provider.cpus = settings.cpus || 2
        provider.default_nic_type = "virtio"
        provider.check_guest_additions = false # Only the shared-folder driver is needed: see `after_boot`.
        # The image's console is a serial port. With one that is missing or not drained, it boots slowly or not at all.
        provider.customize ["modifyvm", :id, "--uart1", "0x3F8", "4", "--uartmode1", "file", File::NULL] unless arm?
        config.vm.base_mac = MANAGEMENT_MAC.delete(":")

        # An internal network has no host interface and no DHCP server, so it is silent. Without `allow-all`
        # it would deliver only frames addressed to the port.
        machine.ports.each.with_index(2) do |port, adapter|
          config.vm.network "private_network", adapter: adapter, auto_config: false, mac: port.mac.delete(":"),
                                               virtualbox__intnet: "niclab-#{settings.id}-#{port.cable}"
          provider.customize ["modifyvm", :id, "--nicpromisc#{adapter}", "allow-all"]
        end

        machine.share_folders(config, type: "virtualbox", SharedFoldersEnableSymlinksCreate: false)
        machine.forward_jupyter(config, auto_correct: true)
      end

      def make_box(vm, machine)
        whole = ->(box) { Appliance.whole?(box.directory) }
        Box.ensure(vm, machine.settings, whole) { |image, folder| Appliance.export(vm.provider.driver, image, folder) }
      end

      def before_boot(vm, _machine)
        seed = Host.native_path(Seed.write(vm, management_mac: MANAGEMENT_MAC))
        attach(vm, 1, "--type", "dvddrive", "--medium", seed)
        return unless arm?

        # VBoxManage knows `additions` only for a drive that is already there, and only if no type is given.
        attach(vm, 2, "--type", "dvddrive", "--medium", "emptydrive")
        attach(vm, 2, "--medium", "additions")
      end

      # Runs before Vagrant mounts the shared folders, so the script cannot be read from them.
      def after_boot(vm, machine)
        return unless arm?

        vm.communicate.upload(File.join(machine.settings.kit, "provisioning/guest/virtualbox-additions.sh"), "additions.sh")
        vm.communicate.sudo("bash additions.sh && rm additions.sh") { |_, text| vm.ui.detail(text.chomp) }
      end

      # VirtualBox would list the seed as a missing disc for ever.
      def after_destroy(vm, _machine)
        Appliance.forget(vm.provider.driver, ["closemedium", "dvd", Host.native_path(vm.data_dir.join(Seed::FILE))])
      end

      def jupyter_port(vm)
        vm.provider.capability(:forwarded_ports).key(Machine::GUEST_JUPYTER_PORT)
      end

      def installed?
        !version.nil?
      rescue Vagrant::Errors::VagrantError
        true # It is there, and `problems` says what is wrong with it.
      end

      def problems(settings)
        return ["VirtualBox is not installed. Install version 7.2."] unless version

        [version_problem, legacy_problem(settings), ports_problem(settings), passthrough_problem(settings)]
      rescue Vagrant::Errors::VirtualBoxInvalidVersion
        ["This Vagrant does not know this version of VirtualBox. Install the latest Vagrant."]
      rescue Vagrant::Errors::VagrantError => e
        [e.message.strip]
      end

      private

      def arm?
        Host.arch == "arm64"
      end

      def version
        Gem::Version.new(VagrantPlugins::ProviderVirtualBox::Driver::Meta.new.version[/[\d.]*\d/])
      rescue Vagrant::Errors::VirtualBoxNotDetected
        nil
      end

      def attach(vm, port, *what)
        slot = ["--storagectl", Appliance::CONTROLLER, "--port", port.to_s, "--device", "0"]
        vm.provider.driver.execute_command(["storageattach", vm.id, *slot, *what])
      end

      def version_problem
        # The cards need 7.1.6. An x86 guest sees an older version in its firmware's tables, and does without them.
        needed = Gem::Version.new(arm? ? "7.1.6" : "7.0")
        "VirtualBox #{version} is too old for the lab VM on this CPU. Install #{needed} or later." if version < needed
      end

      def legacy_problem(settings)
        return unless settings.legacy?

        "VirtualBox has no legacy-only VirtIO card. Set `nic: virtio` in niclab.yaml. " \
          "Inside the VM, `--platform embedded --nic virtio-legacy` gives you one."
      end

      def passthrough_problem(settings)
        return if settings.passthrough.empty?

        "VirtualBox cannot pass a PCI card through. Use libvirt on a Linux host, or remove `passthrough` from niclab.yaml."
      end

      def ports_problem(settings)
        return if Machine.all(settings).select(&:wanted?).all? { |machine| machine.ports.size <= MAX_PORTS }

        "A VirtualBox VM has room for #{MAX_PORTS} lab ports. Use fewer `cables`, or `machines: 2`, in niclab.yaml."
      end
    end
  end
end
