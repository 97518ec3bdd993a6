"""Lab 16: an app for the graph. README.md has the task; `niclab grade 16-app` grades this file."""

import hashlib
from collections import Counter

from niclab.graph import ANY, App, Link

IPV4, TCP, UDP = b"\x08\x00", 6, 17
NO_FLOW, BUSY = "no flow", "server is busy"  # the reasons to give for a drop


def flow_of(frame: bytes) -> bytes | None:
    """Bytes that are equal for the frames of one flow and for no others, or None if the frame has no flow."""
    # solution: step 2: join the fields that make a flow
    ip = frame[14:]
    if frame[12:14] != IPV4 or len(ip) < 20 or ip[0] >> 4 != 4:
        return None
    header, length = 4 * (ip[0] & 15), int.from_bytes(ip[2:4])
    if not 20 <= header <= length <= len(ip):
        return None
    hosts = ip[12:20] + ip[9:10]
    # Later fragments have no ports, so the first must do without them too.
    if ip[9] not in (TCP, UDP) or int.from_bytes(ip[6:8]) & 0x3FFF:
        return hosts
    return hosts + ip[header : header + 4] if length >= header + 4 else None
    # end solution


class Balancer(App):
    """Spreads the flows that come from clients over servers. Each output leads to one server."""

    inputs = ("clients",)
    outputs = ANY
    patient = False  # the engine calls push() whether or not the outputs have room

    def __init__(self, backlog: int = 32) -> None:
        self.backlog = backlog  # for step 6

    def push(self, link: Link) -> None:
        """The engine calls this in each round in which packets wait on `link`."""
        # solution: step 1: forward what waits on the link
        flows = [flow_of(frame) for frame in link.frames()]
        link.drop([flow is None for flow in flows], NO_FLOW)
        # One entry for each packet on the link. Whenever packets leave, so do their entries.
        servers = [self._choose(flow) for flow in flows if flow is not None]
        for name, output in self.output.items():
            room = output.room()
            ours = [at for at, server in enumerate(servers) if server == name]
            going = set(ours[:room])
            link.forward(output, [at in going for at in range(len(servers))])
            servers = [server for at, server in enumerate(servers) if at not in going]
        waiting: Counter[str] = Counter()
        excess = []
        for server in servers:
            excess.append(waiting[server] >= self.backlog)
            waiting[server] += 1
        link.drop(excess, BUSY)
        # end solution

    # solution:
    def _choose(self, flow: bytes) -> str:
        """Rendezvous hashing: each server draws a lot for the flow, and no lot depends on who else draws."""
        return max(self.output, key=lambda name: hashlib.blake2b(flow + name.encode()).digest())

    # end solution
