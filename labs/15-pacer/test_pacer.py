"""The steps of lab 15. Time is simulated or stepped in all of them, so a busy machine changes no score."""

from fractions import Fraction
from itertools import accumulate

import niclab
from niclab.grading.author import step
from niclab.labkit import Host
from niclab.model82599 import Model
from pydriver import Mark

SECOND, NO_LIMIT = 10**9, 10**18
FRAMING, LEAST, MOST = 20, 84, 1538
CALLS = 4000  # Nanoseconds that a pacer may spend on looking at the clock before it sends.


@step(1, "make a schedule", points=2)
def test_schedule(case):
    rates = [1000, case.random.randrange(1_100_001, 1_240_000, 10), 14_880_952]
    late = case.random.randrange(7 * 10**13, 10**14)  # from here on, a float's steps are whole nanoseconds
    for rate, first in [*((rate, 0) for rate in rates), (rates[1], 7), (rates[2], late)]:
        times = case.student.schedule(rate, first, 40)
        case.expect(len(times) == 40, "40 times", str(len(times)), "one for each frame, from `first` on")
        for number, time in enumerate(times, first):
            due = number * SECOND // rate
            because = (
                "a float has only 53 bits. "
                "After days of sending it is not exact to the nanosecond, so use integers"
                if first == late
                else "a gap is rarely a whole number of nanoseconds. "
                "If you add up rounded gaps, the schedule drifts"
            )
            case.expect(time == due, f"frame {number} is due at {due}", str(time), because)


def paced(case, times, oversleep, margin=0, max_lag=NO_LIMIT, stalls=None, lead=None):
    """Returns the host, and by how much each frame missed its time."""
    host = Host(oversleep, stalls, case.random.getrandbits(32))
    start = host.time + (lead or case.random.randrange(200_000, 300_000))
    case.note(f"the clock reads {host.time}, and a sleep lasts up to {oversleep} ns longer than asked")
    case.student.pace(host, start, times, margin, max_lag)
    because = "one frame for each of the times"
    case.expect(len(host.sent) == len(times), f"{len(times)} frames", str(len(host.sent)), because)
    lateness = [sent - start - time for sent, time in zip(host.sent, times, strict=True)]
    for number, late in enumerate(lateness):
        because = "a frame is due at `start` plus its time, and a wait is over only when the clock says so"
        case.expect(late >= 0, "no frame leaves early", f"frame {number} left {-late} ns early", because)
    return host, lateness


def expect_late(case, lateness, numbers, least, most, because):
    for number in numbers:
        expected = f"frame {number} leaves {least} to {most} ns after its time"
        case.expect(least <= lateness[number] <= most, expected, f"{lateness[number]} ns after", because)


def uneven(case, count, shortest, longest):
    return list(accumulate((case.random.randint(shortest, longest) for _ in range(count - 1)), initial=0))


DRIFT = (
    "sleeping and sending take longer than planned, and the delays add up. "
    "Sleep until each frame's own time, and not for the length of a gap"
)


@step(2, "keep to it without drift", points=3)
def test_no_drift(case):
    for times in (list(range(0, 4_000_000, 200_000)), uneven(case, 20, 100_000, 900_000)):
        _, lateness = paced(case, times, oversleep=50_000)
        expect_late(case, lateness, range(len(times)), 0, 50_000 + CALLS, DRIFT)
    case.note("now the next frame is due before a sleep can end")
    _, lateness = paced(case, list(range(0, 600_000, 20_000)), oversleep=50_000)
    because = "a frame that is overdue must leave at once: even the shortest sleep oversleeps"
    expect_late(case, lateness, range(30), 0, 50_000 + CALLS, because)


@step(3, "wake early and watch the clock", points=3)
def test_margin(case):
    margin = case.random.randrange(20_000, 25_000)
    times = uneven(case, 8, 150_000, 250_000)
    times += [times[-1] + time for time in uneven(case, 8, 8_000, 16_000)[1:]]
    host, lateness = paced(case, times, oversleep=margin, margin=margin)
    because = "a sleep ends late, so end it `margin` early and read the clock for the rest"
    expect_late(case, lateness, range(len(times)), 0, CALLS, because)
    least = times[7] - 7 * (margin + 2 * CALLS) + 150_000
    because = (
        "poll the clock only for the last `margin` of a wait. "
        "Sleep before that, so that others can use the CPU"
    )
    case.expect(host.asleep >= least, f"at least {least} ns asleep", str(host.asleep), because)
    for lead in (5000, 5001):
        case.note("now the clock will read exactly the nanosecond at which a frame is due, or the one before")
        _, lateness = paced(case, [0], oversleep=margin, margin=margin, lead=lead)
        expect_late(case, lateness, [0], 0, CALLS, "a frame is due once the clock has reached its time")


