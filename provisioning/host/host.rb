# frozen_string_literal: true

require "rbconfig"
require "socket"
require "vagrant/util/platform"
require "vagrant/util/which"

module Niclab
  # Facts about the machine that Vagrant runs on.
  module Host
    module_function

    def linux?
      RbConfig::CONFIG["host_os"].include?("linux")
    end

    def windows?
      Vagrant::Util::Platform.windows?
    end

    def program?(name)
      !Vagrant::Util::Which.which(name).nil?
    end

    # The CPU, by Debian's name for it. Vagrant's own Ruby may be an x86-64 program emulated on an ARM machine.
    def arch
      @arch ||= case (cpu = real_cpu)
                when /\A(x86_64|x64|amd64)/i then "amd64"
                when /\A(aarch64|arm64|armv8 \(64)/i then "arm64"
                else cpu
                end
    end

    def real_cpu
      return ENV.fetch("PROCESSOR_IDENTIFIER", "")[/\AARMv8 \(64/i] || RbConfig::CONFIG["host_cpu"] if windows?
      return "arm64" if Vagrant::Util::Platform.darwin? && `/usr/sbin/sysctl -in hw.optional.arm64`.strip == "1"

      `uname -m`.strip
    end

    # A path as the host's own programs spell it. Vagrant adds the prefix \\?\ for long paths on Windows, but gives
    # such a path only to VBoxManage's `import` and `sharedfolder`, so no other command is known to take one.
    def native_path(path)
      Vagrant::Util::Platform.windows_path(path.to_s).delete_prefix("\\\\?\\")
    end

    def memory_mib
      linux? ? File.read("/proc/meminfo")[/^MemTotal:\s*(\d+)/, 1].to_i / 1024 : nil
    end

    def port_free?(port)
      TCPServer.new("127.0.0.1", port).close
      true
    rescue Errno::EADDRINUSE, Errno::EACCES
      false
    end
  end
end
