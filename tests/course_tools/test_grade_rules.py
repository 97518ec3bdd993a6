"""The course's rules and the exported tables. Here an answer's last line says what it scores."""

import json
import os
import re
from datetime import datetime

import pytest
from handins import RIGHT, ROSTER, course_in, lay, packed, table, zipped

from niclab.course import batch, coursefile, gradebook
from niclab.course.marking import Marked
from niclab.grading.catalogue import find_lab
from niclab.grading.results import LabResult, StepResult
from pydriver.errors import FormatError, SetupError

ZOE, WEI, OMAR = "0012345", "1000002", "1000003"
LATE = "late: {percent_per_day: 10, max_days: 2, grace_minutes: 15}\n"
DUE = LATE + "labs: {05-transmit: {due: 2020-03-01 23:59}}\n"
MOODLE = "Zoë Müller_1_assignsubmission_file"


def worth(points):
    return RIGHT + b"# %d" % points


def at(day_and_time, points=20, student=ZOE):
    return packed(student, answer=worth(points), at=f"2020-03-{day_and_time}+01:00")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def grade_all(jobs, *_):
        for key, job in jobs.items():
            points = int(next(iter(job.files.values())).split()[-1])
            step = StepResult(job.lab.name, 1, 1, "all", points, "", fault="no QEMU" * (points == 99))
            yield key, Marked(LabResult(job.lab.name, job.language, 1, "", (step,)))

    def run(handins, rules=DUE, **more):
        course = coursefile.load(course_in(tmp_path, handins, rules, **more))
        return gradebook.run(tmp_path / "handins", course, tmp_path / "grades", sandboxed=False)

    monkeypatch.setattr(batch, "grade_all", grade_all)
    return run


def shown(book, student=ZOE, lab="05-transmit"):
    return next(row[lab].shown for each, row in book.rows.items() if each.id == student)


@pytest.mark.parametrize(
    ("time", "score"),
    [("01 23:59:59", "20"), ("02 00:14:59", "20"), ("02 00:15", "18"), ("03 00:15", "16"), ("04 00:15", "0")],
)
def test_the_late_rule(run, time, score):
    assert shown(run({"a.zip": at(time)})) == score


@pytest.mark.parametrize(("rule", "score"), [("first", "10"), ("best", "20"), ("last", "13.5")])
def test_which_attempt_counts(run, rule, score):
    handins = {"d.zip": at("01 09:00", 10), "c.zip": at("01 10:00"), "b.zip": at("02 10:00", 15)}
    assert shown(run(handins | {"too late.zip": at("09 10:00", 22)}, f"{DUE}attempt: {rule}")) == score


def test_two_attempts_in_no_known_order_are_held_unless_they_agree(run):
    rules = "labs: {5: }"
    handins = {f"{ZOE}/transmit.py": worth(10), f"{ZOE}/transmit (1).py": worth(12)}
    handins |= {f"{WEI}/a/transmit.py": worth(7), f"{WEI}/b/transmit.py": b"\n" + worth(7)}
    book = run(handins, rules)
    assert (shown(book), shown(book, WEI)) == ("held", "7") and "transmit (1).py (12)" in book.open_questions[
        0
    ]
    book = run({}, f"{rules}\nhandins: [{{path: {ZOE}/transmit.py, ignore: yes}}]")
    assert not book.open_questions and book.changes == [(ZOE, "05-transmit", "held", "12")]


def test_extensions_and_overrides_and_the_changes_they_make(run):
    handins = {f"{each}.zip": at("03 12:00", student=each) for each in (ZOE, WEI, OMAR)}
    assert run(handins).changes == []
    rules = f"{DUE}extensions: [{{student: Müller Zoë, lab: 5, due: 2020-03-03}}]\noverrides:\n"
    rules += f"- {{student: {WEI}, lab: 5, score: 21.5}}\n- {{student: daria, lab: 5, score: excused}}"
    changes = [(each.student, each.before, each.after) for each in run({}, rules).changes]
    assert changes == [(ZOE, "16", "20"), (WEI, "16", "21.5"), ("1000006", "0", "excused")]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{student: 42, lab: 5, score: 1}", "nobody on the roster"),
        ("{student: Alex Kim, lab: 5, score: 1}", "1000004.*1000005"),
        ("{student: zoe, lab: 5, score: 100}", "has 22 points"),
        (f"{{student: zoe, lab: 5, score: 1}}, {{student: {ZOE}, lab: 5, score: 2}}", "Keep one"),
    ],
)
def test_an_override_that_cannot_be_meant_is_refused(run, entry, said):
    with pytest.raises(FormatError, match=said):
        run({"a.zip": at("01 12:00")}, f"{DUE}overrides: [{entry}]")


