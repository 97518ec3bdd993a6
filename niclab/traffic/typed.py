"""A template and its varied fields, as they are typed on the command line."""

from typing import Any

from niclab.traffic.errors import TrafficError
from niclab.traffic.values import Random, Range, Values, as_number
from pydriver.nic import mac_bytes


def parse_template(text: str) -> Any:
    """A Scapy expression, such as `Ether()/IP(dst="10.0.0.2")/UDP()`. It is Python, and runs as such."""
    from scapy.layers import inet, inet6, l2, vxlan

    names = {name: value for module in (l2, inet, inet6, vxlan) for name, value in vars(module).items()}
    try:
        return eval(text.strip(), names)
    except Exception as error:
        raise TrafficError(f"{text!r} is no Scapy packet, such as Ether()/IP()/UDP(): {error}") from None


def parse_vary(text: str) -> tuple[str, Values]:
    """Read `IP.src=10.0.0.1-10.0.0.9`, `IP.src=random:10.0.0.0/8` or `UDP.dport=53,80,443`."""
    name, _, values = (part.strip() for part in text.partition("="))
    if not values:
        raise TrafficError(f"{text!r} is not FIELD=VALUES, such as UDP.dport=1-1023")
    kind = Range
    if values.lower().startswith("random:"):
        kind, values = Random, values[len("random:") :]
    try:
        return name, [int.from_bytes(mac_bytes(values))]  # Its hyphens make no range.
    except ValueError:
        ends = values.replace("..", "-").replace("\N{EN DASH}", "-").split("-")
    if len(ends) == 2:
        return name, kind(ends[0], ends[1])
    if "/" in values or kind is Random:
        return name, kind(values)
    return name, [as_number(value) for value in values.split(",")]
