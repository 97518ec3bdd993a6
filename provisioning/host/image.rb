# frozen_string_literal: true

require "digest"
require "vagrant/util/downloader"
require_relative "error"
require_relative "host"

module Niclab
  # Debian's cloud image: where it comes from, and whether it arrived unchanged.
  class Image
    QCOW2_MAGIC = "QFI\xFB".b

    attr_reader :source

    def initialize(settings)
      @source = settings.image.gsub("{arch}", Host.arch)
      @pinned = settings.image_sha512
    end

    # Another source or checksum is another box, so a changed setting is never answered from the old one.
    def box_name
      "niclab-debian-#{Host.arch}-#{Digest::SHA256.hexdigest(source + @pinned)[0, 8]}"
    end

    # The path and the SHA-512 of the verified image. A download goes into `folder`.
    def fetch(folder, ui)
      expected = @pinned.empty? ? published_sha512(folder) : @pinned
      ui.info("Fetching #{source}")
      path = local_copy(source, File.join(folder, "image.qcow2"), ui)
      actual = Digest::SHA512.file(path).hexdigest
      unless actual == expected
        raise Error, "#{source} is not the expected file, and was not used.\n" \
                     "  expected SHA-512: #{expected}\n  its SHA-512:      #{actual}\n" \
                     "Run `vagrant up` again. If it fails again, check `image` and `image_sha512` in niclab.yaml."
      end
      return [path, actual] if File.binread(path, 4) == QCOW2_MAGIC

      raise Error, "#{source} is not a qcow2 disk image. Set `image` in niclab.yaml to Debian's generic .qcow2."
    end

    private

    def remote?
      source.include?("://")
    end

    def published_sha512(folder)
      directory, _, name = source.rpartition("/")
      sums = File.binread(local_copy("#{directory}/SHA512SUMS", File.join(folder, "SHA512SUMS")))
      sums[/^(\h{128}) [ *]#{Regexp.escape(name).b}\r?$/n, 1]&.downcase ||
        raise(Error, "#{directory}/SHA512SUMS does not list #{name}. Check `image` in niclab.yaml, or set `image_sha512`.")
    end

    def local_copy(from, to, ui = nil)
      return from if !remote? && File.file?(from)
      raise cannot_get(from, "there is no such file") unless remote?

      Vagrant::Util::Downloader.new(from, to, ui: ui).download!
      ui&.clear_line
      to
    rescue Vagrant::Errors::DownloaderError => e
      raise cannot_get(from, e.extra_data[:message].to_s.strip)
    end

    def cannot_get(from, reason)
      Error.new("Cannot get #{from}: #{reason}\nCheck the network and `image` in niclab.yaml. " \
                "The image needs either a SHA512SUMS beside it or `image_sha512`.")
    end
  end
end
