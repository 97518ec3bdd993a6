# frozen_string_literal: true

require "json"
require_relative "iso9660"

module Niclab
  # The disc from which cloud-init, at the first boot, makes the `vagrant` user and sets up the management NIC.
  module Seed
    FILE = "seed.iso"

    class << self
      def write(vm, management_mac:, uid: 1000)
        files = {
          "meta-data" => json("instance-id" => vm.id, "local-hostname" => vm.name),
          "user-data" => "#cloud-config\n#{json(user_data(uid))}",
          "network-config" => json(network(management_mac))
        }
        path = vm.data_dir.join(FILE)
        path.delete if path.exist? # The hypervisor may have taken it over.
        path.binwrite(Iso9660.image("cidata", files))
        path
      end

      private

      def json(value)
        "#{JSON.pretty_generate(value)}\n" # JSON is YAML.
      end

      # Vagrant logs in with its well-known key once, and replaces it with one made for this VM.
      def user_data(uid)
        keys = Vagrant.source_root.join("keys/vagrant.pub").readlines(chomp: true)
        user = { "name" => "vagrant", "uid" => uid, "shell" => "/bin/bash", "sudo" => "ALL=(ALL) NOPASSWD:ALL",
                 "groups" => "adm", "ssh_authorized_keys" => keys }
        { "users" => [user], "ssh_genkeytypes" => ["ed25519"], "manage_etc_hosts" => "localhost" }
      end

      # Only this NIC is named, so not even the first boot sends DHCP down a cable.
      def network(mac)
        nic = { "match" => { "macaddress" => mac }, "dhcp4" => true, "dhcp-identifier" => "mac" }
        { "version" => 2, "ethernets" => { "management" => nic } }
      end
    end
  end
end
