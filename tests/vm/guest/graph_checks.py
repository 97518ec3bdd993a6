"""Linux at both ends of the app graph's switch."""

import signal
import subprocess

from commands import running
from traffic_checks import ip, linux_drives


def test_linux_pings_through_the_switch(lab):
    with linux_drives(lab, "a0"), linux_drives(lab, "b1"), running("switch", "a1", "b0") as switch:
        ip("netns add niclab-check")  # or Linux would answer itself, without a cable
        try:
            ip("link set b1 netns niclab-check")
            for place, port, address in (("", "a0", "192.0.2.1"), ("-n niclab-check", "b1", "192.0.2.2")):
                ip(f"{place} address add {address}/24 dev {port}")
                ip(f"{place} link set {port} up")
            command = ["ping", "-c", "3", "-i", "0.2", "-w", "60", "-s", "1472", "192.0.2.2"]
            ping = subprocess.run(command, capture_output=True, text=True)
        finally:
            subprocess.run(["ip", "-n", "niclab-check", "link", "set", "b1", "netns", "1"])
            ip("netns delete niclab-check")
        result = switch.result(signal.SIGINT)
    assert ping.returncode == 0 and ping.stdout.count("1480 bytes from 192.0.2.2") >= 3, ping.stdout
    assert result["platform"] == "sysfs" and result["apps"]["switch"]["figures"]["addresses"] == 2
    assert all(link["packets"] >= 4 for link in result["links"].values())  # ARP, and the pings
