"""Join each connection on an inherited socket to one address, in the network that this process is in.

    relay.py FD HOST PORT

It ends when its standard input does.
"""

import contextlib
import socket
import sys
import threading


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def serve(listener, address):
    while True:
        near, _ = listener.accept()
        with contextlib.suppress(OSError):
            far = socket.create_connection(address)
            for pair in (near, far), (far, near):
                pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy, args=pair, daemon=True).start()


if __name__ == "__main__":
    descriptor, host, port = sys.argv[1:]
    listener = socket.socket(fileno=int(descriptor))
    threading.Thread(target=serve, args=(listener, (host, int(port))), daemon=True).start()
    sys.stdin.read()
