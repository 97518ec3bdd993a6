"""The generator's one kind of error."""

from pydriver import DriverError


class TrafficError(DriverError, ValueError):
    """Traffic that cannot be made as it was described, or not on this card."""
