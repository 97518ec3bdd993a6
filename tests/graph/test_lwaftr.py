"""The lwAFTR. Scapy makes what goes in, and what should come out, checksums included."""

import ipaddress

import pytest
from graph_rig import Rig, in_use
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, TCP, UDP, IPOption_NOP, fragment
from scapy.layers.inet6 import (
    HBHOptUnknown,
    ICMPv6DestUnreach,
    ICMPv6PacketTooBig,
    ICMPv6TimeExceeded,
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    defragment6,
    fragment6,
)
from scapy.layers.l2 import Ether

import niclab
from niclab.graph import BindingTable, LwAftr

AFTR, OWN = "2001:db8::af", "192.0.0.1"
SHARED, WHOLE, SERVER = "198.51.100.1", "198.51.100.2", "203.0.113.9"
ALICE, BOB, CAROL = "2001:db8::a", "2001:db8::b", "2001:db8::c"  # ports 1024-2047, 2048-3071, and all
MAC, HOP4, HOP6 = "02:00:00:00:00:01", "02:00:00:00:00:04", "02:00:00:00:00:06"
ARRIVING, TO_V4, TO_V6 = Ether(src=HOP4, dst=MAC), Ether(src=MAC, dst=HOP4), Ether(src=MAC, dst=HOP6)


def make(lab, kind=LwAftr, **options):
    table = BindingTable()
    table.add(SHARED, ALICE, 1, 6)
    table.add(SHARED, BOB, 2, 6)
    table.add(WHOLE, CAROL)
    app = kind(table, AFTR, mac=MAC, v4_next_hop=HOP4, v6_next_hop=HOP6, **options)
    return Rig(lab, app, ["v4", "v6"], ["v4", "v6"])


@pytest.fixture(scope="module")
def lab():
    with niclab.connect(private=True) as lab:
        yield lab


@pytest.fixture
def rig(lab):
    rig = make(lab)
    yield rig
    assert in_use(lab) == 0
    rig.graph.close()


def down(port=1500, to=SHARED, data=b"hello", **fields):
    return IP(src=SERVER, dst=to, **fields) / UDP(sport=53, dport=port) / data


def up(port=1500, to=SERVER, dport=53, data=b"hello", **fields):
    return IP(src=SHARED, dst=to, **fields) / UDP(sport=port, dport=dport) / data


def hop(datagram):
    routed = datagram.copy()
    routed.ttl -= 1
    return routed


def tunnelled(b4, datagram):
    return bytes(TO_V6 / IPv6(src=AFTR, dst=b4, tc=datagram.tos) / datagram)


def from_b4(b4, datagram, **fields):
    return ARRIVING / IPv6(src=b4, dst=AFTR, **fields) / datagram


def error(about, **fields):
    return IP(src=OWN, dst=about.src, id=0, flags="DF") / ICMP(**fields) / bytes(about)[:548]


@pytest.mark.parametrize(
    ("b4", "datagram"),
    [
        (ALICE, down(1024)),
        (ALICE, down(2047, tos=0xB9, flags="DF", data=bytes(1432))),
        (BOB, down(2048, options=[IPOption_NOP()] * 8)),
        (BOB, IP(src=SERVER, dst=SHARED, ttl=2) / TCP(sport=1500, dport=3071)),
        (BOB, IP(src=SERVER, dst=SHARED) / ICMP(type="echo-reply", id=2500)),
        (ALICE, IP(src=SERVER, dst=SHARED) / ICMP(type="echo-request", id=1500)),
        (ALICE, IP(src=SERVER, dst=SHARED) / ICMP(type=3, code=3) / bytes(up(1500, dport=2500))[:28]),
        (BOB, IP(src=SERVER, dst=SHARED) / ICMP(type=11) / IP(src=SHARED, dst=SERVER) / ICMP(id=2500)),
        (CAROL, IP(src=SERVER, dst=WHOLE, proto=47)),
        (CAROL, fragment(down(to=WHOLE, data=bytes(99)), 64)[1]),
    ],
)
def test_from_the_internet_to_the_owner_of_the_port(rig, b4, datagram):
    padded = bytes(ARRIVING / datagram).ljust(60, b"\0")
    assert rig.push("v4", [padded]) == {"v6": [tunnelled(b4, hop(datagram))]}


