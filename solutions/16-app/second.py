"""Lab 16 once more: a hash ring that is built before each run, and one verdict for each packet."""

import bisect
import hashlib
import struct

from niclab.graph import ANY, App, Link


def flow_of(frame: bytes) -> bytes | None:
    try:
        kind, first, length, fragment, protocol, ends = struct.unpack_from("!12xHBxH2xHxB2x8s", frame)
    except struct.error:
        return None
    payload_at = 14 + first % 16 * 4
    if kind != 0x800 or first not in range(0x45, 0x50) or not payload_at <= 14 + length <= len(frame):
        return None
    ports = None
    if protocol in (6, 17) and fragment % 0x4000 == 0:
        ports = frame[payload_at : 14 + length][:4]
        if len(ports) < 4:
            return None
    return repr((protocol, ends, ports)).encode()


class Balancer(App):
    inputs = ("clients",)
    outputs = ANY
    patient = False

    def __init__(self, backlog: int = 32) -> None:
        self.backlog = backlog

    def start(self) -> None:
        points = ((f"{name} {number}", name) for name in self.output for number in range(400))
        self.ring = sorted((hashlib.sha256(point.encode()).digest(), name) for point, name in points)

    def push(self, link: Link) -> None:
        room = {name: output.room() for name, output in self.output.items()}
        verdicts = []
        for flow in map(flow_of, link.frames()):
            if flow is None:
                verdicts.append("no flow")
                continue
            name = self.ring[bisect.bisect(self.ring, (hashlib.sha256(flow).digest(),)) - 1][1]
            room[name] -= 1
            verdicts.append(name if room[name] >= 0 else "server is busy" * (-room[name] > self.backlog))
        for verdict in sorted(set(verdicts) - {""}):
            which = [each == verdict for each in verdicts]
            if verdict in self.output:
                link.forward(self.output[verdict], which)
            else:
                link.drop(which, verdict)
            verdicts = [each for each in verdicts if each != verdict]
