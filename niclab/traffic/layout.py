"""Asking Scapy, once, where a packet's fields are and which bytes each of its checksums covers."""

import difflib
import re
from typing import Any, NamedTuple

from niclab.traffic.errors import TrafficError

# What Scapy works out when it is left as None, and must work out anew when a packet changes its size.
_DERIVED = {"IP": "len chksum", "IPv6": "plen", "UDP": "len chksum", "TCP": "chksum", "ICMP": "chksum"}
_ADDRESSES = {"IP": range(12, 20), "IPv6": range(8, 40)}  # The part of a pseudo-header that can vary.


class Place(NamedTuple):
    """Where a field lies, in bits from the start of the frame."""

    start: int
    bits: int

    @property
    def bytes(self) -> range:
        return range(self.start // 8, (self.start + self.bits + 7) // 8)


class Checksum(NamedTuple):
    layer: str
    offset: int
    covers: tuple[range, ...]
    known: bool  # Whether it is the Internet checksum (RFC 1071) of just those bytes.

    def includes(self, offset: int) -> bool:
        return any(offset in part for part in self.covers)


def layers_of(packet: Any) -> list[Any]:
    return list(packet.iterpayloads())


def name_of(layer: Any) -> str:
    return type(layer).__name__


def checked(template: Any) -> Any:
    """A copy of a Scapy packet or of a frame's bytes, with lengths and checksums left for Scapy to fill."""
    from scapy.layers import inet, inet6  # noqa: F401  # so that bytes are dissected past Ethernet
    from scapy.layers.l2 import Ether
    from scapy.packet import Padding

    if isinstance(template, bytes | bytearray) and len(template) >= 14:
        template = Ether(bytes(template))
    if not isinstance(template, Ether):
        raise TrafficError(
            f"a template is a Scapy packet that starts with Ether(), or its bytes, not {name_of(template)}"
        )
    packet: Any = template.copy()
    # Scapy would ask the host's own network for addresses that are left out.
    for field, address in (("src", "02:00:00:00:00:01"), ("dst", "02:00:00:00:00:02")):
        for layer in layers_of(packet):
            if isinstance(layer, Ether) and layer.fields.get(field) is None:
                setattr(layer, field, address)
    if Padding in packet:
        packet[Padding].underlayer.remove_payload()
    packet = next(iter(packet))  # Fixes Scapy's own random values and ranges at their first.
    for layer in layers_of(packet):
        derived = "cksum" if name_of(layer).startswith("ICMPv6") else _DERIVED.get(name_of(layer), "")
        for field in derived.split():
            none_wanted = (name_of(layer), field) == ("UDP", "chksum") and layer.chksum == 0
            if field in layer.fields and not none_wanted:
                delattr(layer, field)
        layer.raw_packet_cache = None
    return packet


class Layout:
    """Of one packet, at the size that it has."""

    def __init__(self, packet: Any) -> None:
        self.frame = bytes(packet)
        self._layers = layers_of(packet)
        self._starts = [len(self.frame) - len(bytes(layer)) for layer in self._layers]

    def find(self, name: str | tuple[int, int]) -> Place:
        """`IP.src`; `IP:2.src` for the second IP header; or an offset and a length in bytes."""
        if isinstance(name, tuple):
            offset, length = name
            if not 0 <= offset < offset + length <= len(self.frame):
                raise TrafficError(f"{length} bytes at {offset} lie outside a frame of {len(self.frame)}")
            return Place(8 * offset, 8 * length)
        match = re.fullmatch(r"(\w+)(?::([1-9]\d*))?\.(\w+)", name.strip())
        if not match:
            raise TrafficError(f"{name!r} names no field. Write Scapy's layer and field, as in IP.src")
        kinds = [name_of(layer) for layer in self._layers]
        indices = [index for index, kind in enumerate(kinds) if kind.lower() == match[1].lower()]
        if len(indices) < (nth := int(match[2] or 1)):
            raise TrafficError(f"{name}: the template has no such layer. It is {'/'.join(kinds)}")
        places = self._fields(indices[nth - 1])
        if not places.get(match[3], Place(0, 0)).bits:
            names = [field for field, place in places.items() if place.bits]
            near = difflib.get_close_matches(match[3], names, n=1) or names
            raise TrafficError(f"{name}: {match[1]} has no such field. Did you mean {' or '.join(near)}?")
        return places[match[3]]

    def _fields(self, index: int) -> dict[str, Place]:
        """Build a header as Scapy does, a field at a time, and see how much each one adds."""
        layer, built, position, places = self._layers[index], b"", 0, {}
        for field in layer.fields_desc:
            built = field.addfield(layer, built, layer.getfieldval(field.name))
            # In the middle of a byte, Scapy holds the whole bytes and the count of bits that are pending.
            end = 8 * len(built[0]) + built[1] if isinstance(built, tuple) else 8 * len(built)
            places[field.name] = Place(8 * self._starts[index] + position, end - position)
            position = end
        return places

    def checksums(self) -> list[Checksum]:
        """Innermost first, since an outer one covers the inner."""
        found = []
        addresses, plain = range(0), True
        for index, (layer, start) in enumerate(zip(self._layers, self._starts, strict=True)):
            kind, places = name_of(layer), self._fields(index)
            rest = range(start, len(self.frame))
            if kind in _ADDRESSES:
                addresses = range(start + _ADDRESSES[kind].start, start + _ADDRESSES[kind].stop)
                plain = True
            elif kind in ("IPv6ExtHdrRouting", "IPv6ExtHdrSegmentRouting"):
                plain = False  # The pseudo-header then has the route's last address.
            place = places.get("chksum") or places.get("cksum")
            if not place or not place.bits or (kind == "UDP" and layer.chksum == 0):
                continue
            if kind == "IP":
                covers: tuple[range, ...] = (range(start, start + 4 * (self.frame[start] & 0x0F)),)
            else:
                covers = (rest,) if kind in ("ICMP", "GRE") else (addresses, rest)
            usual = kind in _DERIVED or kind == "GRE" or kind.startswith("ICMPv6")
            known = usual and start % 2 == 0 and (plain or addresses not in covers)
            found.append(Checksum(kind, place.start // 8, covers, known))
        return found[::-1]