@pytest.mark.parametrize(
    ("b4", "datagram"),
    [
        (ALICE, up(1024, options=[IPOption_NOP()] * 4)),
        (BOB, IP(src=SHARED, dst=SERVER) / ICMP(id=2500)),
        (BOB, IP(src=SHARED, dst=SERVER) / ICMP(type=3, code=3) / down(2500)),
        (CAROL, IP(src=WHOLE, dst=SERVER, proto=47)),
    ],
)
def test_from_a_subscriber_to_the_internet(rig, b4, datagram):
    limit = IPv6ExtHdrDestOpt(options=[HBHOptUnknown(otype=4, optdata=b"\4")])
    frames = [from_b4(b4, datagram), from_b4(b4, limit / datagram)]
    assert rig.push("v6", frames) == {"v4": [bytes(TO_V4 / hop(datagram))] * 2}


def test_hairpinning_can_be_switched_off(rig):
    datagram = up(1500, SHARED, 2500)
    assert rig.push("v6", [from_b4(ALICE, datagram)]) == {"v6": [tunnelled(BOB, hop(datagram))]}
    rig.app.hairpinning = False
    assert rig.push("v6", [from_b4(ALICE, datagram)]) == {"v4": [bytes(TO_V4 / hop(datagram))]}
    assert (rig.app.hairpinned, rig.app.decapsulated, rig.app.encapsulated) == (1, 1, 0)


def test_congestion_in_the_softwire_is_passed_on(rig):
    frames = [from_b4(ALICE, up(tos=tos), tc=3) for tos in (2, 0)]
    assert rig.push("v6", frames) == {"v4": [bytes(TO_V4 / hop(up(tos=3)))]}
    frames = [from_b4(ALICE, up(tos=tos), tc=1) for tos in (0, 2, 3)]
    assert rig.push("v6", frames) == {"v4": [bytes(TO_V4 / hop(up(tos=tos))) for tos in (0, 1, 3)]}


def test_a_subclass_may_look_at_the_headers_first(lab):
    class Curious(LwAftr):
        def push(self, link):
            assert link.batch.headers[0, 23] == 17
            super().push(link)

    rig = make(lab, Curious)
    assert rig.push("v4", [ARRIVING / down()]) == {"v6": [tunnelled(ALICE, hop(down()))]}
    rig.graph.close()


@pytest.mark.parametrize(("b4", "port"), [(BOB, 1500), (ALICE, 1023), ("2001:db9::a", 1500)])
def test_a_subscriber_cannot_send_from_anothers_port(rig, b4, port):
    frame = from_b4(b4, up(port, data=bytes(1400)))
    reply = TO_V6 / IPv6(src=AFTR, dst=b4) / ICMPv6DestUnreach(code=5) / bytes(frame[IPv6])[:1232]
    assert rig.push("v6", [frame]) == {"v6": [bytes(reply)]}


@pytest.mark.parametrize(
    ("datagram", "fields", "reason"),
    [
        (down(80), {"type": 3, "code": 1}, "no binding"),
        (down(to="198.51.100.3"), {"type": 3, "code": 1}, "no binding"),
        (down(ttl=1), {"type": 11}, "TTL ran out"),
        (down(ttl=0, data=b"even"), {"type": 11}, "TTL ran out"),
        (down(flags="DF", data=bytes(1433)), {"type": 3, "code": 4, "nexthopmtu": 1460}, "too big"),
    ],
)
def test_the_sender_is_told_why(rig, datagram, fields, reason):
    assert rig.push("v4", [ARRIVING / datagram]) == {"v4": [bytes(TO_V4 / error(datagram, **fields))]}
    assert rig.app.drops == {reason: 1}


