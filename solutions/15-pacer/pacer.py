"""Lab 15: a pacer. README.md has the task; `niclab grade 15-pacer` grades this file."""

from niclab.labkit import Host

SECOND = 10**9  # All times are whole nanoseconds.
NO_LIMIT = 10**18
FRAMING = 20  # On the wire a frame takes this many bytes more than its length: preamble, delimiter and pause.
SHORTEST, LONGEST = 64, 1518  # A frame's length. In this lab, lengths include the CRC.


def schedule(rate: int, first: int, count: int) -> list[int]:
    """When `count` frames from number `first` on are due, at `rate` frames a second. Frame 0 is due at 0."""
    # solution: step 1: work each time out from the frame's number, rounding down
    return [number * SECOND // rate for number in range(first, first + count)]
    # end solution


def pace(host: Host, start: int, times: list[int], margin: int = 0, max_lag: int = NO_LIMIT) -> None:
    """Send one frame for each of `times`, when the host's clock reads `start` plus that time."""
    # solution: step 2: for each frame, sleep until it is due, and send it
    sent = 0
    while sent < len(times):
        now = host.now()
        # After a long stall, making all of it up would be one long burst. The schedule slips instead.
        start = max(start, now - times[sent] - max_lag)
        early = start + times[sent] - now
        if early > margin:
            host.sleep(early - margin)
        elif early <= 0:
            due = sum(start + time <= now for time in times[sent:])
            host.send(due)
            sent += due
    # end solution


def fillers(silence: int) -> list[int]:
    """The lengths of the fewest frames that take up exactly `silence` bytes of the wire: 0, or 84 and up."""
    # solution: step 5: find how many frames you need, then divide the bytes among them
    count = -(-silence // (LONGEST + FRAMING))
    # Shared evenly, so that none is left over that would be too short to send.
    return [(silence + index) // count - FRAMING for index in range(count)]
    # end solution


class GapFiller:
    """Places frames on a link of `speed` bit/s that never idles. The link starts at time 0."""

    def __init__(self, speed: int) -> None:
        self.speed = speed
        # solution:
        self.position = 0  # Where the last frame ended, in bytes of the wire.
        # starter: # Add what else you need to remember.
        # end solution

    def before(self, due: int, length: int) -> list[int]:
        """The fillers to send before the next frame, which has `length` bytes and should start at `due`."""
        # solution: step 6: fill the wire from the last frame up to this one
        silence = due * self.speed // (8 * SECOND) - self.position
        least = SHORTEST + FRAMING
        if silence < least:
            silence = least if 2 * silence >= least else 0
        # Where the wire really is, not where it should be: so the next gap makes up for this one's error.
        self.position += silence + length + FRAMING
        return fillers(silence)
        # end solution
