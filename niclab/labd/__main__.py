"""`python -m niclab.labd LISTENER_FD PROGRAM SPEC`, as `launch.attach` runs it."""

import os
import signal
import socket
import sys

from niclab.labd.server import Server
from niclab.labd.spec import LabSpec


def main(listener: str, program: str, spec: str) -> None:
    server = Server(socket.socket(fileno=int(listener)), LabSpec.from_json(spec))
    # The lab serves every process of its user, so it must outlive the one that happened to start it,
    # and that one's Ctrl-C.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(null, stream)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server.run(program)


main(*sys.argv[1:])
