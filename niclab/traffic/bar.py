"""A progress bar for a search, whose steps are not known beforehand."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

# It is told the share of the work that is done, and what is being tried.
Progress = Callable[[float, str], None]


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """It shows in a terminal or a notebook, and nowhere else."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda share, text: None
        return
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TextColumn("{task.description}")
    # Drawn between trials only: a thread that redraws would take the generator's time.
    with progress.Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share, text: bar.update(task, completed=share, description=text, refresh=True)
