"""The command that runs a student's whole driver on lab ports."""

import math
import os
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import niclab
from niclab.cli import options, output
from niclab.cli.labs import Solution
from niclab.cli.signals import stop_requests
from pydriver import PortError, SetupError, virtio
from pydriver.deadline import poll_until

commands = typer.Typer()

RING_SIZE = 64  # the pool for four such rings fits one huge page
SLEEP_SECONDS = 0.2  # how long a stop may go unnoticed
DRAIN_SECONDS = 2.0

Port = Annotated[str, typer.Argument(metavar="PORT", show_default=True)]
Mode = Annotated[str, options.choice("--mode", ("poll", "interrupt"), "How to wait for frames.")]


@commands.command()
def assemble(
    left: Port = "a1",
    right: Port = "b0",
    count: options.Count = None,
    duration: options.Duration = None,
    mode: Mode = "poll",
    solution: Solution = False,
    platform: options.Platform = None,
    as_json: options.Json = False,
) -> None:
    """Forward between two ports with your own driver: your answers to labs 1 to 8."""
    from niclab import labkit

    if left == right:
        raise PortError(f"your forwarder needs two different ports, not {left} twice")
    assembled, sleeps = niclab.load_answer("final", solution=solution), mode == "interrupt"
    with stop_requests() as stop, niclab.connect(nic="virtio", platform=platform, interrupts=sleeps) as lab:
        devices = [lab.device(left), lab.device(right)]
        interrupt = labkit.Interrupt([], SLEEP_SECONDS) if sleeps else None
        for device in devices:
            if device.id != (virtio.VENDOR, virtio.MODERN_ID):
                raise PortError(f"{device.name} is not a modern VirtIO card, which the labs are about")
            if interrupt:
                interrupt.listen(device.interrupts(1)[0])
        cards = [labkit.Hardware(device) for device in devices]
        try:
            driver = assembled.Driver(cards, labkit.pagemap_of(lab.platform), RING_SIZE, interrupt)
            output.say(f"assemble: {left}, {right} up on {lab.platform.name}. Ctrl-C stops.")
            forwarded = _forward(driver, count, duration, stop)
        except NotImplementedError as error:
            file = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            advice = f"`niclab grade {file.parent.name}` shows what is left"
            raise SetupError(f"{file} is not finished ({error}): {advice}") from None
    if as_json:
        output.print_json({"forwarded": forwarded})
    else:
        print(f"forwarded {forwarded} frame{'s' * (forwarded != 1)}")


def _forward(driver: Any, count: int | None, duration: float | None, stop: Callable[[], bool]) -> int:
    """Returns how many frames left a card. The last round may take that past `count`."""
    queued, end = 0, math.inf if duration is None else time.monotonic() + duration
    while (count is None or queued < count) and time.monotonic() < end and not stop():
        queued += (moved := driver.run())
        if not moved:
            os.sched_yield()  # an emulated card may need this very core to produce the next frame
    poll_until(lambda: not driver.unsent(), DRAIN_SECONDS)  # closing a port resets its card
    return queued - int(driver.unsent())
