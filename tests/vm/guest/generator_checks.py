"""The generator on the VM's ports, and RFC 2544 against the kernel's own driver and bridge."""

from commands import result_of

from niclab.traffic import IMIX, Flow, Random, Tester


def test_a_flow_is_timed_across_a_cable(lab):
    flow = Flow(vary={"IP.src": Random("10.0.0.0/8")}, size=IMIX, rate="100pps", pattern="poisson")
    with Tester(lab, "b0") as tester:
        result = tester.run(flow, count=24, latency=True)
    assert (result.platform, result.received, result.lost, result.latency.count) == ("sysfs", 24, 0, 24)
    assert result.cable.count


def test_linux_bridges_two_lab_ports_and_gives_them_back(lab):
    quick = "--size 60 --rate 100pps --duration 1s --resolution 50"
    report = result_of("rfc2544", "--forwarder", "linux", *quick.split())
    first = report["sizes"][0]["search"][0]
    assert report["platform"] == "sysfs" and first["sent"] > first["lost"] and report["cable"]["samples"]
    assert lab.open("a1").link_up and lab.open("b0").link_up