def test_a_time_is_never_guessed(run, tmp_path):
    handins = {f"{MOODLE}/transmit.py": worth(20), "王伟_LATE_7_8_a.zip": at("01 12:00", student=WEI)}
    handins |= {"oneilhaddadomar_9_8_transmit.py": worth(20), "1000006/transmit.py": worth(20)}
    early = datetime(2020, 2, 1).timestamp()
    os.utime(lay(tmp_path / "handins", handins) / "1000006/transmit.py", (early, early))
    book = run({})
    # A file's own date is the student's, once their archive has been unpacked.
    assert [shown(book, each) for each in (ZOE, WEI, OMAR, "1000006")] == ["held", "held", "20", "held"]

    worksheet = "Identifier,Full name,Email address,Last modified (submission)\n"
    worksheet += 'Participant 1,Zoë Müller,zoe@example.org,"Monday, 2 March 2020, 1:05 PM"\n'
    worksheet += "Participant 2,伟 王,,2020-03-03 09:00\nParticipant 3,Alex Kim,akim@example.org,2020-03-01\n"
    lay(tmp_path, {"times.csv": worksheet + "Participant 4,Alex Kim,alex.kim@example.org,-\n"})
    book = run({}, DUE.replace("23:59}", "23:59, times: times.csv}"))
    assert [shown(book, each) for each in (ZOE, WEI, "1000004", "1000005")] == ["18", "16", "held", "0"]


def test_the_platforms_time_is_that_of_the_latest_attempt_only(run, tmp_path):
    lay(tmp_path, {"times.csv": f"ID,Submitted\n{ZOE},2020-03-02 12:00\n"})
    rules = DUE.replace("23:59}", "23:59, times: times.csv}") + "attempt: best"
    assert shown(run({"a.zip": at("01 10:00", 19), "b.zip": at("01 23:00", 20)}, rules)) == "19"


def test_what_was_here_before_the_due_date_is_in_time_but_its_feedback_must_wait(run):
    book = run({f"{ZOE}/transmit.py": worth(20)}, DUE.replace("2020", "2999"))
    assert shown(book) == "20" and "count until 2999-03-04 00:14" in book.warnings[0]


def test_it_says_how_many_grades_rest_on_a_students_clock(run):
    assert "for 1 of the grades, only the student's own clock" in run({"a.zip": at("01 12:00")}).warnings[0]


def test_a_record_that_the_hand_in_contradicts_decides_nothing(run, tmp_path):
    assert shown(run({"müllerzoë_7_8_a.zip": at("03 12:00")})) == "held"  # Canvas was given no due date
    lay(tmp_path, {"times.csv": f"ID,Submitted\n{WEI},2020-03-01 12:00\n"})  # an old download
    handins = {"b.zip": at("03 12:00", student=WEI), "c.zip": at("01 12:00", student=OMAR)}
    book = run(handins, DUE.replace("23:59}", "23:59, times: times.csv}"))
    assert (shown(book, WEI), shown(book, OMAR)) == ("held", "held")


def test_a_group_is_as_late_as_its_upload(run, tmp_path):
    lay(tmp_path, {"times.csv": f"ID,Submitted\n{ZOE},2020-03-02 12:00\n{WEI},-\n"})
    rules = DUE.replace("23:59}", "23:59, times: times.csv}") + "group_size: 2"
    book = run({"a.zip": packed(ZOE, WEI, answer=worth(20))}, rules)
    assert (shown(book), shown(book, WEI)) == ("18", "18")


def test_a_former_partners_hand_in_does_not_displace_a_students_own(run):
    handins = {"a.zip": at("01 09:00", 20, WEI), "b.zip": packed(ZOE, WEI, answer=worth(5))}
    book = run(handins, f"{DUE}group_size: 2")
    assert (shown(book), shown(book, WEI)) == ("5", "held")
    assert shown(run({}, f"{DUE}group_size: 2\nhandins: [{{path: b.zip, student: {ZOE}}}]"), WEI) == "20"


def test_an_extension_that_the_due_date_has_overtaken_costs_nothing(run):
    rules = f"{DUE}extensions: [{{student: {ZOE}, lab: 5, due: 2020-02-29}}]"
    assert shown(run({"a.zip": at("01 12:00")}, rules)) == "20"


def test_nobody_gets_a_zero_while_a_hand_in_might_be_theirs(run):
    book = run({"a.zip": at("01 12:00"), "whose.zip": zipped({"transmit.py": worth(5)})})
    assert (shown(book), shown(book, WEI)) == ("20", "held")
    book = run({}, f"{DUE}handins: [{{path: whose.zip, student: {WEI}, time: 2020-03-01}}]")
    assert (shown(book, WEI), shown(book, OMAR)) == ("5", "0")


