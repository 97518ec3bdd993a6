"""Recognising an answer that was written for the names of an earlier kit. CHANGELOG.md lists the renames.

Such an answer would lose its points through the kit's change, and not through the student's mistake.
"""

import hashlib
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

# Checksums of the starters that were released and have changed since.
STARTERS = """
bf362882d066 7d42f898c64a ccdb1633156f 73009db2d4b9 574809425e72 900fbcaa570e 40496fb6b129 bfa25c3f32d0
af4463ddfbb0 a3aa6e7dd72a bf29681178fc 988b5b7d3dcf 45236b6751f1 04df80d4cbd0 9a409ee3d4ca 4aefb567309b
da0c5631d23b 031290cc2508 34ef5db56ced d4701375db45 7b010a6632eb 5fa792e84077
"""


def is_earlier_starter(text: str) -> bool:
    """A folder that is handed in whole has all the starters, and they must not count as attempts."""
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:12] in STARTERS.split()


def reason_to_hold(files: Mapping[str, bytes], result: LabResult) -> str:
    """Empty if the score stands. Only for a hand-in that is not known to come from the present kit."""
    if result.score == result.max_score:
        return ""
    pattern = C if result.language == "c" else PYTHON
    found = [pattern.search(decode_source(data)) for data in files.values()]
    found += [SAID.search(step.failure.saw) for step in result.steps if step.failure]
    example = next((each[0] for each in found if each), None)
    return f"it was written for the names of an earlier kit, such as `{example}`" if example else ""
