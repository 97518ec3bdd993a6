# frozen_string_literal: true

require "securerandom"
require_relative "box"
require_relative "host"

module Niclab
  module VirtualBox
    # What a VirtualBox box holds: an exported VM. VirtualBox reads qcow2 but cannot write or export it, so the
    # image is converted, put in a VM, and exported.
    module Appliance
      CONTROLLER = "Storage"
      OVF = "box.ovf"

      class << self
        # Returns the files as {name => path}. VirtualBox 7.0 and 7.1 name the disk after the OVF file, and 7.2 after
        # the VM, so they get a folder of their own and all of it is taken.
        def export(driver, image, folder)
          name = "niclab-box-#{SecureRandom.hex(4)}"
          Dir.mkdir(exported = File.join(folder, "exported"))
          image, disk, ovf = [image, "#{folder}/disk.vdi", "#{exported}/#{OVF}"].map { |path| Host.native_path(path) }
          begin
            [
              ["clonemedium", "disk", image, disk, "--format", "VDI"],
              ["modifymedium", "disk", disk, "--resize", (Box::DISK_GIB * 1024).to_s],
              *template(name, Host.native_path(folder), disk),
              ["export", name, "--output", ovf]
            ].each { |words| driver.execute_command(words) }
          ensure
            forget(driver, ["unregistervm", name, "--delete"], ["closemedium", "disk", disk], ["closemedium", "disk", image])
          end
          Dir.children(exported).to_h { |file| [file, File.join(exported, file)] }
        end

        # Whether the folder has the OVF file, and each file that it names.
        def whole?(folder)
          ovf = folder.join(OVF)
          ovf.file? && ovf.binread.scan(/ovf:href="([^"]+)"/).flatten.all? { |file| folder.join(file).file? }
        end

        # Runs commands that take something off VirtualBox's lists.
        def forget(driver, *commands)
          commands.each do |words|
            driver.execute_command(words)
          rescue Vagrant::Errors::VBoxManageError
            next # What is being cleaned up may never have been made, or may have gone with the VM.
          end
        end

        private

        def template(name, folder, disk)
          arm = Host.arch == "arm64"
          os = arm ? %w[--ostype Debian_arm64 --platform-architecture arm] : %w[--ostype Debian_64]
          # Debian's GRUB for x86 needs a video device.
          board = arm ? %w[--chipset armv8virtual --firmware efi --graphicscontroller qemuramfb] :
                        %w[--ioapic on --longmode on --graphicscontroller vmsvga]
          # A new VM has a sound card, which would be one more thing to fail on the host.
          devices = %w[--vram 16 --audio none --boot1 disk --boot2 none --boot3 none --nic1 nat --nictype1 virtio]
          first_port = %w[--port 0 --device 0 --type hdd]
          [
            ["createvm", "--name", name, *os, "--basefolder", folder, "--register"],
            ["modifyvm", name, *board, *devices],
            ["storagectl", name, "--name", CONTROLLER, "--add", arm ? "virtio" : "sata", "--portcount", "3"],
            ["storageattach", name, "--storagectl", CONTROLLER, *first_port, "--medium", disk]
          ]
        end
      end
    end
  end
end
