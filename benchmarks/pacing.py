"""How well each method keeps a rate, judged by the times at which the 82599 model put frames on the wire.

./lab python benchmarks/pacing.py
"""

import sys
import time
from collections.abc import Iterator

import numpy as np

import niclab
from niclab.model82599 import Model
from niclab.traffic import Departures, Flow, Tester, TimedForwarder, rfc2544

RATE_TARGET, FIT_TARGET, LIMIT_TARGET = 0.002, 0.01, 0.01
SHORTEST_FRAME_BITS = 84 * 8

# The clock, the link in Mbit/s, and for each run its method, rate, pattern and count of frames.
RUNS = {
    ("stepped", 10_000): [
        ("software", "1.3Mpps", "constant", 5000),
        ("hardware", "1.3Mpps", "constant", 20_000),
        ("gaps", "1.3Mpps", "constant", 20_000),
        ("gaps", "90%", "constant", 20_000),
        ("gaps", "50%", "bursts:32", 20_000),
        ("software", "100kpps", "poisson", 5000),
        ("gaps", "100kpps", "poisson", 5000),
    ],
    # In real time the link is slow, so that two cores can keep it full.
    ("real", 100): [
        ("software", "10kpps", "constant", 50_000),
        ("hardware", "10kpps", "constant", 50_000),
        ("gaps", "10kpps", "constant", 50_000),
        ("gaps", "1kpps", "poisson", 5000),
        ("sleeping", "10kpps", "constant", 10_000),
        ("sleeping", "1kpps", "poisson", 5000),
    ],
}


def sleep_after_each(tester: Tester, flow: Flow, count: int) -> None:
    """The pacer that everyone writes first."""
    rate = flow.rate_on(None)
    assert rate
    gaps = np.full(count, rate.interval(60))
    if str(flow.pattern) == "poisson":
        gaps *= np.random.default_rng([flow.seed, 0, 0]).standard_exponential(count)  # The flow's own draws.
    for frame, gap in zip(flow.frames(count), gaps, strict=True):
        tester.sender.send([frame])
        time.sleep(gap)
    tester.sender.flush()


def checks(seen: Departures, method: str, pattern: str, speed: int) -> Iterator[tuple[str, bool]]:
    yield f"rate {100 * seen.rate_error:+.4f} %", abs(seen.rate_error) <= RATE_TARGET
    if method in ("gaps", "sleeping"):
        frame_time = SHORTEST_FRAME_BITS * 1e3 / speed
        yield f"worst gap {seen.worst_gap_error / frame_time:.2f} frames", seen.worst_gap_error <= frame_time
    if pattern == "poisson":
        yield f"Poisson fit p = {seen.poisson_fit:.3f}", seen.poisson_fit > FIT_TARGET


def rates_hold(clock: str, speed: int) -> bool:
    good = True
    with niclab.connect(nic="82599", platform="embedded", private=True) as lab:
        model = Model(lab)
        model.speed = speed
        tester = Tester(lab, receive=None)
        if clock == "stepped":
            model.stop_clock()
        model.record("a0")
        print(f"the model's {clock} clock, {speed} Mbit/s")
        for method, rate, pattern, count in RUNS[clock, speed]:
            flow = Flow(rate=rate, pattern=pattern)
            if method == "sleeping":
                sleep_after_each(tester, flow, count)
            else:
                tester.run(flow, method=method, count=count)
            seen = Departures(model.wire("a0"), flow, speed * 1e6)
            results = dict(checks(seen, method, pattern, speed))
            as_it_should = not any(results.values()) if method == "sleeping" else all(results.values())
            figures = ", ".join(text + " (fails)" * (not passed) for text, passed in results.items())
            verdict = "ok" if as_it_should else "MISSED"
            print(
                f"  {verdict:6} {method:8} {rate:7} {pattern:9} gap rms {seen.gap_error:8.1f} ns, {figures}"
            )
            good &= as_it_should
    return good


def limit_is_found() -> bool:
    with niclab.connect(nic="82599", platform="embedded", private=True) as lab:
        tester = Tester(lab, "a0", "b1")
        forwarder = TimedForwarder(lab.open("a1", ring_size=64), lab.open("b0"), per_frame="500ns")
        tester.model.stop_clock()
        report = rfc2544(tester, 60, duration="15ms", method="hardware", forwarder=forwarder)
    found = report.sizes[0].throughput_pps
    error = found / forwarder.limit - 1
    print(f"RFC 2544 on {report.clock}: {found:,.0f} pps for {forwarder.limit:,.0f}, {100 * error:+.2f} %")
    return abs(error) <= LIMIT_TARGET


def main() -> int:
    print(
        f"targets: rate within {100 * RATE_TARGET} %, gaps within one shortest frame, p above {FIT_TARGET}, "
        f"a known limit within {100 * LIMIT_TARGET:g} %. The sleeping pacer must fail every check."
    )
    return not all([*(rates_hold(clock, speed) for clock, speed in RUNS), limit_is_found()])


if __name__ == "__main__":
    sys.exit(main())
