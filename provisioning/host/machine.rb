# frozen_string_literal: true

module Niclab
  # One end of a cable. The guest knows it by its MAC address, which is the same on every provider.
  Port = Struct.new(:cable, :cable_index, :side, :peer_is_here) do
    def name
      "#{cable}#{side}"
    end

    def mac
      format("02:4e:4c:00:%02x:%02x", cable_index, side)
    end

    def wiring
      [name, mac, peer_is_here ? "#{cable}#{1 - side}" : "-"].join(",")
    end
  end

  # A VM of the lab, and the cable ends that it holds.
  class Machine
    SIDES = { "lab" => [0, 1], "generator" => [0], "forwarder" => [1] }.freeze
    GUEST_KIT = "/vagrant"
    GUEST_WORK = "/home/vagrant/work"
    GUEST_JUPYTER_PORT = 8888

    attr_reader :name, :settings

    # VMs left from another `machines` setting stay defined, so that `vagrant destroy` still finds them.
    def self.all(settings)
      SIDES.keys.map { |name| new(name, settings) }.select { |machine| machine.wanted? || machine.provider }
    end

    def initialize(name, settings)
      @name = name.to_s
      @settings = settings
    end

    def wanted?
      (name == "lab") == (settings.machines == 1)
    end

    def ports
      sides = SIDES.fetch(name)
      settings.cables.each_with_index.flat_map do |cable, index|
        sides.map { |side| Port.new(cable, index, side, sides.size == 2) }
      end
    end

    # How the guest finds its lab ports: see guest/files/usr/local/sbin/niclab-ports.
    def wiring
      (ports + settings.passthrough).map(&:wiring)
    end

    def jupyter_port
      settings.jupyter_port + (name == "forwarder" ? 1 : 0)
    end

    # The provider that holds this VM, or nil if it has not been made.
    def provider
      %w[libvirt virtualbox].find { |provider| File.exist?(state_path(provider, "id")) }
    end

    def state_path(provider, file)
      File.expand_path(File.join(ENV.fetch("VAGRANT_DOTFILE_PATH", ".vagrant"), "machines", name, provider, file),
                       settings.kit)
    end

    # Every share states its type. Left to itself Vagrant would pick NFS, which needs root, or one-way rsync.
    def share_folders(config, **options)
      config.vm.synced_folder settings.kit, GUEST_KIT, **options
      config.vm.synced_folder settings.work, GUEST_WORK, create: true, **options
    end

    # Jupyter runs code as root, so only the host itself may reach it.
    def forward_jupyter(config, **options)
      config.vm.network "forwarded_port", id: "jupyter", guest: GUEST_JUPYTER_PORT, host: jupyter_port,
                                          host_ip: "127.0.0.1", **options
    end
  end
end
