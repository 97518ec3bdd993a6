"""`niclab graph`, `switch` and `lwaftr`."""

import signal

import pytest
from commands import error_of, result_of, run, running
from graph_rig import numbered
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

import niclab

SCRIPT = """
from niclab.graph import App, Generator, Sink

class Mine(App):
    def push(self, link):
        link.forward(self.output[{port!r}])

def build(graph):
    graph.add(source=Generator(count=1000), mine=Mine(), sink=Sink())
    graph.link({link!r})
"""


def script(folder, port="output", link="source -> mine -> sink.all"):
    (path := folder / "mine.py").write_text(SCRIPT.format(port=port, link=link))
    return path


def test_a_file_is_run_to_its_end(tmp_path):
    assert result_of("graph", script(tmp_path))["links"]["mine.output -> sink.all"]["packets"] == 1000
    assert "source.output -> mine.input  1,000" in run("graph", script(tmp_path)).stdout


def test_mistakes_in_a_file_are_told_with_their_line(tmp_path):
    assert "mine.py, line 10: there is no input mine.x" in error_of(
        "graph", script(tmp_path, link="source -> mine.x")
    )
    message = error_of("graph", script(tmp_path, port="out"))
    assert "the app 'mine' (Mine) raised KeyError: 'out' (in push, line 6)" in message


@pytest.mark.parametrize(("nic", "mode"), [("virtio", "interrupt"), ("82599", "poll")])
def test_the_switch_carries_frames_until_it_is_stopped(nic, mode):
    with niclab.connect(nic=nic) as lab, running("switch", "--nic", nic, "--mode", mode) as switch:
        left, right = lab.open("a0"), lab.open("b1")
        left.send(numbered(50))
        assert right.receive(10, 50) == numbered(50)
        assert switch.result(signal.SIGINT)["apps"]["switch"]["figures"] == {"addresses": 1, "flooded": 50}


def test_a_switch_with_both_ends_of_a_cable_is_refused():
    assert "a cable joins a0 and a1" in error_of("switch", "a0", "a1")


def test_the_lwaftr_carries_a_request_and_its_reply(lab, tmp_path):
    (table := tmp_path / "table.csv").write_text("ipv4,ports,b4\n192.0.2.1,1024-2047,2001:db8::a\n")
    assert result_of("lwaftr", table, "--check")["bindings"] == 1
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:75:96")
    with running("lwaftr", table, "--count", 2) as lwaftr:
        internet, b4 = lab.open("a0"), lab.open("b1")
        request = IP(src="192.0.2.1", dst="203.0.113.9") / UDP(sport=1500, dport=7) / bytes(20)
        b4.send([ether / IPv6(src="2001:db8::a", dst="2001:db8::1") / request])
        [out] = map(Ether, internet.receive(10))
        assert (out.type, out[IP].ttl, bytes(out[UDP])) == (0x800, 63, bytes(request[UDP]))
        internet.send([ether / IP(src="203.0.113.9", dst="192.0.2.1") / UDP(sport=7, dport=1500)])
        [back] = map(Ether, b4.receive(10))
        assert (back[IPv6].dst, back[UDP].dport) == ("2001:db8::a", 1500)
        assert lwaftr.result()["apps"]["lwaftr"]["figures"]["encapsulated"] == 1
    assert "not an IPv6 address" in error_of("lwaftr", table, "--address", "10.0.0.1")
