"""What the notebooks of experiments share. docs/experiments.md says what each measures, and how."""

from niclab.experiments import numa, pages, published
from niclab.experiments.caveats import caveats, is_emulated
from niclab.experiments.loop import Loop
from niclab.experiments.overload import latencies
from niclab.experiments.rounds import (
    Pauses,
    add_percentiles,
    mpps,
    mpps_in_c,
    mpps_of_loop,
    round_times,
    round_times_in_c,
)
from niclab.experiments.ticker import Ticker
from niclab.experiments.wakeups import waits_for_interrupt

__all__ = [
    "Loop",
    "Pauses",
    "Ticker",
    "add_percentiles",
    "caveats",
    "is_emulated",
    "latencies",
    "mpps",
    "mpps_in_c",
    "mpps_of_loop",
    "numa",
    "pages",
    "published",
    "round_times",
    "round_times_in_c",
    "waits_for_interrupt",
]
