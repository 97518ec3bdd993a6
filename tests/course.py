"""Running the course's notebooks, and the form in which they are stored.

After editing a notebook in Jupyter, `./lab python tests/course.py` brings it back to that form.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
METADATA = {
    "kernelspec": {"display_name": "Python 3 (niclab)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def tidy(text):
    """A notebook without outputs, counts or metadata, so that a diff shows only what its author changed."""
    cells = [
        {
            "cell_type": cell["cell_type"],
            "id": cell["id"],
            "metadata": {},
            "source": "".join(cell["source"]).splitlines(keepends=True),
        }
        | ({"execution_count": None, "outputs": []} if cell["cell_type"] == "code" else {})
        for cell in json.loads(text)["cells"]
    ]
    notebook = {"cells": cells, "metadata": METADATA, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


def sources(name, kind):
    cells = json.loads((FOLDER / f"{name}.ipynb").read_text("utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == kind]


def _text(output):
    if output.output_type == "error":
        return re.sub(
            r"\x1b\[[\d;]*m", "", "\n".join([f"{output.ename}: {output.evalue}", *output.traceback])
        )
    if output.output_type == "stream":
        return f"STDERR {output.text}" if output.name == "stderr" else output.text
    return output.data.get("text/plain", "") + "\n"


def run(name, times=1, allow_errors=False, prelude=""):
    """Run each cell `times` times in a row, in the kit's kernel. Returns each run's text, by cell id.

    `prelude` is code that runs first, as if it stood at the top of the first cell.
    """
    import nbformat
    from nbclient import NotebookClient

    from niclab import jupyter

    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code" for _ in range(times)]
    notebook.cells = [nbformat.v4.new_code_cell(cell.source) for cell in cells]
    notebook.cells[0].source = prelude + notebook.cells[0].source
    # A progress bar is an Output widget, which nbclient can only follow if it keeps the widgets' state.
    measures = any("niclab.measure" in cell.source or "rfc2544(" in cell.source for cell in cells)
    client = NotebookClient(
        notebook, timeout=280, startup_timeout=120, allow_errors=allow_errors, store_widget_state=measures
    )
    client.execute(cwd=FOLDER, env=jupyter.environment())
    shown = defaultdict(list)
    for cell, done in zip(cells, notebook.cells, strict=True):
        shown[cell.id].append("".join(map(_text, done.outputs)))
    return shown


if __name__ == "__main__":
    for path in FOLDER.glob("*.ipynb"):
        path.write_text(tidy(path.read_text("utf-8")), "utf-8")
