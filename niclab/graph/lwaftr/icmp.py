"""The ICMP errors of an lwAFTR, as IP packets without an Ethernet header."""

import struct

ICMP, ICMPV6, HOP_LIMIT = 1, 58, 64
UNREACHABLE, TIME_EXCEEDED = 3, 11
HOST, FRAGMENTATION_NEEDED = 1, 4  # codes of UNREACHABLE
ERRORS = (3, 4, 5, 11, 12)
V6_UNREACHABLE, V6_TOO_BIG, V6_FAILED_POLICY = 1, 2, 5
V6_MIN_MTU = 1280


def checksum(data: bytes) -> bytes:
    """RFC 1071. A sum with end-around carry is a remainder modulo 0xFFFF."""
    return (-int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


def deserves_error(datagram: bytes) -> bool:
    """Not an error itself, a later fragment, or from or to no single host (RFC 1812, 4.3.2.7)."""
    header = 4 * (datagram[0] & 15)
    is_error = datagram[9] == ICMP and (len(datagram) <= header or datagram[header] in ERRORS)
    later_fragment = int.from_bytes(datagram[6:8]) & 0x1FFF
    unicast = datagram[12] not in (0, 127) and datagram[12] < 224 and datagram[16] < 224
    return unicast and not is_error and not later_fragment


def error_v4(source: bytes, datagram: bytes, kind: int, code: int, mtu: int = 0) -> bytes:
    """For the sender of `datagram`. It quotes as much as fits 576 bytes (RFC 1812, 4.3.2.3)."""
    rest = mtu.to_bytes(4) + datagram[: 576 - 28]
    message = bytes([kind, code]) + checksum(bytes([kind, code]) + rest) + rest
    start = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(message), 0, 0x4000, HOP_LIMIT, ICMP)
    addresses = source + datagram[12:16]
    return start + checksum(start + addresses) + addresses + message


def error_v6(source: bytes, packet: bytes, kind: int, code: int) -> bytes:
    """For the sender of `packet`. It quotes as much as fits the smallest MTU (RFC 4443, 2.4)."""
    rest = bytes(4) + packet[: V6_MIN_MTU - 48]
    addresses, length = source + packet[8:24], 4 + len(rest)
    pseudo_header = addresses + struct.pack("!II", length, ICMPV6)
    message = bytes([kind, code]) + checksum(pseudo_header + bytes([kind, code]) + rest) + rest
    return struct.pack("!IHBB", 6 << 28, length, ICMPV6, HOP_LIMIT) + addresses + message
