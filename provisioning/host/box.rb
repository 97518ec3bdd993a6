# frozen_string_literal: true

require "json"
require "rubygems/package"
require "tmpdir"
require "vagrant/util/busy"
require_relative "image"

module Niclab
  # Makes a Vagrant box from the cloud image. The disk stays as Debian made it: the seed turns it into a Vagrant VM.
  module Box
    DISK_GIB = 20
    LOCK = Mutex.new # Two VMs come up in parallel.

    # Gives the VM its box. One that `whole` rejects is made again. To make it, the block gets the image and a
    # scratch folder, and returns the box's files as {name => path}.
    def self.ensure(vm, settings, whole, **metadata, &contents)
      image = Image.new(settings)
      LOCK.synchronize do
        box = vm.env.boxes.find(image.box_name, vm.provider_name, ">= 0")
        vm.box = (box && whole.call(box)) ? box : build(vm, image, metadata, box, &contents)
      end
    end

    def self.build(vm, image, metadata, broken)
      vm.ui.info("Making the box #{image.box_name}. This happens once.")
      broken&.destroy!
      Dir.mktmpdir("niclab-box", vm.env.tmp_path) do |folder|
        path, sha512 = image.fetch(folder, vm.ui)
        files = unless_interrupted { yield(path, folder) }.merge("metadata.json" => File.join(folder, "metadata.json"))
        File.write(files["metadata.json"], JSON.dump(provider: vm.provider_name, **metadata))
        # libvirt keeps a copy of the disk under the box's name and version, so the version follows the contents.
        vm.env.boxes.add(pack(files, File.join(folder, "box.tar")), image.box_name, "13.#{sha512[0, 7].to_i(16)}")
      end
    end

    # After Ctrl-C, Vagrant takes every failure of a provider's command for a success, and half a disk would be kept.
    def self.unless_interrupted(&block)
      interrupted = false
      result = Vagrant::Util::Busy.busy(-> { interrupted = true }, &block)
      interrupted ? raise(Vagrant::Errors::VagrantInterrupt) : result
    end

    def self.pack(files, archive)
      File.open(archive, "wb") do |output|
        Gem::Package::TarWriter.new(output) do |tar|
          files.each do |name, path|
            tar.add_file_simple(name, 0o644, File.size(path)) do |entry|
              File.open(path, "rb") { |input| entry.write(input.read(1 << 20)) until input.eof? }
            end
          end
        end
      end
      archive
    end

    private_class_method :build, :unless_interrupted, :pack
  end
end
