# cython: language_level=3, auto_pickle=False
"""The lwAFTR's data plane (RFC 7596, 6.2).

Subscribers have only IPv6. Each reaches the IPv4 Internet through a softwire, which is IPv4 inside IPv6,
from its router (the B4) to here. Many share one IPv4 address, each with its own set of ports. The B4 does
the NAT, so all that is left for us is one lookup a packet, and no state for a connection.

Whatever is rare, such as errors to report and fragments, goes to methods that `slow_path.py` provides.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from niclab.graph.engine cimport App
from niclab.graph.link cimport Link
from niclab.graph.lwaftr.table cimport Table
from pydriver.pool cimport RawPacket, packet_insert, packet_remove

cdef enum:
    ETHERNET = 14  # the sizes of headers
    IPV6 = 40
    IPV4 = 20

cdef enum:         # offsets in an IPv4 header
    TOS = 1
    TOTAL_LENGTH = 2
    FLAGS = 6
    TTL = 8
    PROTOCOL = 9
    CHECKSUM = 10
    SOURCE = 12
    DESTINATION = 16

cdef enum:         # offsets in an IPv6 header
    PAYLOAD_LENGTH = 4
    NEXT_HEADER = 6
    HOP_LIMIT = 7
    SOURCE6 = 8
    DESTINATION6 = 24

cdef enum:         # protocols
    ICMP = 1
    IP_IN_IP = 4
    TCP = 6
    UDP = 17
    DCCP = 33
    OPTIONS = 60
    SCTP = 132
    UDP_LITE = 136

cdef enum:
    NO_PORT = -1


cdef inline int get16(const uint8_t *at) noexcept:
    return at[0] << 8 | at[1]


cdef inline uint32_t get32(const uint8_t *at) noexcept:
    return <uint32_t>get16(at) << 16 | get16(at + 2)


cdef inline void put16(uint8_t *at, int value) noexcept:
    at[0], at[1] = <uint8_t>(value >> 8), <uint8_t>value


cdef inline int header_size(const uint8_t *ip) noexcept:
    return 4 * (ip[0] & 15)


cdef inline uint32_t address_of(const uint8_t *ip, bint at_source) noexcept:
    return get32(ip + (SOURCE if at_source else DESTINATION))


cdef inline int folded(uint32_t total) noexcept:
    total = (total & 0xFFFF) + (total >> 16)
    return (total + (total >> 16)) & 0xFFFF


cdef inline void change16(uint8_t *ip, int offset, int value) noexcept:
    """Change one word of a header, and its checksum with it (RFC 1624, equation 3)."""
    cdef uint32_t total = (get16(ip + CHECKSUM) ^ 0xFFFF) + (get16(ip + offset) ^ 0xFFFF) + value
    put16(ip + offset, value)
    put16(ip + CHECKSUM, folded(total) ^ 0xFFFF)


cdef bint is_ipv4(const uint8_t *ip, int available) noexcept:
    """The checks that every router makes (RFC 1812, 5.2.2)."""
    cdef uint32_t total = 0
    cdef int word
    if available < IPV4 or ip[0] >> 4 != 4:
        return False
    if not IPV4 <= header_size(ip) <= get16(ip + TOTAL_LENGTH) <= available:
        return False
    for word in range(header_size(ip) >> 1):
        total += get16(ip + 2 * word)
    return folded(total) == 0xFFFF


cdef int port_of(const uint8_t *ip, int length, bint at_source, bint quoted) noexcept:
    """The subscriber's port in a datagram of which `length` bytes are here."""
    cdef const uint8_t *payload = ip + header_size(ip)
    length -= header_size(ip)
    # Only a first fragment has ports, and it is of no use alone. In a quotation it is all that is needed.
    if length < 8 or get16(ip + FLAGS) & (0x1FFF if quoted else 0x3FFF):
        return NO_PORT
    if ip[PROTOCOL] in (TCP, UDP, DCCP, SCTP, UDP_LITE):
        return get16(payload if at_source else payload + 2)
    if ip[PROTOCOL] != ICMP:
        return NO_PORT
    if payload[0] in (0, 8):  # An echo's identifier stands in for a port (RFC 7596, 8.1).
        return get16(payload + 4)
    # An error quotes a datagram that went the other way, so the subscriber is at its other end.
    cdef const uint8_t *inner = payload + 8
    if quoted or payload[0] not in (3, 11, 12) or length < 8 + IPV4 or header_size(inner) < IPV4:
        return NO_PORT
    if address_of(inner, not at_source) != address_of(ip, at_source):
        return NO_PORT
    return port_of(inner, length - 8, not at_source, True)


