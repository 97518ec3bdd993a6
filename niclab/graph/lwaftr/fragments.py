"""IPv6 fragments (RFC 8200, 4.5). A full-size datagram and 40 more bytes fit no Ethernet frame."""

import struct
from dataclasses import dataclass, field

from pydriver.pool import MAX_FRAME

FRAGMENT, HEADER = 44, 40
LONGEST_PAYLOAD = MAX_FRAME - 14 - HEADER
MAX_UNFINISHED, MAX_PIECES, PATIENCE = 1024, 16, 60 * 10**9


def split(packet: bytes, mtu: int, identification: int) -> list[bytes]:
    payload, step = packet[HEADER:], (mtu - HEADER - 8) // 8 * 8
    fragments = []
    for offset in range(0, len(payload), step):
        piece, more = payload[offset : offset + step], offset + step < len(payload)
        header = packet[:4] + struct.pack("!HB", 8 + len(piece), FRAGMENT) + packet[7:HEADER]
        fragments.append(header + struct.pack("!BxHI", packet[6], offset | more, identification) + piece)
    return fragments


@dataclass
class _Unfinished:
    since: int
    header: bytes = b""
    length: int | None = None  # known once the last fragment is here
    pieces: dict[int, bytes] = field(default_factory=dict)


class Reassembler:
    """It keeps copies, and only so many, so fragments that never add up cost no buffers."""

    def __init__(self) -> None:
        self.abandoned = 0  # packets whose fragments overlapped, were too long, or did not all come
        self._unfinished: dict[bytes, _Unfinished] = {}  # oldest first

    def add(self, fragment: bytes, now: int) -> bytes | None:
        """The whole packet, if this was all that it lacked."""
        self._expire(now)
        protocol, place, _ = struct.unpack_from("!BxHI", fragment, HEADER)
        offset, piece = place & ~7, fragment[HEADER + 8 :]
        key = fragment[8:HEADER] + fragment[HEADER + 4 : HEADER + 8]
        packet = self._unfinished.setdefault(key, _Unfinished(now))
        if packet.pieces.get(offset) == piece:
            return None  # the network has duplicated it
        end = offset + len(piece)
        overlaps = any(at < end and offset < at + len(other) for at, other in packet.pieces.items())
        if overlaps or not piece or end > LONGEST_PAYLOAD or len(packet.pieces) == MAX_PIECES:
            self._abandon(key)  # An overlap could put other ports in place of those checked (RFC 5722).
            return None
        packet.pieces[offset] = piece
        if offset == 0:
            packet.header = fragment[:6] + bytes([protocol]) + fragment[7:HEADER]
        if not place & 1:
            packet.length = end
        payload = b"".join(packet.pieces[at] for at in sorted(packet.pieces))
        last = max(packet.pieces)
        if not len(payload) == packet.length == last + len(packet.pieces[last]):
            return None
        del self._unfinished[key]
        return packet.header[:4] + len(payload).to_bytes(2) + packet.header[6:] + payload

    def _expire(self, now: int) -> None:
        while self._unfinished:
            key, oldest = next(iter(self._unfinished.items()))
            if len(self._unfinished) <= MAX_UNFINISHED and now - oldest.since < PATIENCE:
                return
            self._abandon(key)

    def _abandon(self, key: bytes) -> None:
        del self._unfinished[key]
        self.abandoned += 1
