"""Recognising an answer that was written for the names of an earlier kit. CHANGELOG.md lists the renames.

Such an answer would lose its points through the kit's change, and not through the student's mistake.
"""

import re
from collections.abc import Mapping

from niclab.grading import c_names
from niclab.grading.results import LabResult
from niclab.grading.source import decode_source

PYTHON = re.compile(
    r"\.config\(\)|pool\.(?:free|packet)\(|pool\.(?:alloc|available)\(\)|\bCAPACITY\b"
    r"|def (?:reclaim|give_back)\(|\b(?:packet|piece)\.(?:address|length|read|write)\b"
)
C = re.compile(rf"\b(?:{'|'.join(c_names.RENAMED)}|give_back)\b")
# A variable can have any name, so the text does not show every use. The grader's messages show the others.
SAID = re.compile(r"(?:Packet|Pool|Queue) has no attribute '(?:address|length|read|write|free|packet|bar)'")


def reason_to_hold(files: Mapping[str, bytes], result: LabResult) -> str:
    """Empty if the score stands. Only for a hand-in that is not known to come from the present kit."""
    if result.score == result.max_score:
        return ""
    pattern = C if result.language == "c" else PYTHON
    found = [pattern.search(decode_source(data)) for data in files.values()]
    found += [SAID.search(step.failure.saw) for step in result.steps if step.failure]
    example = next((each[0] for each in found if each), None)
    return f"it was written for the names of an earlier kit, such as `{example}`" if example else ""
