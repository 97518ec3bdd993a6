"""JupyterHub: the hub with the kit's settings, and `python -m niclab.course.hub`, a student's server."""

import os
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from niclab import jupyter, workspace
from pydriver.errors import SetupError

CONFIG = Path(__file__).resolve().with_name("jupyterhub_config.py")
WORK = "niclab"  # in each student's home


def launch(folder: Path, extra_args: Sequence[str]) -> NoReturn:
    """Become JupyterHub. `folder` holds its database, its secrets and the site's own settings."""
    if not find_spec("jupyterhub"):
        raise SetupError("the hub needs Linux, and `pip install jupyterhub configurable-http-proxy`")
    if os.geteuid():
        raise SetupError("the hub starts each server as its student, so it needs root: run it with sudo")
    for path in (Path(sys.executable).resolve(), Path(sys.prefix, "bin"), CONFIG):
        if closed := next((each for each in path.parents if not each.stat().st_mode & 0o001), None):
            raise SetupError(f"students cannot enter {closed}, which holds {path}: install the kit in /opt")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.chdir(folder)
    command = [sys.executable, "-P", "-m", "jupyterhub", "--config", str(CONFIG), *extra_args]
    os.execve(sys.executable, command, jupyter.environment())


def serve(arguments: Sequence[str]) -> NoReturn:
    """Runs as the student, at each login, so that is when new labs and fixes arrive."""
    os.umask(0o077)
    workspace.init(folder := Path.home() / WORK)
    os.environ["NICLAB_WORK"] = str(folder)
    jupyter.launch(folder, arguments, module="jupyterhub.singleuser")


if __name__ == "__main__":
    serve(sys.argv[1:])
