"""The files that the course tools write for their users. `@name@` in one stands for a value."""

import re
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def fill(template: str, /, **values: str) -> str:
    text = (FOLDER / f"{template}.in").read_text("utf-8")
    return re.sub(r"@(\w+)@", lambda found: values[found[1]], text)
