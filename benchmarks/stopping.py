"""How long a run in the background takes to stop, at full speed and when its far end holds it back.

./lab python benchmarks/stopping.py
"""

import sys
import time
from collections.abc import Callable

import niclab
from niclab.apps import Sender, numbered_frames
from niclab.graph import Generator, Graph
from niclab.traffic import Flow, Tester
from niclab.widgets import Traffic

TARGET = 1.0


def widget(lab: niclab.Lab) -> Callable[[], object]:
    return Traffic(lab, rate=None).stop


def generator(lab: niclab.Lab) -> Callable[[], object]:
    return Tester(lab).start(Flow()).stop


def held_back_app(lab: niclab.Lab) -> Callable[[], object]:
    lab.open("a1")
    return Sender(lab.open("a0"), numbered_frames()).start().stop


def held_back_generator(lab: niclab.Lab) -> Callable[[], object]:
    lab.open("a1")
    return Tester(lab, "a0", "b1").start(Flow()).stop


def held_back_graph(lab: niclab.Lab) -> Callable[[], object]:
    lab.open("a1")
    return Graph(lab).open("a0").add(source=Generator()).link("source -> a0").start().stop


slowest = 0.0
for start in (widget, generator, held_back_app, held_back_generator, held_back_graph):
    with niclab.connect(platform="embedded", private=True) as lab:
        stop = start(lab)
        time.sleep(1)
        asked = time.monotonic()
        stop()
        seconds = time.monotonic() - asked
    slowest = max(slowest, seconds)
    print(f"{start.__name__.replace('_', ' ')}: {seconds:.2f} s (target: {TARGET:g} s)")
sys.exit(slowest >= TARGET)
