"""The options that several commands share, so that each is spelt, explained and checked in one way."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from niclab import config, platforms, units
from niclab.apps.app import MAX_BATCH
from pydriver import nic


def _option(name: str, metavar: str, parse: Callable[[str], object], help: str) -> Any:
    def parser(text: str) -> object:
        try:
            return parse(text)
        except units.UnitError as error:
            raise typer.BadParameter(str(error)) from None

    return typer.Option(name, metavar=metavar, parser=parser, help=help)


def choice(name: str, choices: Sequence[str], help: str) -> Any:
    """An option that takes one of a few words, in any letter case."""

    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise typer.BadParameter(f"{text!r} is not one of {', '.join(choices)}.")
        return text.lower()

    return _option(name, "|".join(choices), parse, help)


Nic = Annotated[str | None, choice("--nic", config.NICS, "The kind of card. Default: as in niclab.yaml.")]
Platform = Annotated[
    str | None,
    choice("--platform", platforms.PLATFORMS, "Default: the VM's ports in the VM, else embedded."),
]
Driver = Annotated[
    str, choice("--driver", ("python", "cython", "c"), "The language of the driver and the app.")
]
InProcessDriver = Annotated[str, choice("--driver", ("python", "cython"), "The language of the driver.")]
Mode = Annotated[str, choice("--mode", get_args(nic.Mode), "How to wait for frames.")]
Count = Annotated[int | None, _option("--count", "N", units.parse_count, "Stop after N frames, such as 1M.")]
Duration = Annotated[
    float | None,
    _option("--duration", "TIME", units.parse_duration, "Stop after TIME, such as 10s or 500ms."),
]


def _rate_or_share(text: str) -> str:
    units.parse_rate(text, line_rate=1)  # What a share comes to is known only once the port is open.
    return text


RateOrShare = Annotated[
    str | None,
    _option("--rate", "RATE", _rate_or_share, "Such as 10kpps, 500Mbit/s or 10%. Default: all that it can."),
]
Batch = Annotated[
    int,
    typer.Option("--batch", metavar="N", min=1, max=MAX_BATCH, help="Frames for each call to the driver."),
]
Capture = Annotated[
    Path | None,
    typer.Option(
        "--capture",
        metavar="FILE",
        readable=False,
        help="Record the cable's far end as pcap or pcapng, and fail if a frame is lost.",
    ),
]
CaptureOn = Annotated[
    str | None, typer.Option("--capture-on", metavar="PORT", help="Record this port in place of the far end.")
]


def writable(path: Path | None) -> Path | None:
    """Check a result's file before the run, so that no minutes of measuring are lost to a typing mistake."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise typer.BadParameter(f"{path} must be a file in a folder that exists.")
    if path and not os.access(path.parent, os.W_OK):
        raise typer.BadParameter(f"the folder of {path} is read-only. Choose another.")
    return path


def _picture(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter(f"{path}: a plot is a .png, .svg or .pdf file.")
    return writable(path)


Plot = Annotated[
    Path | None,
    typer.Option(
        "--plot", metavar="FILE", callback=_picture, readable=False, help="Draw it as .png, .svg or .pdf."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TraceFile = Annotated[
    Path | None,
    typer.Option(
        "--trace",
        metavar="FILE",
        callback=writable,
        readable=False,
        help="Record the driver's accesses to its cards.",
    ),
]