def test_a_hand_in_that_has_gone_since_the_last_run_is_no_zero(run, tmp_path):
    run({"a.zip": at("01 12:00"), "b.zip": at("01 12:00", student=WEI)})
    (tmp_path / "handins/a.zip").unlink()
    assert [shown(run({})) for _ in range(2)] == ["held", "held"]
    assert shown(run({}, f"{DUE}handins: [{{path: a.zip, ignore: yes}}]")) == "0"


def test_neither_a_fault_nor_a_refusal_nor_time_that_is_left_is_a_zero(run):
    book = run({"a.zip": at("01 12:00", 99), f"{WEI}.zip": b"PK"}, DUE.replace("2020", "2999"))
    assert [shown(book, each) for each in (ZOE, WEI, OMAR)] == ["held", "held", "not yet in"]
    assert set(book.totals.values()) == {None}


def test_the_total_is_weighted_and_leaves_out_what_is_excused(run):
    handins = {f"{each}.zip": at("01 12:00", 11, each) for each in (ZOE, WEI)}
    handins["b.zip"] = packed(OMAR, lab=find_lab("6"), answer=b"0")
    rules = f"labs: {{5: {{weight: 3}}, 6: , 7: }}\noverrides: [{{student: {WEI}, lab: 6, score: excused}}]"
    assert list(run(handins, rules).totals.values())[:3] == [37.5, 50, 0]


def test_moodle_gets_one_identifier_that_is_never_blank(run, tmp_path):
    roster = ROSTER.replace("wei@example.org", "").replace("1000003", "").replace("Zoë", "=1+1")
    book = run({"a.zip": at("02 12:00"), "stranger.zip": packed("77"), "1000006.zip": b""}, roster=roster)
    rows = table(tmp_path / "grades/moodle.csv")
    assert rows[:2] == [
        ["Email address", "Full name", "05-transmit", "Total %"],
        ["zoe@example.org", "'=1+1 Müller", "18", "81.82"],
    ]
    assert len(rows) == 6 and all(row[0] for row in rows) and rows[-1][2:] == ["-", "-"]
    assert "leaves out 伟 王" in book.warnings[-1]


def test_canvas_gets_its_columns_in_order_and_its_own_ids(run, tmp_path):
    rules = f"labs: {{5: {{column: lab five}}}}\noverrides: [{{student: {WEI}, lab: 5, score: excused}}]"
    run({"a.zip": at("01 12:00")}, rules)
    assert table(tmp_path / "grades/canvas.csv")[:4] == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "lab five"],
        ["Points Possible", "", "", "", "", "22"],
        ["Zoë Müller", "", ZOE, "zoe@example.org", "", "20"],
        ["伟 王", "", WEI, "wei@example.org", "", "EX"],
    ]
    export = f'Student,ID,SIS User ID,SIS Login ID,Section,Lab Five (88)\n"Müller, Zoë",501,{ZOE},zoe,A,\n'
    run({}, rules, roster=f"{export}Wei,502,{WEI},wei,B,\n")
    rows = table(tmp_path / "grades/canvas.csv")
    assert (rows[0][5], rows[2]) == ("Lab Five (88)", ["Müller, Zoë", "501", ZOE, "zoe", "A", "20"])


def test_a_files_name_is_no_formula_where_cells_end_at_semicolons(run, tmp_path):
    run({f"{ZOE}/x;=1+1.py": worth(1)}, "labs: {5: }")
    assert "x;'=1+1.py was taken" in table(tmp_path / "grades/grades.csv")[1][-1]


def test_an_id_cannot_lead_feedback_out_of_its_folder(run, tmp_path):
    run({"a.zip": packed("../../x", answer=worth(1))}, roster="ID,Name\n../../x,A\n")
    [folder] = (tmp_path / "grades/feedback/05-transmit").iterdir()
    assert re.fullmatch(r"[%\w.]+", folder.name) and (folder / "feedback.txt").exists()


def test_it_writes_only_into_a_folder_of_its_own_and_version(run, tmp_path):
    lay(tmp_path, {"grades/feedback/mine.txt": "notes"})
    with pytest.raises(SetupError, match="holds other files"):
        run({"a.zip": at("01 12:00")})
    lay(tmp_path, {"grades/.results/lock": "", "grades/grades.json": '{"version": 2}'})
    with pytest.raises(FormatError, match="newer niclab"):
        run({})
    student = {"id": ZOE, "labs": {"05-transmit": {"status": "graded", "score": 3, "handin": "a.zip"}}}
    lay(tmp_path, {"grades/grades.json": json.dumps({"version": 1, "students": [student]})})
    assert run({}).changes == [(ZOE, "05-transmit", "3", "20")]
