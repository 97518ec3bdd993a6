"""A traffic generator that is scripted in Python. docs/traffic.md is its manual."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from niclab.traffic.departures import Departures
    from niclab.traffic.errors import TrafficError
    from niclab.traffic.flows import Capture, Flow
    from niclab.traffic.forwarder import TimedForwarder
    from niclab.traffic.histogram import Histogram
    from niclab.traffic.patterns import Bursts, Constant, Gaps, Poisson
    from niclab.traffic.result import Result
    from niclab.traffic.tester import Tester
    from niclab.traffic.throughput import rfc2544
    from niclab.traffic.values import Random, Range

from niclab.units import IMIX

__all__ = [
    "IMIX",
    "Bursts",
    "Capture",
    "Constant",
    "Departures",
    "Flow",
    "Gaps",
    "Histogram",
    "Poisson",
    "Random",
    "Range",
    "Result",
    "Tester",
    "TimedForwarder",
    "TrafficError",
    "rfc2544",
]

# These load on first use: they need NumPy, and `niclab pktgen`, which shares the pacer, does not.
_MODULES = {
    "departures": "Departures",
    "errors": "TrafficError",
    "flows": "Capture Flow",
    "forwarder": "TimedForwarder",
    "histogram": "Histogram",
    "patterns": "Bursts Constant Gaps Poisson",
    "result": "Result",
    "tester": "Tester",
    "throughput": "rfc2544",
    "values": "Random Range",
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