@step(4, "recover from a stall", points=3)
def test_stall(case):
    gap, made_up = 100_000, case.random.randint(3, 5)
    max_lag, times = made_up * gap + gap // 2, list(range(0, 30 * gap, gap))
    stalls = {3: 3 * gap + gap // 2, 12: case.random.randrange(20 * gap, 40 * gap)}
    case.note(f"the CPU is taken away for {stalls[3]} ns after frame 2, and {stalls[12]} after frame 11")
    host, lateness = paced(case, times, oversleep=0, max_lag=max_lag, stalls=stalls)
    burst, because = host.sent.count(host.sent[3]), "all frames that are overdue leave in one call to send"
    case.expect(burst == 3, "frames 3 to 5 leave together", f"{burst} did", because)
    expect_late(
        case,
        lateness,
        range(6, 12),
        0,
        CALLS,
        "after a stall of less than `max_lag`, send every overdue frame",
    )
    burst = host.sent.count(host.sent[12])
    because = "after a long stall the schedule slips, until the next frame is just `max_lag` overdue"
    case.expect(burst == made_up + 1, f"a burst of {made_up + 1} from frame 12", str(burst), because)
    slip, because = (
        lateness[12] - max_lag,
        "once the schedule has slipped, all later frames are shifted by the same time",
    )
    expect_late(case, lateness, range(13 + made_up, 30), slip - CALLS, slip + CALLS, because)


def taken_by(case, lengths):
    """The bytes of the wire that these fillers take up."""
    for length in lengths:
        because = (
            "a filler is a frame: a card pads or refuses a shorter one, and a longer one is a jumbo frame"
        )
        case.expect(64 <= length <= 1518, "lengths of 64 to 1518", f"one of {length}", because)
    return sum(lengths) + FRAMING * len(lengths)


@step(5, "fill a silence", points=3)
def test_fillers(case):
    awkward = [MOST * case.random.randint(2, 9) + rest for rest in (0, 1, case.random.randrange(2, LEAST))]
    for silence in [case.random.randrange(200, 1500), LEAST, 0, MOST, MOST + 1, *awkward, 300 * MOST + 1]:
        lengths = case.student.fillers(silence)
        taken, because = taken_by(case, lengths), "each filler takes its length and 20 bytes more"
        case.expect(taken == silence, f"they take {silence} bytes of the wire", str(taken), because)
        fewest, because = -(-silence // MOST), "each filler costs a descriptor, so use as few as possible"
        case.expect(len(lengths) == fewest, f"{fewest} fillers", str(len(lengths)), because)


def place(case, speed, frames):
    """Follow the wire through the student's fillers. Returns the fillers before each frame."""
    filler, byte_time = case.student.GapFiller(speed), Fraction(8 * SECOND, speed)
    position, plan = 0, []
    for number, (due, length) in enumerate(frames):
        plan.append(filler.before(due, length))
        silence, wanted = taken_by(case, plan[-1]), due / byte_time - position
        best = min(abs(wanted), max(LEAST - wanted, 0))
        because = (
            "a silence under 84 bytes cannot be filled: take the nearer of none and 84"
            if wanted < LEAST
            else "measure from where the wire really is: each frame so far took its length and 20 bytes"
        )
        expected = f"frame {number} starts as near as it can to {float(wanted):.1f} bytes after the last"
        case.expect(abs(silence - wanted) < best + (2 if best else 1), expected, f"{silence} after", because)
        position += silence + length + FRAMING
    return plan


def frames_with(case, speed, silences, lengths):
    position, frames = 0, []
    for silence in silences:
        frames.append(((position + silence) * 8 * SECOND // speed, case.random.choice(lengths)))
        position += silence + frames[-1][1] + FRAMING
    return frames


@step(6, "fill the gaps of a schedule", points=4)
def test_gap_filling(case):
    for speed in (10**9, 10**10):
        silences = [500, MOST + 30, *(case.random.randrange(100, 5000) for _ in range(12))]
        place(case, speed, frames_with(case, speed, silences, [64, 65, 594, 1518]))
    case.note("now the link is nearly full, and most silences are too short for a filler")
    silences = [0, 39, 6, 39, 45, 39, *(case.random.randrange(60) for _ in range(30))]
    place(case, 10**9, frames_with(case, 10**9, silences, [64, 128]))
    case.note("now frames are due before those ahead of them have ended")
    place(case, 10**10, [(0, 1518), (10, 1518), (20, 64), (case.random.randrange(3000, 4000), 64)])


@step(7, "Poisson traffic on the 82599", points=2)
def test_on_the_card(case):
    # Silences of several fillers are the matter of steps 5 and 6: here, only some seeds would draw one.
    speed, silences = 10**10, [min(int(case.random.expovariate(1 / 400)), MOST - LEAST) for _ in range(60)]
    frames = frames_with(case, speed, [0, *silences], [64])
    plan, payloads = place(case, speed, frames), case.frames(len(frames), 60, 60)
    with niclab.connect(nic="82599", platform="embedded", private=True) as lab:
        model, sender, receiver = Model(lab), lab.open("a0"), lab.open("a1")
        sender.wait_for_link()
        model.stop_clock()
        model.record("a0")
        for lengths, payload in zip(plan, payloads, strict=True):
            packets = [lab.pool.alloc(frame) for frame in [*map(bytes, lengths), payload]]
            marks = [Mark.NO_CRC] * len(lengths) + [0]
            while packets:  # Only a plan of needlessly many fillers could fill the ring.
                queued = sender.tx_marked(packets, marks)
                packets, marks = packets[queued:], marks[queued:]
                model.step(0 if queued else 1000)
        model.settle()
        case.expect_frames(receiver.receive(0), payloads, "at the receiver, which drops the fillers")
        starts = [frame.start for frame in model.wire("a0") if frame.good_crc]
    for number in range(1, len(frames)):
        gap, wanted = starts[number] - starts[number - 1], frames[number][0] - frames[number - 1][0]
        expected = f"a gap within 70 ns, about one shortest frame, of {wanted} ns before frame {number}"
        case.expect(abs(gap - wanted) <= 70, expected, f"{gap:.1f} ns", "see step 6")
