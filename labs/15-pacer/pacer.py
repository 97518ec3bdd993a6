"""Lab 15: a pacer. README.md has the task; `niclab grade 15-pacer` grades this file."""

from niclab.labkit import Host

SECOND = 10**9  # All times are whole nanoseconds.
NO_LIMIT = 10**18
FRAMING = 20  # On the wire a frame takes this many bytes more than its length: preamble, delimiter and pause.
SHORTEST, LONGEST = 64, 1518  # A frame's length. In this lab, lengths include the CRC.


def schedule(rate: int, first: int, count: int) -> list[int]:
    """When `count` frames from number `first` on are due, at `rate` frames a second. Frame 0 is due at 0."""
    raise NotImplementedError("step 1: work each time out from the frame's number, rounding down")


def pace(host: Host, start: int, times: list[int], margin: int = 0, max_lag: int = NO_LIMIT) -> None:
    """Send one frame for each of `times`, when the host's clock reads `start` plus that time."""
    raise NotImplementedError("step 2: for each frame, sleep until it is due, and send it")


def fillers(silence: int) -> list[int]:
    """The lengths of the fewest frames that take up exactly `silence` bytes of the wire: 0, or 84 and up."""
    raise NotImplementedError("step 5: find how many frames you need, then divide the bytes among them")


class GapFiller:
    """Places frames on a link of `speed` bit/s that never idles. The link starts at time 0."""

    def __init__(self, speed: int) -> None:
        self.speed = speed
        # Add what else you need to remember.

    def before(self, due: int, length: int) -> list[int]:
        """The fillers to send before the next frame, which has `length` bytes and should start at `due`."""
        raise NotImplementedError("step 6: fill the wire from the last frame up to this one")
