# frozen_string_literal: true

require "digest"
require "fileutils"
require "optparse"
require "rexml/document"
require "tmpdir"
require_relative "error"
require_relative "host"

module Niclab
  # `vagrant pack FOLDER`: the provisioned VM's disk as an image, from which `vagrant up` needs no internet.
  # It takes the place of Debian's image, so one file serves both providers.
  class Pack < Vagrant.plugin("2", :command)
    SHUTDOWN_SECONDS = 600

    def self.synopsis
      "packs the provisioned VM, so that `vagrant up` needs no internet"
    end

    def execute
      arguments = parse_options(parser) or return 0
      raise Vagrant::Errors::CLIInvalidUsage, help: parser.help.chomp unless arguments.size == 1

      vm = running_vm
      image = File.join(writable_folder(arguments.first), "niclab-#{Host.arch}.qcow2")
      seal(vm)
      export(vm, image)
      File.write(File.join(File.dirname(image), "SHA512SUMS"), checksums(File.dirname(image)))
      @env.ui.success("Packed #{image}. Hand it out with the SHA512SUMS beside it, and with this niclab.yaml:")
      @env.ui.info("\nvm:\n  image: FOLDER_OR_URL/niclab-{arch}.qcow2\n\n`vagrant up` starts your own VM again.")
      0
    end

    private

    def parser
      @parser ||= OptionParser.new("Usage: vagrant pack [--compress] FOLDER") do |options|
        options.on("--compress", "Take some minutes to make the image about a third of the size") { @compress = true }
      end
    end

    def running_vm
      name, provider = @env.active_machines.first
      vm = name && @env.machine(name, provider)
      raise Error, "There is no running VM to pack. Run `vagrant up` first." unless vm&.state&.id == :running
      return vm if provider == :libvirt

      raise Error, "VirtualBox cannot write a qcow2 image. Pack on a Linux host with libvirt: the result serves both."
    end

    def writable_folder(name)
      folder = FileUtils.mkdir_p(File.expand_path(name)).first
      File.writable?(folder) ? folder : raise(Errno::EACCES)
    rescue SystemCallError => e
      raise Error, "Cannot write to #{name}: #{e.class.new.message}. Name another folder."
    end

    # Afterwards the VM is as new as its copies will be, so Vagrant must log in with its well-known key again.
    def seal(vm)
      vm.ui.info("Removing this VM's keys, token and user, and shutting it down")
      vm.communicate.sudo("bash -c \"$(cat /vagrant/provisioning/guest/seal.sh)\"")
      FileUtils.rm_f(vm.data_dir.join("private_key"))
      SHUTDOWN_SECONDS.times { vm.state.id == :running ? sleep(1) : break }
      raise Error, "The VM did not shut down. Run `vagrant reload`, then pack again." if vm.state.id == :running

      vm.action(:halt) # Ends the forwarding of Jupyter's port.
    end

    # The VM's disk is a layer over the box's, and both lie where only libvirt may read them.
    def export(vm, image)
      vm.ui.info("Copying the disk")
      libvirt = vm.provider.driver.connection.client
      layer = REXML::Document.new(libvirt.lookup_domain_by_uuid(vm.id).xml_desc).elements["//disk[@device='disk']/source"]["file"]
      virsh = ["virsh", "-c", libvirt.uri]
      base = REXML::Document.new(run(*virsh, "vol-dumpxml", layer)).elements["//backingStore/path"].text
      Dir.mktmpdir(".packing", File.dirname(image)) do |scratch|
        copy = ->(name) { File.join(scratch, name) }
        { layer => "layer", base => "base" }.each { |volume, name| run(*virsh, "vol-download", volume, copy[name]) }
        run("qemu-img", "rebase", "-u", "-F", "qcow2", "-b", "base", copy["layer"])
        run("qemu-img", "convert", *("-c" if @compress), "-O", "qcow2", copy["layer"], copy["whole"])
        File.rename(copy["whole"], image)
      end
    end

    # The folder may hold the other architecture's image too.
    def checksums(folder)
      Dir.glob("*.qcow2", base: folder).sort.map { |name| "#{Digest::SHA512.file(File.join(folder, name))}  #{name}\n" }.join
    end

    def run(*command)
      done = Vagrant::Util::Subprocess.execute(*command)
      raise Error, "#{command.first} failed: #{done.stderr.strip}\nCheck the free disk space." unless done.exit_code.zero?

      done.stdout
    end
  end
end
