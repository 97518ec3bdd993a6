"""The lab's RAM, and how it is divided."""

import fcntl
import os
import tempfile

RAM_SIZE = 256 << 20  # only the pages that are touched take up memory
# Behind an IOMMU, device addresses start here, so that one cannot be mistaken for the RAM address behind it.
IOVA_BASE = 1 << 32


def anonymous_file(size: int) -> int:
    """A file with no name, which nothing can leave behind. On Linux it is never written to a disk."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("niclab-ram", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(fd, size)
        # A student's process gets this file. If it could shrink it, the grader would die of SIGBUS.
        fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    else:
        fd, path = tempfile.mkstemp(prefix="niclab-ram-")
        os.unlink(path)
        os.ftruncate(fd, size)
    return fd
