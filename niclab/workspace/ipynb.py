"""What an author or a student wrote in a notebook, apart from what opening and running it adds."""

import json
from pathlib import Path
from typing import Any

METADATA = {
    "kernelspec": {"display_name": "Python 3 (niclab)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def tidy(text: str | bytes) -> str:
    """A notebook as the kit stores it: no outputs, counts or empty cells, and of metadata only tags.

    Checksums in students' folders are of this form, so it must not change.
    """
    cells: list[dict[str, Any]] = [
        {
            "cell_type": cell["cell_type"],
            "id": cell["id"],
            "metadata": _tags(cell),
            "source": source,
            **({"execution_count": None, "outputs": []} if cell["cell_type"] == "code" else {}),
        }
        for cell in json.loads(text)["cells"]
        if (source := "".join(cell["source"]).splitlines(keepends=True))  # Shift+Enter adds one at the end
    ]
    notebook = {"cells": cells, "metadata": METADATA, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def _tags(cell: dict[str, Any]) -> dict[str, list[str]]:
    return {"tags": tags} if (tags := cell.get("metadata", {}).get("tags")) else {}


def has_outputs(path: Path) -> bool:
    return any(cell.get("outputs") for cell in json.loads(path.read_bytes())["cells"])
