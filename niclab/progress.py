"""The progress bar of a measurement."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# It is told the share of the work that is done, and what is being tried.
Progress = Callable[[float, str], None]


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """It shows in a terminal or a notebook, and nowhere else."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda share, text: None
        return
    label = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn(), label
    # Drawn only when told: a thread that redraws would take its time from what is being measured.
    with progress.Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share, text: bar.update(task, completed=share, description=text, refresh=True)
