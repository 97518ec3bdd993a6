"""The `niclab` command.

Each module here holds one group of commands. Every run imports them all, so whatever is slow to import
is imported inside the command that needs it. Shared options are in `options`, printing in `output`.
"""

import io
import os
import sys
from typing import Annotated

import typer

from niclab.cli import (
    assembled,
    binding,
    course,
    debug,
    diagnose,
    generate,
    graph,
    labs,
    machine,
    measure,
    output,
    rfc2544,
    selftest,
    teaching,
    traffic,
)
from pydriver.errors import DriverError

app = typer.Typer(
    help="A lab kit that teaches how a network card is driven.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for group in (
    traffic,
    generate,
    graph,
    rfc2544,
    machine,
    measure,
    selftest,
    diagnose,
    debug,
    course,
    labs,
    assembled,
    teaching,
    binding,
):
    app.add_typer(group.commands)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("niclab", version("niclab"))
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command. Only a bug, such as one in a driver that is being edited, ends in a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the locale lacks
    try:
        app(prog_name="niclab")
    except (DriverError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.strerror:
            message = f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror
        output.say("\n".join([f"niclab: {message}", *getattr(error, "__notes__", [])]))
        sys.exit(1)
