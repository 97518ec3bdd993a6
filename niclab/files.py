"""Writing a file so that neither a failure halfway nor a second writer corrupts it."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a new name beside `path` to write to. That file takes `path`'s place if the block succeeds."""
    draft = path.with_name(f".niclab-{secrets.token_hex(4)}.draft")
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Let one process at a time into the block."""
    with ExitStack() as stack:
        with suppress(OSError):  # some shared folders have no locks
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
