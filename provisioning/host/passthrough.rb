# frozen_string_literal: true

require_relative "error"
require_relative "host"

module Niclab
  # A card of the host that becomes a lab port. Its MAC address is its own, so the guest knows it by its slot.
  HostCard = Struct.new(:address, :index) do
    def name
      "p#{index}"
    end

    def slot
      0x18 + index # After the eight that cables can take.
    end

    def wiring
      [name, format("0000:00:%02x.0", slot), "-"].join(",")
    end
  end

  # The `passthrough` setting: which cards, and whether the host can spare them.
  module Passthrough
    MAX_CARDS = 4
    ADDRESS = /\A(\h{4}:)?\h\h:[01]\h\.[0-7]\z/

    class << self
      # The setting is a list, or addresses on one line.
      def cards(value)
        words = [value].flatten.flat_map { |entry| entry.to_s.downcase.split(/[\s,]+/) }.reject(&:empty?)
        wrong = words.grep_v(ADDRESS).first
        raise Error, "#{wrong.inspect} in `passthrough` is no PCI address. Write it as `lspci -D` does: 0000:03:00.0." if wrong

        addresses = words.map { |word| "0000:#{word}"[-12..] }
        twice = addresses.find { |address| addresses.count(address) > 1 }
        raise Error, "`passthrough` lists #{twice} twice. Keep one." if twice
        raise Error, "`passthrough` takes at most #{MAX_CARDS} ports. List fewer." if addresses.size > MAX_CARDS

        addresses.each_with_index.map { |address, index| HostCard.new(address, index) }
      end

      # libvirt would take a card from the host whatever it is doing, so this comes before every start.
      def problems(cards)
        return [] if cards.empty?
        return ["On arm64, QEMU cannot put a host's card behind the VM's IOMMU. Remove `passthrough` from niclab.yaml."] if Host.arch == "arm64"

        found = IO.popen(["sh", File.join(__dir__, "check-passthrough.sh"), *cards.map(&:address)], &:readlines)
        return ["The cards in `passthrough` could not be checked: see the message above."] unless Process.last_status.success?

        found.map { |line| format("%s cannot be passed through: %s. %s", *line.chomp.split("\t")) }
      end
    end
  end
end
