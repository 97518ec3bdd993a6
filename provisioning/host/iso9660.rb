# frozen_string_literal: true

module Niclab
  # Writes a CD image with a few files in one folder, so that the host needs no ISO tool. Sections are ECMA-119's.
  module Iso9660
    SECTOR = 2048
    # Sectors 0 to 15 are unused, 16 describes the volume and 17 ends the descriptors.
    LITTLE_PATH_TABLE = 18
    BIG_PATH_TABLE = 19
    ROOT = 20
    DIRECTORY = 2 # A record's flag.
    PADDING = 150 # Linux reads ahead, and fails at the end of a tiny disc.

    class << self
      # Names are stored in upper case, and Linux shows them in lower case.
      def image(label, files)
        records = record("\0", ROOT, SECTOR, DIRECTORY) + record("\1", ROOT, SECTOR, DIRECTORY)
        data = "".b
        files.sort.each do |name, content|
          records << record("#{name.upcase}.;1", ROOT + 1 + (data.size / SECTOR), content.bytesize, 0)
          data << fill(content)
        end
        data << ("\0" * SECTOR * PADDING)
        descriptors = [volume(label, ROOT + 1 + (data.size / SECTOR)), "\xFFCD001\1"]
        path_tables = %w[CCVvCC CCNnCC].map { |layout| [1, 0, ROOT, 1, 0, 0].pack(layout) } # 9.4: the root alone.
        ["\0" * SECTOR * 16, *descriptors, *path_tables, records, data].map { |part| fill(part) }.join
      end

      private

      def fill(bytes)
        bytes.b + ("\0" * (-bytes.bytesize % SECTOR))
      end

      # 7.2.3 and 7.3.3: numbers are stored twice, once in each byte order.
      def both16(number)
        [number, number].pack("vn")
      end

      def both32(number)
        [number, number].pack("VN")
      end

      # 9.1: a directory record, dated 2000-01-01.
      def record(name, sector, size, flags)
        body = both32(sector) + both32(size) + [100, 1, 1, 0, 0, 0, 0, flags, 0, 0].pack("C*") + both16(1)
        body << name.bytesize << name << (name.bytesize.even? ? "\0" : "")
        [body.size + 2, 0].pack("CC") + body
      end

      # 8.4: the primary volume descriptor.
      def volume(label, sectors)
        [
          ["\1CD001\1\0", "", label].pack("a8A32A32x8"), both32(sectors), "\0" * 32,
          both16(1), both16(1), both16(SECTOR), # One disc in the set, this is the first, and its block size.
          both32(10), [LITTLE_PATH_TABLE, 0, BIG_PATH_TABLE, 0].pack("VVNN"),
          record("\0", ROOT, SECTOR, DIRECTORY),
          " " * 623, "#{'0' * 16}\0" * 4, "\1" # No publisher and the like, no dates, structure version 1.
        ].map(&:b).join
      end
    end
  end
end
