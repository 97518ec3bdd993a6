"""Copying this checkout, uncommitted changes included, to where a guest or a chroot can see it."""

import os
import shutil

from vm.debian import KIT, check

LONG_AGO = 1_000_000_000


def files():
    listing = check("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=KIT)
    return sorted({name for name in listing.split("\0") if (KIT / name).is_file()})


def build_inputs():
    """The contents of the files that the kit's built environment is made from."""
    kinds = ".lock", ".toml", "meson.build", "meson.options", ".pyx", ".pxd", ".pxi", ".c", ".h"
    names = [name for name in files() if name.endswith(kinds)]
    return {
        name: (KIT / name).read_bytes()
        for name in names
        if not name.startswith(("tests/", "labs/", "solutions/", "notebooks/"))
    }


def copy(target):
    """Make `target` what a clone would be if everything were committed. Files made there stay.

    The build's inputs are dated long ago, so an environment built from the same ones counts as fresh.
    """
    names, inputs = files(), build_inputs()
    record = target / ".vagrant/copied"
    for name in set(record.read_text().splitlines() if record.exists() else ()) - set(names):
        (target / name).unlink(missing_ok=True)
    for name in names:
        source, copied = KIT / name, target / name
        if not copied.is_file() or copied.read_bytes() != source.read_bytes():
            copied.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, copied)
        if name in inputs:
            os.utime(copied, (LONG_AGO, LONG_AGO))
    record.parent.mkdir(exist_ok=True)
    record.write_text("\n".join(names))