cdef class FastPath(App):
    inputs = outputs = ("v4", "v6")  # the Internet's side, and the subscribers'
    patient = False                  # like a router, it drops what a full output cannot take

    cdef readonly Table table
    cdef readonly int mtu            # of the IPv6 side
    cdef public bint hairpinning
    cdef readonly uint64_t encapsulated, decapsulated, hairpinned
    cdef uint8_t address[16]
    cdef uint8_t to_v4[ETHERNET]     # the Ethernet header for each side
    cdef uint8_t to_v6[ETHERNET]
    cdef Link v4_out, v6_out

    def _set_up(self, Table table not None, bytes address, bytes to_v4, bytes to_v6, int mtu):
        self.table, self.mtu = table, mtu
        self.address, self.to_v4, self.to_v6 = list(address), list(to_v4), list(to_v6)

    def start(self):
        if self.table is None:
            raise TypeError("a subclass of LwAftr must call super().__init__()")
        self.v4_out, self.v6_out = self.output["v4"], self.output["v6"]

    cpdef push(self, Link link):
        cdef bint from_internet = link.port == "v4"
        while link.front():
            if from_internet:
                self.from_internet(link, link.front())
            else:
                self.from_softwire(link, link.front())

    # Each of these ends by forwarding or dropping the link's front packet.

    cdef int from_internet(self, Link link, RawPacket *packet) except -1:
        cdef uint8_t *ip = packet.data + ETHERNET
        if get16(packet.data + 12) != 0x0800:
            return link.drop_front("not IPv4")
        if not is_ipv4(ip, packet.length - ETHERNET):
            return link.drop_front("bad IPv4 header")
        packet.length = ETHERNET + get16(ip + TOTAL_LENGTH)  # Ethernet's padding stays out of the tunnel
        return self.encapsulate(link, packet, &self.encapsulated)

    cdef int encapsulate(self, Link link, RawPacket *packet, uint64_t *counter) except -1:
        cdef uint8_t *ip = packet.data + ETHERNET
        cdef int length = packet.length - ETHERNET, tos = ip[TOS]
        cdef int port = port_of(ip, length, False, False)
        cdef uint8_t *b4 = self.table.b4(get32(ip + DESTINATION), port)
        if b4 == NULL:
            return self.refuse(link, "no binding" if port != NO_PORT else "no port to look up")
        if ip[TTL] <= 1:
            return self.refuse(link, "TTL ran out")
        if IPV6 + length > self.mtu and ip[FLAGS] & 0x40:  # Don't Fragment (RFC 2473, 7.2)
            return self.refuse(link, "too big")
        change16(ip, TTL, get16(ip + TTL) - 0x100)
        if not packet_insert(packet, ETHERNET, IPV6):
            return link.drop_front("too long for a buffer")

        cdef uint8_t *ip6 = packet.data + ETHERNET
        memcpy(packet.data, self.to_v6, ETHERNET)
        put16(ip6, 6 << 12 | tos << 4)  # The traffic class is the datagram's (RFC 6333, 7.1).
        put16(ip6 + 2, 0)
        put16(ip6 + PAYLOAD_LENGTH, length)
        ip6[NEXT_HEADER], ip6[HOP_LIMIT] = IP_IN_IP, 64
        memcpy(ip6 + SOURCE6, self.address, 16)
        memcpy(ip6 + DESTINATION6, b4, 16)
        counter[0] += 1
        if IPV6 + length > self.mtu:
            self._fragment(ip6[:IPV6 + length])
            return link.drop_front(None)
        return link.forward_front(self.v6_out)

    cdef int from_softwire(self, Link link, RawPacket *packet) except -1:
        cdef uint8_t *ip6 = packet.data + ETHERNET
        if get16(packet.data + 12) != 0x86DD:
            return link.drop_front("not IPv6")
        cdef int end = IPV6 + get16(ip6 + PAYLOAD_LENGTH)
        if ETHERNET + end > <int>packet.length or ip6[0] >> 4 != 6:
            return link.drop_front("bad IPv6 header")
        if memcmp(ip6 + DESTINATION6, self.address, 16):
            return link.drop_front("not for this lwAFTR")
        cdef int outer = IPV6, protocol = ip6[NEXT_HEADER]
        if protocol == OPTIONS and end >= IPV6 + 8:  # Linux sends an encapsulation limit (RFC 2473, 5.1).
            outer, protocol = IPV6 + 8 + 8 * ip6[IPV6 + 1], ip6[IPV6]
        if protocol != IP_IN_IP:
            whole = self._not_a_tunnel_packet(ip6[:end])
            if isinstance(whole, bytes):  # It was the last fragment, and its buffer now takes them all.
                link.batch[0] = packet.data[:ETHERNET] + whole
                return 0
            return link.drop_front(whole)

        cdef uint8_t *ip = ip6 + outer
        if not is_ipv4(ip, end - outer):
            return link.drop_front("bad IPv4 header")
        cdef int length = get16(ip + TOTAL_LENGTH)
        # Without this check, any subscriber could send from another's address and ports.
        cdef uint8_t *b4 = self.table.b4(get32(ip + SOURCE), port_of(ip, length, True, False))
        if b4 == NULL or memcmp(b4, ip6 + SOURCE6, 16):
            self._report_policy(ip6[:end])
            return link.drop_front("not the sender's address and port")

        if ip6[1] & 0x30 == 0x30:  # Congestion in the tunnel must reach the receiver (RFC 6040, 4.2).
            if not ip[TOS] & 3:
                return link.drop_front("congestion")
            change16(ip, 0, get16(ip) | 3)
        elif ip6[1] & 0x30 == 0x10 and ip[TOS] & 3 == 2:  # and so must the milder mark, ECT(1)
            change16(ip, 0, get16(ip) ^ 3)
        packet_remove(packet, ETHERNET, outer)
        packet.length, ip = ETHERNET + length, packet.data + ETHERNET
        if self.hairpinning and self.table.address(get32(ip + DESTINATION)):
            return self.encapsulate(link, packet, &self.hairpinned)
        if ip[TTL] <= 1:
            return self.refuse(link, "TTL ran out")
        change16(ip, TTL, get16(ip + TTL) - 0x100)
        memcpy(packet.data, self.to_v4, ETHERNET)
        self.decapsulated += 1
        return link.forward_front(self.v4_out)

    cdef int refuse(self, Link link, str reason) except -1:
        cdef RawPacket *packet = link.front()
        self._report(packet.data[ETHERNET:packet.length], reason)
        return link.drop_front(reason)

    def _owner(self, bytes datagram not None, bint at_source):
        """The B4 at one end of a datagram, which may be a quotation that was cut short."""
        cdef const uint8_t *ip = datagram
        cdef uint8_t *b4 = NULL
        if len(datagram) >= IPV4 and ip[0] >> 4 == 4 and header_size(ip) >= IPV4:
            port = port_of(ip, len(datagram), at_source, False)
            b4 = self.table.b4(address_of(ip, at_source), port)
        return b4[:16] if b4 else None
