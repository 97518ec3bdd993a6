"""Lab 15 another way: remainders carried along, a queue of deadlines, and long fillers first."""

from collections import deque
from fractions import Fraction

from niclab.labkit import Host


def schedule(rate: int, first: int, count: int) -> list[int]:
    time, remainder = divmod(first * 10**9, rate)
    times = []
    for _ in range(count):
        times.append(time)
        step, remainder = divmod(remainder + 10**9, rate)
        time += step
    return times


def pace(host: Host, start: int, times: list[int], margin: int = 0, max_lag: int = 10**18) -> None:
    deadlines = deque(start + time for time in times)
    while deadlines:
        if (nap := deadlines[0] - margin - host.now()) > 0:
            host.sleep(nap)
        while (now := host.now()) < deadlines[0]:
            pass
        if (slip := now - deadlines[0] - max_lag) > 0:
            deadlines = deque(deadline + slip for deadline in deadlines)
        count = 0
        while deadlines and deadlines[0] <= now:
            deadlines.popleft()
            count += 1
        host.send(count)


def fillers(silence: int) -> list[int]:
    lengths = []
    while silence:
        taken = silence if silence <= 1538 else min(1538, silence - 84)
        lengths.append(taken - 20)
        silence -= taken
    return lengths


class GapFiller:
    def __init__(self, speed: int) -> None:
        self.byte_time = Fraction(8 * 10**9, speed)
        self.free_at = Fraction(0)

    def before(self, due: int, length: int) -> list[int]:
        wanted = round((due - self.free_at) / self.byte_time)
        silence = min(0, max(wanted, 84), key=lambda each: abs(each - wanted))
        self.free_at += (silence + length + 20) * self.byte_time
        return fillers(silence)
