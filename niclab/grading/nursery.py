"""Starting students' processes quickly.

Importing the kit takes longer than grading a step. So one process does it once and forks for each step.
It never sees a test, a seed or a score, so neither do its children.
"""

from __future__ import annotations

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from niclab.grading.toolchain import SANITIZER_SETTINGS
from niclab.labd.launch import python_command

ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    "OPENBLAS_NUM_THREADS": "1",  # or NumPy starts a thread for each core, all at the student's cost
    **SANITIZER_SETTINGS,
}
TIMEOUT = 300.0
MAX_DATA = 1 << 30  # for what could outrun the grader's own look at a process's memory


class Workshop(NamedTuple):
    """A folder to build in, and the command that confines a compiler to it."""

    folder: Path
    prefix: tuple[str, ...]


class Nursery:
    """The grader's side. It has one child at a time. An interactive nursery's children get the terminal."""

    patience = 1.0  # multiplies the limits on a child's time

    def __init__(self, interactive: bool = False) -> None:
        self.interactive = interactive
        self.start_up_time = 0.0  # in seconds of CPU, which tells how fast this machine is
        self._process: subprocess.Popen[bytes] | None = None

    # A nursery in a sandbox (niclab/course/sandbox.py) replaces these five.

    def _socket_pair(self) -> tuple[socket.socket, socket.socket]:
        return socket.socketpair()

    def _confine(self, command: list[str]) -> list[str]:
        return command

    def _hear(self) -> tuple[bytes, int]:
        """The next message, and its sender's process id, with which it begins."""
        pid, _, message = self._socket.recv(64).partition(b" ")
        return message, int(pid or 0)

    def excess(self) -> str:
        """Which limit the child's own children have passed, as far as that can be known."""
        return ""

    def workshop(self) -> Workshop | None:
        """Where a C answer is to be built, if not just anywhere."""
        return None

    def _start(self) -> None:
        self._socket, theirs = self._socket_pair()
        self._socket.settimeout(None if self.interactive else TIMEOUT)
        with theirs, tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                self._confine(python_command("niclab.grading.host", str(theirs.fileno()))),
                pass_fds=[theirs.fileno()],
                stdin=None if self.interactive else subprocess.DEVNULL,
                stdout=None if self.interactive else log,
                stderr=None if self.interactive else log,
                env=os.environ | ENVIRONMENT | {"PYTHONBREAKPOINT": "" if self.interactive else "0"},
                start_new_session=not self.interactive,
            )
            theirs.close()
            answer, self._pid = self._hear()
            if not answer:
                self.close()
                log.seek(0)
                raise OSError(f"the process for your code did not start: {log.read().decode()[-1500:]}")
        self.start_up_time = float(answer)

    def spawn(self, job: dict[str, Any], fds: Sequence[int]) -> int:
        """Start a child and return its id. `fds` are its socket, its DMA memory, and perhaps its output."""
        if self._process is None:
            self._start()
        socket.send_fds(self._socket, [json.dumps(job).encode()], fds)
        if not (pid := self._hear()[1]):
            raise OSError("the process for your code did not start")
        return pid

    def reap(self) -> int:
        """End the child and whatever it started, and return its exit status."""
        with suppress(OSError, ValueError):
            self._socket.send(b"end")
            return int(self._socket.recv(64))
        self.close()  # the child has harmed its parent; the next one gets a new parent
        return -signal.SIGKILL

    def close(self) -> None:
        if self._process is not None:
            self._socket.close()
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve(control: socket.socket, run_python: Callable[[socket.socket, int, dict[str, Any]], None]) -> None:
    """The nursery's own side. It ends with the grader, and takes its child along."""
    signal.signal(signal.SIGINT, lambda *_: None)  # a Ctrl-C is meant for the debugger
    control.send(f"{os.getpid()} {time.process_time()}".encode())
    while True:
        request, fds, _, _ = socket.recv_fds(control, 1 << 16, 3)
        if not request:
            return
        job, unattended = json.loads(request), len(fds) == 3
        if (child := os.fork()) == 0:
            try:
                control.send(f"{os.getpid()} born".encode())
                control.close()
                _become(job, fds, run_python)
            finally:
                os._exit(1)
        for fd in fds:
            os.close(fd)
        with suppress(OSError):
            control.recv(64)
        # An interactive child ends when it finds its socket closed, or when its debugger is left.
        for kill in (os.kill, os.killpg) if unattended else ():
            with suppress(ProcessLookupError, PermissionError):
                kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(OSError):
            control.send(str(status).encode())


def _become(
    job: dict[str, Any], fds: list[int], run_python: Callable[[socket.socket, int, dict[str, Any]], None]
) -> None:
    connection, ram, *output = fds
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for fd in output:
        os.setsid()
        os.dup2(fd, 1)
        os.dup2(fd, 2)
        os.close(fd)
    os.chdir(job["folder"] if os.path.isdir(job["folder"]) else tempfile.mkdtemp())  # a sandbox's own /tmp
    if "command" in job:
        os.execvp(job["command"][0], [*job["command"], str(connection), str(ram)])
    if output and sys.platform == "linux":  # not for C, whose sanitizer reserves terabytes
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA, MAX_DATA))
    run_python(socket.socket(fileno=connection), ram, job)
