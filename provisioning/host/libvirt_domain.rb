# frozen_string_literal: true

require "rexml/document"
require_relative "error"
require_relative "host"

module Niclab
  # Adds to the domain what vagrant-libvirt has no setting for: the IOMMU, the lab ports, the host's cards, a video
  # device and QEMU's user. This is done before every boot, so `vagrant reload` is enough to change the ports.
  class LibvirtDomain
    FIRST_SLOT = 0x10 # On the root bus, clear of libvirt's own devices. There each port is an IOMMU group.
    CABLE_LOCK = Mutex.new

    def initialize(vm, machine)
      @vm = vm
      @machine = machine
      @libvirt = vm.provider.driver.connection.client
      @domain = REXML::Document.new(@libvirt.lookup_domain_by_uuid(vm.id).xml_desc(1)).root
    end

    def management_mac
      @domain.elements["devices/interface/mac"].attributes["address"]
    end

    def define
      Host.arch == "arm64" ? add_smmu : add_intel_iommu
      use_virtio_scsi
      add_host_cards
      run_as_student
      @domain.add_namespace("qemu", "http://libvirt.org/schemas/domain/qemu/1.0")
      command_line = replace(@domain, "qemu:commandline")
      (video_device + lab_ports).each { |word| command_line.add_element("qemu:arg", "value" => word) }
      @libvirt.define_domain_xml(@domain.to_s)
    end

    private

    def replace(parent, name, attributes = {})
      parent.elements.to_a.each { |child| child.remove if child.expanded_name == name }
      parent.add_element(name, attributes)
    end

    # VFIO needs each card's interrupts kept apart, which version 3 of the interrupt controller does. With KVM the
    # guest gets the host's version; an emulated one would get version 2.
    def add_smmu
      replace(@domain.elements["devices"], "iommu", "model" => "smmuv3")
      replace(@domain.elements["features"], "gic", "version" => "3") if @domain.attributes["type"] == "qemu"
    end

    def add_intel_iommu
      # VFIO needs interrupt remapping, which needs QEMU's own I/O APIC. A passed-through card needs caching mode.
      replace(@domain.elements["features"], "ioapic", "driver" => "qemu")
      # The VM's addresses must also fit the host's IOMMU, and many have only 39 bits.
      replace(@domain.elements["devices"], "iommu", "model" => "intel")
        .add_element("driver", "intremap" => "on", "caching_mode" => "on", "aw_bits" => "39")
    end

    # On arm64 the seed is a SCSI disc, for which libvirt picks an LSI controller behind a PCI bridge. The SMMU refuses
    # that one's DMA, and the guest does not finish booting. A VirtIO controller bypasses the SMMU.
    def use_virtio_scsi
      controller = @domain.elements["devices/controller[@type='scsi'][@model!='virtio-scsi']"] or return
      controller.add_attribute("model", "virtio-scsi")
      controller.delete_element("address")
    end

    # `managed` has libvirt move each card to vfio-pci when the VM starts, and back when it stops.
    def add_host_cards
      devices = @domain.elements["devices"]
      devices.elements.delete_all("hostdev")
      @machine.settings.passthrough.each do |card|
        hostdev = devices.add_element("hostdev", "mode" => "subsystem", "type" => "pci", "managed" => "yes")
        hostdev.add_element("source").add_element("address", pci_address(*card.address.split(/[:.]/).map(&:hex)))
        hostdev.add_element("rom", "bar" => "off") # Or the card's boot ROM would run, and leave it initialised.
        hostdev.add_element("address", { "type" => "pci" }.merge(pci_address(0, 0, card.slot, 0)))
      end
    end

    def pci_address(*numbers)
      %w[domain bus slot function].zip(numbers.map { |number| format("0x%x", number) }).to_h
    end

    # libvirt's own user cannot enter a private home, and the files that it made would not be the student's.
    # QEMU keeps libvirt's group, which lets it into libvirt's folders.
    def run_as_student
      usual = REXML::Document.new(@libvirt.capabilities).elements["//secmodel[model='dac']/baselabel"].text
      seclabel = replace(@domain, "seclabel", "type" => "static", "model" => "dac", "relabel" => "yes")
      seclabel.add_element("label").text = "+#{Process.uid}:#{usual.split(':').last}"
    end

    # Debian's GRUB for x86 draws on a screen, and with no video device the guest never leaves the firmware. It cannot
    # be a <video> element: in a domain without graphics, vagrant-libvirt deletes that at each start.
    def video_device
      Host.arch == "arm64" ? [] : ["-device", "VGA,bus=pcie.0,addr=0x#{(FIRST_SLOT - 1).to_s(16)}"]
    end

    # A cable is a hub inside QEMU, which passes every frame and sends none of its own. Its spare, unconnected
    # port always accepts a frame, so a closed far end never blocks the sender.
    def lab_ports
      @machine.ports.each_with_index.flat_map do |port, index|
        hub = "hubport,hubid=#{port.cable_index}"
        words = ["-netdev", "#{hub},id=#{port.name}", "-device", nic(port, FIRST_SLOT + index)]
        words += ["-netdev", "#{hub},id=#{port.name}-spare"] if port.side.zero? || !port.peer_is_here
        next words if port.peer_is_here

        words + ["-netdev", stream(port), "-netdev", "#{hub},id=#{port.name}-out,netdev=#{port.name}-stream"]
      end
    end

    # Only a modern card can put its DMA through the IOMMU.
    def nic(port, slot)
      kind = @machine.settings.legacy? ? "disable-legacy=off,disable-modern=on" : "disable-legacy=on,iommu_platform=on"
      "virtio-net-pci,netdev=#{port.name},mac=#{port.mac},bus=pcie.0,addr=0x#{slot.to_s(16)},romfile=,#{kind}"
    end

    # Between two VMs the cable runs over TCP, which unlike UDP loses nothing. Either VM may start first.
    def stream(port)
      address = "stream,id=#{port.name}-stream,addr.type=inet,addr.host=127.0.0.1,addr.port=#{tcp_port(port)}"
      return "#{address},server=on" if port.side.zero?
      if @libvirt.version < 8_000_000
        raise Error, "Two VMs on libvirt need QEMU 8.0 or later. Upgrade it, or set `machines: 1` in niclab.yaml."
      end

      "#{address},server=off,#{@libvirt.version < 9_002_000 ? 'reconnect=1' : 'reconnect-ms=500'}"
    end

    # Chosen once, so that both ends agree however often either restarts. They lie below the range from which
    # Linux numbers outgoing connections.
    def tcp_port(port)
      CABLE_LOCK.synchronize do
        file = @vm.env.local_data_path.join("cable-#{port.cable_index}.port")
        file.write((20_000...32_000).to_a.shuffle.find { |number| Host.port_free?(number) }) unless file.size?
        file.read.to_i
      end
    end
  end
end
