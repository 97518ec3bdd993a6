"""The lwAFTR's settings, and what it does too seldom to need compiling: ICMP and fragments."""

import random
import struct

from niclab.graph.errors import GraphError
from niclab.graph.lwaftr import fragments, icmp
from niclab.graph.lwaftr.bindings import BindingTable, ipv4_number, ipv6_bytes
from niclab.graph.lwaftr.fast_path import FastPath
from niclab.graph.lwaftr.fragments import HEADER
from pydriver.nic import mac_bytes
from pydriver.pool import MAX_FRAME

ADDRESS = "2001:db8::1"
IPV4 = "192.0.0.1"  # an AFTR's well-known address (RFC 6333, 6.5)
MAC = "02:00:00:00:75:96"
EVERYONE = "ff:ff:ff:ff:ff:ff"
IP_IN_IP, OPTIONS = 4, 60


class LwAftr(FastPath):
    """Joins the IPv4 Internet, on the ports `v4`, to subscribers' softwires, on the ports `v6`.

    address      its end of every softwire
    ipv4         the source of its ICMPv4 errors
    mac          the source of its frames, which go to `v4_next_hop` and `v6_next_hop`
    mtu          of the IPv6 side
    hairpinning  whether what one subscriber sends to another turns round here
    icmp_rate    how many ICMP errors it sends in a second at most; 0 for none
    """

    def __init__(
        self,
        table: BindingTable,
        address: str = ADDRESS,
        *,
        ipv4: str = IPV4,
        mac: str = MAC,
        v4_next_hop: str = EVERYONE,
        v6_next_hop: str = EVERYONE,
        mtu: int = 1500,
        hairpinning: bool = True,
        icmp_rate: int = 100,
    ) -> None:
        if not isinstance(table, BindingTable):
            raise TypeError("LwAftr takes a table, such as BindingTable.load('bindings.csv')")
        if not icmp.V6_MIN_MTU <= mtu <= MAX_FRAME - 14:
            raise GraphError(f"the IPv6 side's MTU is {icmp.V6_MIN_MTU} to {MAX_FRAME - 14}, not {mtu}.")
        self._address, self._ipv4 = ipv6_bytes(address), ipv4_number(ipv4).to_bytes(4)
        self._to_v4 = mac_bytes(v4_next_hop) + mac_bytes(mac) + b"\x08\x00"
        self._to_v6 = mac_bytes(v6_next_hop) + mac_bytes(mac) + b"\x86\xdd"
        self._set_up(table, self._address, self._to_v4, self._to_v6, mtu)
        self.hairpinning, self.icmp_rate = hairpinning, icmp_rate
        self.errors_sent = self.fragmented = self.reassembled = 0
        self._reassembler = fragments.Reassembler()
        self._window_start = self._errors_in_window = 0

    def figures(self) -> dict[str, int]:
        return {
            "encapsulated": self.encapsulated,
            "decapsulated": self.decapsulated,
            "hairpinned": self.hairpinned,
            "ICMP errors": self.errors_sent,
            "fragmented": self.fragmented,
            "reassembled": self.reassembled,
            "not reassembled": self._reassembler.abandoned,
        }

    # What the fast path calls

    def _report(self, datagram: bytes, reason: str) -> None:
        """Tell a datagram's sender why it was dropped."""
        if reason == "TTL ran out":
            self._send_v4_error(datagram, icmp.TIME_EXCEEDED, 0)
        elif reason == "too big":
            self._send_v4_error(datagram, icmp.UNREACHABLE, icmp.FRAGMENTATION_NEEDED, self.mtu - HEADER)
        elif reason == "no binding" and datagram[9] != icmp.ICMP:  # which is just discarded (RFC 7596, 8.1)
            self._send_v4_error(datagram, icmp.UNREACHABLE, icmp.HOST)

    def _report_policy(self, packet: bytes) -> None:
        unicast = packet[8] != 0xFF and any(packet[8:24])
        if unicast and self._may_send_error():
            error = icmp.error_v6(self._address, packet, icmp.V6_UNREACHABLE, icmp.V6_FAILED_POLICY)
            self.output["v6"].put([self._to_v6 + error])

    def _fragment(self, packet: bytes) -> None:
        """The tunnel's packet is cut up, and not the datagram inside it (RFC 6333, 6.3)."""
        pieces = fragments.split(packet, self.mtu, random.getrandbits(32))
        self.output["v6"].put([self._to_v6 + piece for piece in pieces])
        self.fragmented += 1

    def _not_a_tunnel_packet(self, packet: bytes) -> bytes | str | None:
        """Returns a packet that is now whole, or why this one is dropped, or None if it was of use."""
        if packet[6] == OPTIONS and len(packet) >= HEADER + 8:  # Linux repeats them before each fragment.
            rest = packet[HEADER + 8 + 8 * packet[HEADER + 1] :]
            packet = packet[:4] + struct.pack("!HB", len(rest), packet[HEADER]) + packet[7:HEADER] + rest
        if packet[6] == fragments.FRAGMENT and len(packet) >= HEADER + 8:
            whole = self._reassembler.add(packet, self.now)
            self.reassembled += whole is not None
            return whole
        if packet[6] == icmp.ICMPV6 and self._relay(packet):
            return None
        return "not IPv4 in IPv6"

    # ICMP

    def _relay(self, packet: bytes) -> bool:
        """An error from inside a softwire is passed on to the datagram's sender (RFC 2473, 8.3)."""
        message = packet[HEADER:]
        outer, datagram = message[8 : 8 + HEADER], message[8 + HEADER :]
        b4 = self._owner(datagram, False)
        if b4 is None or message[0] not in range(1, 5) or outer[6] != IP_IN_IP:
            return False
        pseudo_header = packet[8:HEADER] + struct.pack("!II", len(message), icmp.ICMPV6)
        if outer[8:] != self._address + b4 or any(icmp.checksum(pseudo_header + message)):
            return False
        if message[0] != icmp.V6_TOO_BIG:
            self._send_v4_error(datagram, icmp.UNREACHABLE, icmp.HOST)
        elif datagram[6] & 0x40:
            mtu = min(max(int.from_bytes(message[4:8]), icmp.V6_MIN_MTU), self.mtu)
            self._send_v4_error(datagram, icmp.UNREACHABLE, icmp.FRAGMENTATION_NEEDED, mtu - HEADER)
        return True

    def _send_v4_error(self, datagram: bytes, kind: int, code: int, mtu: int = 0) -> None:
        if not icmp.deserves_error(datagram) or not self._may_send_error():
            return
        error = icmp.error_v4(self._ipv4, datagram, kind, code, mtu)
        if b4 := self._owner(datagram, True):  # The sender is a subscriber.
            outer = struct.pack("!IHBB", 6 << 28, len(error), IP_IN_IP, icmp.HOP_LIMIT) + self._address + b4
            self.output["v6"].put([self._to_v6 + outer + error])
        else:
            self.output["v4"].put([self._to_v4 + error])

    def _may_send_error(self) -> bool:
        """Without a limit, anyone could have us flood a third party (RFC 7596, 9)."""
        if self.now - self._window_start >= 10**9:
            self._window_start, self._errors_in_window = self.now, 0
        if self._errors_in_window >= self.icmp_rate:
            return False
        self._errors_in_window += 1
        self.errors_sent += 1
        return True
