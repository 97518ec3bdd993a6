"""Take the docs' pictures of the widgets, in real JupyterLab.

./lab python docs/images/make.py            the pictures in this folder
./lab python docs/images/make.py FOLDER     every widget in both themes, to look over
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from notebook_browser import Notebook, jupyter, notebook  # noqa: E402
from playwright.sync_api import Locator, expect  # noqa: E402

KEPT = {"rings": "light", "stepper": "dark", "graph": "light"}
SET_UP = """
import niclab
from niclab.widgets import *
from scapy.layers.inet import IP, UDP, Ether
lab = niclab.connect()
a, b = lab.open("a0", ring_size=16), lab.open("a1", ring_size=16)
frame = Ether(src=a.mac, dst=b.mac) / IP(src="10.0.0.1", dst="10.0.0.2") / UDP(sport=42, dport=1337)
frame /= b"Hello from a user-space driver!"
a.send([frame] * 4); b.receive(count=4); a.send([frame] * 5); a.flush()
"""
BUSY = """
c, d = lab.open("b0"), lab.open("b1")
d.send([frame] * 99); d.flush(); c.receive(count=40)
Rings(c, "rx")
"""
FORGETFUL = """
with lab.trace() as reference:
    a.send([frame])
a.flush()
with lab.trace() as mine:
    a.reclaim_sent()
    buffer, length = lab.pool.hand_to_card(lab.pool.alloc(frame))
    a.tx.offer(buffer, [(buffer.address, length, 0)])
    a.tx.avail.idx = a.tx.next_avail
TraceView(mine, reference)
"""
GRAPH = """
from niclab.graph import *
from niclab.traffic import Flow
graph = Graph(niclab.connect(private=True)).open("a0", "a1")
graph.add(source=Generator(Flow(rate="20kpps")), limiter=RateLimiter("5kpps", drop=True))
graph.add(tee=Tee(), sink=Sink(), file=PcapWriter("out.pcap"))
graph.link("source -> limiter -> a0", "a1 -> tee.input", "tee.one -> sink.input", "tee.two -> file")
graph.start(duration=20)
"""


def scenes(book: Notebook) -> Iterator[tuple[str, Locator]]:
    book.run(SET_UP)
    widget = book.show("niclab.explore(b, 'Rings')")
    widget.get_by_role("button", name="rx", exact=True).click()
    widget.get_by_role("button", name="Used ring, slot 8,").click()
    expect(widget).to_contain_text("dport=1337")
    widget.get_by_label("Go to slot").fill("6")
    widget.get_by_label("Go to slot").press("Enter")
    expect(widget).to_contain_text("Descriptor 6")
    yield "rings", widget

    widget = book.show("stepper = Stepper(a, 'tx', frame=frame); stepper.position = 6; stepper")
    yield "stepper", widget
    widget = book.show(GRAPH)
    expect(widget).to_contain_text("over the last second")
    book.page.wait_for_timeout(2000)
    yield "graph", widget
    book.run("graph.lab.close()")

    yield "pci", book.show("Pci(a)")
    yield (
        "trace",
        book.show("with lab.trace() as trace:\n    c = lab.open('b0', ring_size=16)\nTraceView(trace)"),
    )
    yield "rings-256", book.show(BUSY)
    yield "difference", book.show(FORGETFUL)
    yield "diagnosis", book.show("Diagnosis(a)")

    widget = book.show("device = lab.device('b0'); device.regs.device_status = 1; Registers(device)")
    widget.get_by_role("button", name="bit 1, DRIVER").click()
    expect(widget).to_contain_text("replace(DRIVER=1)")
    yield "registers", widget
    yield "features", book.show("device.regs.device_feature_select = 0; Registers(device, 'device_feature')")
    yield (
        "plain",
        book.run("display(a.regs.device_status, a.tx.desc[0], lab.pool.alloc(frame), a.device, a)", 0),
    )

    widget = book.show("Traffic(lab, rate='2kpps')")
    for rate in ("6kpps", "4kpps"):
        book.page.wait_for_timeout(4000)
        widget.get_by_label("Rate, such as").fill(rate)
        widget.get_by_label("Rate, such as").press("Enter")
    book.page.wait_for_timeout(3000)
    yield "traffic", widget


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else None
    with (
        tempfile.TemporaryDirectory() as home,
        jupyter(Path(home), f"pictures-{os.getpid()}") as server,
        notebook(server, scale=1 if folder else 1.25) as book,
    ):
        for number, (name, widget) in enumerate(scenes(book), 1):
            for theme in ("light", "dark") if folder else [KEPT[name]]:
                book.theme(theme)
                book.page.mouse.move(0, 0)
                book.page.evaluate("document.activeElement.blur()")
                path = folder / f"{name}-{theme}.png" if folder else HERE / f"{name}.png"
                widget.screenshot(path=path)
                print(path)
            if not folder and number == len(KEPT):
                break


if __name__ == "__main__":
    main()
