# frozen_string_literal: true

require_relative "error"
require_relative "host"
require_relative "libvirt"
require_relative "machine"
require_relative "virtualbox"

module Niclab
  PROVIDERS = { "libvirt" => Libvirt, "virtualbox" => VirtualBox }.freeze

  # Picks the provider, and before a VM is started lists all that would stop it, each with its fix.
  class HostCheck
    NO_VM = "./lab runs the course without a VM (on Windows, inside WSL2)."

    # Vagrant itself cannot work from such a path, and would bury an ordinary error under its own backtraces.
    def self.check_locale(kit)
      return if kit.b.ascii_only? || Encoding.default_external != Encoding::US_ASCII

      warn "Vagrant needs a UTF-8 locale to work in a folder whose path is not plain ASCII. " \
           "Run `export LC_ALL=C.UTF-8` (on macOS, en_US.UTF-8) and try again."
      exit!(1)
    end

    def initialize(settings)
      @settings = settings
    end

    def run
      # Vagrant's own choice would be libvirt wherever its plugin is installed, even with no libvirt there.
      ENV["VAGRANT_DEFAULT_PROVIDER"] = provider if provider
      # `status`, `halt` and `destroy` must work on a host that has a problem.
      return unless %w[up reload].include?(ARGV.find { |word| !word.start_with?("-") })

      found = problems.compact
      raise Error, ["This host cannot start the lab VM yet:", *found.map { |text| "* #{text}" }].join("\n\n") if found.any?
    end

    private

    def provider
      @provider ||= ARGV.join(" ")[/--provider[= ](\S+)/, 1] ||
                    Machine.all(@settings).filter_map(&:provider).first ||
                    ENV.fetch("VAGRANT_DEFAULT_PROVIDER", "")[/.+/] ||
                    PROVIDERS.find { |_, candidate| candidate.installed? }&.first
    end

    def problems
      return ["There is no lab VM for a #{Host.arch} CPU. #{NO_VM}"] unless %w[amd64 arm64].include?(Host.arch)
      return [no_provider] unless provider
      return ["The lab VM runs on libvirt or VirtualBox, not #{provider}. Use one of those. #{NO_VM}"] unless PROVIDERS[provider]

      [memory, line_ends, work_folder, vagrant_home, *PROVIDERS[provider].problems(@settings)]
    end

    def no_provider
      return "VirtualBox is not installed. Install version 7.2. #{NO_VM}" unless Host.linux?

      "Neither libvirt nor VirtualBox is installed and running. To get libvirt:\n    #{Libvirt.install}\n  #{NO_VM}"
    end

    def memory
      needed = @settings.machines * @settings.memory
      return if Host.memory_mib.nil? || needed < Host.memory_mib

      "The lab needs #{needed} MiB of memory and this host has #{Host.memory_mib}. Lower `memory` in niclab.yaml."
    end

    def line_ends
      return unless File.binread(File.join(@settings.kit, "provisioning/guest/setup.sh")).include?("\r\n")

      "The kit's scripts have Windows line ends, which the guest cannot run. Get the kit again with `git clone`."
    end

    def work_folder
      folder = @settings.work
      return "The work folder cannot be the kit itself. Change `work` in niclab.yaml." if folder == @settings.kit

      folder = File.dirname(folder) until File.exist?(folder) || folder == File.dirname(folder)
      return if File.directory?(folder) && File.writable?(folder)

      "#{folder} is not a folder that you can write to, so your work cannot go there. Change `work` in niclab.yaml."
    end

    # On Windows, Vagrant hands paths to curl, bsdtar and VBoxManage in an encoding that they misread.
    def vagrant_home
      home = ENV["VAGRANT_HOME"] || File.join(ENV.fetch("USERPROFILE", ""), ".vagrant.d")
      return if !Host.windows? || home.ascii_only?

      "Vagrant cannot keep boxes in #{home}, because the path is not plain ASCII. " \
        "Run `setx VAGRANT_HOME C:\\vagrant`, then open a new terminal."
    end
  end
end
