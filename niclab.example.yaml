# Copy this file to niclab.yaml and change what you need. Every key is optional; these are the defaults.
# The embedded platform and `vagrant up` read the same file.
version: 1

# The kind of card behind every lab port: virtio, virtio-legacy or 82599.
nic: virtio

# The speed of the 82599 model's cables: 10G, 1G or 100M.
link_speed: 10G

# One to four cables, named in lower-case letters. Cable a joins the ports a0 and a1.
cables: [a, b]

# For `vagrant up` alone. docs/vm.md has the details.
vm:
  machines: 1         # 2 gives a generator with the ports a0, b0 and a forwarder with a1, b1
  memory: 3584        # MiB for each VM
  cpus:               # if empty, 2, or 1 where the CPU is emulated
  huge_pages: 256     # of 2 MiB, taken from the memory
  jupyter_port: 8888  # on the host; if it is taken, a free one is used
  work: work          # the host's folder for your files
  emulate: false      # true makes libvirt do without KVM even where there is one
  passthrough: []     # PCI addresses of the host's cards, which become the ports p0, p1 and so on
  # A URL or a path. {arch} is amd64 or arm64.
  image: https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-{arch}.qcow2
  image_sha512:       # if empty, it is read from the SHA512SUMS beside the image
