"""What a field can be varied with: a range, random values, a list, or a function of the frame's number."""

import ipaddress
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from niclab.traffic.errors import TrafficError
from niclab.traffic.frames import Numbers
from pydriver.nic import mac_bytes

Value = int | str  # A number, or an IPv4, IPv6 or MAC address.
Draw = Callable[[Numbers, np.random.Generator], Numbers]  # From frame numbers to the field's values.
LONGEST_LIST = 1 << 16  # A range up to this long is written out, which is faster than dividing.
NARROW = 48  # Fields up to this many bits are worked on as int64, wider ones as Python's integers.


def as_number(value: Any) -> int:
    if not isinstance(value, str):
        with suppress(TypeError):
            return operator.index(value)
    else:
        text = value.strip()
        with suppress(ValueError):
            return int(text, 16 if text.lower().startswith("0x") else 10)
        with suppress(ValueError):
            return int.from_bytes(mac_bytes(text))
        with suppress(ValueError):
            return int(ipaddress.ip_address(text))
    raise TrafficError(f"{value!r} is neither a whole number nor an IPv4, IPv6 or MAC address")


class Range:
    """`first` to `last`, both included, over and over. One argument is a network, such as `10.0.0.0/24`."""

    def __init__(self, first: Value, last: Value | None = None, step: int = 1) -> None:
        if last is None:
            try:
                network = ipaddress.ip_network(str(first).strip() if "/" in str(first) else "", strict=False)
            except ValueError:
                raise TrafficError(f"{first!r} is no network, such as 10.0.0.0/24: give two ends") from None
            first, last = int(network[0]), int(network[-1])
        self.first, self.last, self.step = as_number(first), as_number(last), step
        if self.first > self.last or step < 1:
            raise TrafficError(f"a range goes upwards, so not from {first} to {last} in steps of {step}")
        self.count = (self.last - self.first) // step + 1

    def positions(self, numbers: Numbers, random: np.random.Generator) -> Numbers:
        """How many steps from `first` each frame's value is."""
        return numbers if self.count > numbers[-1] else numbers % self.count


class Random(Range):
    """Any value of a range, each as likely as the others. The flow's seed decides which."""

    def positions(self, numbers: Numbers, random: np.random.Generator) -> Numbers:
        if self.count < 2**63:
            return random.integers(self.count, size=len(numbers))
        return np.array([int.from_bytes(random.bytes(24)) % self.count for _ in numbers], object)


Values = Range | range | Sequence[Value] | Value | Callable[[Numbers], Any]


def drawing(values: Values, name: str, bits: int) -> Draw:
    """One function for any way to give values. What does not fit `bits` is refused, if possible now."""
    kind = np.int64 if bits <= NARROW else object

    def check(*extremes: int) -> None:
        for value in extremes:
            if not 0 <= value < 1 << bits:
                raise TrafficError(f"{value} does not fit {name}, which holds 0 to {(1 << bits) - 1}")

    if isinstance(values, range) and values and values.step > 0:
        values = Range(values[0], values[-1], values.step)
    if isinstance(values, Range):
        span = values
        check(span.first, span.last)
        if type(span) is Range and span.count <= LONGEST_LIST:
            return _cycling(np.array(range(span.first, span.last + 1, span.step), kind))

        def from_range(numbers: Numbers, random: np.random.Generator) -> Numbers:
            positions = span.positions(numbers, random).astype(kind, copy=False)
            return np.asarray((positions if span.step == 1 else positions * span.step) + span.first)

        return from_range
    if callable(values):
        function = values

        def from_function(numbers: Numbers, random: np.random.Generator) -> Numbers:
            result = _call(function, numbers, name)
            check(int(result.min()), int(result.max()))
            return result.astype(kind, copy=False)

        return from_function
    listed = [as_number(value) for value in ([values] if np.isscalar(values) else values)]  # type: ignore[union-attr]
    if not listed:
        raise TrafficError(f"the list of values for {name} is empty")
    check(min(listed), max(listed))
    return _cycling(np.array(listed, kind))


def _cycling(values: Numbers) -> Draw:
    """Frames' numbers are consecutive, so their values are a slice of the list, repeated often enough."""
    repeated = values

    def from_list(numbers: Numbers, random: np.random.Generator) -> Numbers:
        nonlocal repeated
        start = int(numbers[0]) % len(values)
        if len(repeated) < start + len(numbers):
            repeated = np.tile(values, 2 + len(numbers) // len(values))
        return repeated[start : start + len(numbers)]

    return from_list


def _call(function: Callable[[Numbers], Any], numbers: Numbers, name: str) -> Numbers:
    try:
        result = function(numbers.copy())
    except (TypeError, ValueError) as error:
        error.add_note(
            f"The function for {name} gets a NumPy array of frame numbers. For one number at a time, "
            "write lambda numbers: [f(n) for n in numbers]"
        )
        raise
    if not (isinstance(result, np.ndarray) and result.dtype.kind in "iu"):
        result = np.array([as_number(value) for value in np.ravel(np.array(result, object))], object)
    if result.shape != numbers.shape:
        raise TrafficError(f"the function for {name} got {len(numbers)} numbers and returned {result.size}")
    return np.asarray(result)