@pytest.mark.parametrize(
    ("datagram", "fields"), [(up(ttl=1), {"type": 11}), (up(to=SHARED, dport=80), {"type": 3, "code": 1})]
)
def test_an_error_for_a_subscriber_goes_through_the_softwire(rig, datagram, fields):
    assert rig.push("v6", [from_b4(ALICE, datagram)]) == {"v6": [tunnelled(ALICE, error(datagram, **fields))]}


@pytest.mark.parametrize(
    ("side", "frame", "reason"),
    [
        ("v4", ARRIVING / down(chksum=1), "bad IPv4 header"),
        ("v4", ARRIVING / down(len=500), "bad IPv4 header"),
        ("v4", ARRIVING / down(ihl=4), "bad IPv4 header"),
        ("v4", from_b4(ALICE, up()), "not IPv4"),
        ("v4", ARRIVING / fragment(down(data=bytes(99)), 64)[0], "no port to look up"),
        ("v4", ARRIVING / IP(src=SERVER, dst=SHARED) / ICMP(id=80), "no binding"),
        ("v4", ARRIVING / IP(src=SERVER, dst=SHARED) / ICMP(type=3) / down(), "no port to look up"),
        ("v4", ARRIVING / IP(src=SERVER, dst=SHARED, ttl=1) / ICMP(type=3) / up(), "TTL ran out"),
        ("v4", ARRIVING / IP(src="224.0.0.1", dst=SHARED) / UDP(dport=80), "no binding"),
        ("v6", ARRIVING / up(), "not IPv6"),
        ("v6", from_b4(ALICE, up(), plen=500), "bad IPv6 header"),
        ("v6", from_b4(ALICE, up(chksum=1)), "bad IPv4 header"),
        ("v6", from_b4(ALICE, UDP()), "not IPv4 in IPv6"),
        ("v6", ARRIVING / IPv6(src=ALICE, dst=BOB) / up(), "not for this lwAFTR"),
    ],
)
def test_silent_drops(rig, side, frame, reason):
    assert rig.push(side, [frame]) == {} and rig.app.drops == {reason: 1}


@pytest.mark.parametrize("limit", [0, 5])
def test_errors_are_limited(rig, limit):
    rig.app.icmp_rate = limit
    assert len(rig.push("v4", [bytes(ARRIVING / down(80))] * 50).get("v4", [])) == limit


def test_a_full_size_datagram_crosses_the_softwire_in_fragments(rig):
    data = bytes(range(256)) * 5 + bytes(192)
    out = rig.push("v4", [ARRIVING / down(data=data), ARRIVING / down()])["v6"]
    assert max(map(len, out)) <= 1514 and out[2:] == [tunnelled(ALICE, hop(down()))]
    whole = defragment6([Ether(frame)[IPv6] for frame in out[:2]])
    assert (whole.dst, bytes(whole.payload)) == (ALICE, bytes(hop(down(data=data))))

    pieces = fragment6(IPv6(src=ALICE, dst=AFTR) / IPv6ExtHdrFragment(id=7) / up(data=data), 700)
    frames = [ARRIVING / pieces[n] for n in (2, 0, 0, 1)] + [from_b4(ALICE, up())]
    assert rig.push("v6", frames) == {"v4": [bytes(TO_V4 / hop(each)) for each in (up(data=data), up())]}
    assert not rig.app.drops


def test_fragments_may_each_come_after_an_encapsulation_limit(rig):
    datagram, limit = up(data=bytes(1472)), IPv6ExtHdrDestOpt(options=[HBHOptUnknown(otype=4, optdata=b"\4")])
    pieces = fragment6(IPv6(src=ALICE, dst=AFTR) / limit / IPv6ExtHdrFragment(id=7) / datagram, 1500)
    assert rig.push("v6", [ARRIVING / each for each in pieces]) == {"v4": [bytes(TO_V4 / hop(datagram))]}


