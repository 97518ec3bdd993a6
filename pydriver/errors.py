"""Every error that the driver raises on purpose. Each message names the cause and the fix."""


class DriverError(Exception):
    """The base of all errors below."""


class SetupError(DriverError):
    """The machine lacks something: QEMU, root, huge pages, an IOMMU."""


class PortError(DriverError):
    """There is no such port, or it must not be opened."""


class PortBusyError(PortError):
    """Another process holds the port."""


class DeviceError(DriverError):
    """The device refused something, answered nonsense or died."""


class DeviceTimeoutError(DeviceError, TimeoutError):
    """The device did not do in time what the driver waited for."""


class UnsupportedError(DriverError):
    """The card lacks what was asked of it."""


class ClosedError(DriverError):
    """The port, lab or memory was closed before this use."""


class AccessError(DriverError, ValueError):
    """An access is out of bounds, misaligned or not allowed, or its value does not fit."""


class OwnershipError(DriverError):
    """A packet was used after it was freed or handed to a card."""


class OutOfMemoryError(DriverError):
    """There is no DMA memory left, or no buffer in the pool."""


class FrameError(DriverError, ValueError):
    """A frame is too short or too long."""


class FormatError(DriverError, ValueError):
    """A file is damaged, of another kind, or from a newer niclab."""
