"""A course that updates its kit keeps the grades that it has given."""

from dataclasses import replace
from pathlib import Path

import pytest
from handins import LAB, RIGHT, course_in, lay, need

from niclab.course import batch, coursefile, earlier_grades, gradebook, policy
from niclab.course.collect import collect
from niclab.course.marking import Marked
from niclab.grading.failure import Failure

ZOE, WEI, OMAR = "0012345", "1000002", "1000003"
# It has an earlier name, and loses steps 5, 7 and 8, which leaves 12 of 22 points.
EARLIER = RIGHT.replace(b"        indirect = bool(", b"        CAPACITY\n        indirect = bool(")


def test_an_earlier_kits_starter_beside_the_answer_is_no_attempt(tmp_path):
    starter = Path(__file__).with_name("earlier_starter_of_lab_5.txt").read_bytes()
    handins = {f"{ZOE}/transmit.py": EARLIER, f"{ZOE}/transmit.c": starter.replace(b"\n", b"\r\n")}
    course = coursefile.load(course_in(tmp_path, handins, f"labs: {{{LAB.name}: }}"))
    found = collect(tmp_path / "handins", course, None, lambda path: False, "")
    assert [each.language for each in found.attempts] == ["python"]


@pytest.mark.slow
def test_a_score_is_kept_while_the_hand_in_and_the_seed_are_the_same(tmp_path, monkeypatch):
    need("bwrap")
    handins = {f"{each}/transmit.py": EARLIER for each in (ZOE, WEI)}
    path = course_in(tmp_path, handins, f"labs: {{{LAB.name}: }}")

    def grades():
        book = gradebook.run(tmp_path / "handins", coursefile.load(path), tmp_path / "grades")
        shown = {student.id: row[LAB.name].shown for student, row in book.rows.items()}
        return [shown[each] for each in (ZOE, WEI, OMAR)]

    with monkeypatch.context() as earlier_kit:
        for module in (policy, earlier_grades):
            earlier_kit.setattr(module, "reason_to_hold", lambda *_: "")
        assert grades()[:2] == ["12", "12"]
    feedback = tmp_path / "grades/feedback" / LAB.name / ZOE / "feedback.txt"
    before = feedback.read_text().splitlines()

    def nothing_passes(jobs, *_):
        for key, job in jobs.items():
            result = batch._not_graded(job, "").result
            failed = (replace(step, failure=Failure("a frame", "none")) for step in result.steps)
            yield key, Marked(replace(result, steps=tuple(failed)))

    batch.Saved(tmp_path / "grades" / gradebook.SAVED).clear()
    monkeypatch.setattr(batch, "grade_all", nothing_passes)
    lay(
        tmp_path / "handins", {f"{WEI}/transmit.py": EARLIER + b"# changed\n", f"{OMAR}/transmit.py": EARLIER}
    )
    assert grades() == grades() == ["12", "held", "held"]
    [note] = set(feedback.read_text().splitlines()) ^ set(before)
    assert "kept from an earlier kit" in note
    path.write_text(path.read_text().replace("secret: 0123", "secret: 3210"))
    assert grades() == ["held"] * 3