def test_fragments_that_overlap_or_never_end_are_given_up(rig):
    def piece(number, offset, more):
        return bytes(from_b4(ALICE, IPv6ExtHdrFragment(id=number, offset=offset, m=more, nh=4) / bytes(32)))

    assert rig.push("v6", [piece(1, 0, 1), piece(1, 3, 0)]) == {}
    assert rig.app.figures()["not reassembled"] == 1
    first = piece(0, 0, 1)
    for start in range(0, 1200, 200):
        rig.push("v6", [first[:58] + n.to_bytes(4) + first[62:] for n in range(start, start + 200)])
    assert rig.app.figures()["not reassembled"] > 170


@pytest.mark.parametrize(
    ("report", "fields"),
    [
        (ICMPv6PacketTooBig(mtu=1400), {"code": 4, "nexthopmtu": 1360}),
        (ICMPv6TimeExceeded(), {"code": 1}),
    ],
)
def test_an_error_from_inside_a_softwire_reaches_the_sender(rig, report, fields):
    datagram = down(flags="DF")
    real, forged = (from_b4("2001:db8::99", report / tunnelled(b4, datagram)[14:]) for b4 in (ALICE, BOB))
    assert rig.push("v6", [real, forged]) == {"v4": [bytes(TO_V4 / error(datagram, type=3, **fields))]}


def test_damaged_frames_never_raise_or_leak(rig):
    quoting = ICMP(type=3) / up()
    samples = [
        ARRIVING / IP(src=SERVER, dst=SHARED) / quoting,
        from_b4(ALICE, up()),
        from_b4(ALICE, IPv6ExtHdrFragment() / up()),
        from_b4(ALICE, IPv6ExtHdrDestOpt() / up()),
        from_b4(ALICE, ICMPv6TimeExceeded() / tunnelled(ALICE, down())[14:]),
    ]
    changes = st.lists(st.tuples(st.integers(12, 140), st.integers(0, 255)), max_size=3)

    @settings(max_examples=400)
    @given(st.sampled_from([bytes(each) for each in samples]), changes, st.integers(14, 200))
    def check(sample, changes, length):
        frame = bytearray(sample)
        for at, value in changes:
            frame[at % len(frame)] = value
        if frame[12] == 0x86:
            frame[19] = min(frame[19], max(length - 54, 0))
        for side in ("v4", "v6"):
            for out in rig.push(side, [frame[:length]]).values():
                assert len(out) == 1 and out[0][6:12].hex(":") == MAC

    check()


@given(st.integers(0, 8), st.integers(1, 8), st.data())
def test_port_sets_are_those_of_rfc_7597(offset, length, data):
    psid, rest = data.draw(st.integers(0, 2**length - 1)), 16 - offset - length
    table = BindingTable()
    table.add(SHARED, ALICE, psid, length, offset)
    blocks = range(1, 2**offset) if offset else [0]
    ports = {i * 2 ** (16 - offset) + psid * 2**rest + j for i in blocks for j in range(2**rest)}
    for port in {0, 65535, psid << rest, *(p + d for p in sorted(ports)[::37] for d in (-1, 0, 1))} - {
        -1,
        65536,
    }:
        assert table.lookup(SHARED, port) == (ALICE if port in ports else None)


def test_a_million_bindings(lab):
    table = BindingTable.example(1_000_000)
    rig = Rig(lab, LwAftr(table, AFTR, mac=MAC, v6_next_hop=HOP6), ["v4", "v6"], ["v4", "v6"])
    for number in [*range(0, 1_000_000, 19_997), 999_999]:
        address = ipaddress.ip_address("198.18.0.0") + number // 64
        datagram, b4 = down(number % 64 * 1024 + 5, str(address)), ipaddress.ip_address("2001:2::1") + number
        assert rig.push("v4", [ARRIVING / datagram]) == {"v6": [tunnelled(str(b4), hop(datagram))]}
    assert len(table) == 1_000_000 and table.lookup(str(address + 1), 5) is None
    rig.graph.close()
