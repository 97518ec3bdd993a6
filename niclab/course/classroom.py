"""GitHub Classroom: a workflow that grades each push, and `python -m niclab.course.classroom`, which it runs.

Its scores are provisional, since a student can edit whatever runs in their own repository.
"""

import base64
import json
import os
from typing import Any

from niclab.course import templates
from niclab.grading.answers import find_answer
from niclab.grading.catalogue import all_labs
from niclab.grading.grader import DEFAULT_SEED, grade_answer
from niclab.grading.nursery import Nursery
from niclab.grading.results import LabResult

WORKFLOW = ".github/workflows/classroom.yml"


def files(gitignore: bytes) -> dict[str, bytes]:
    """What such an edition has besides, or instead. Here a student's work belongs in the repository."""
    ignored = gitignore.replace(b"/work/\n", b"/work/handins/\n/work/.niclab-host-path\n")
    return {WORKFLOW: templates.fill("classroom.yml").encode(), ".gitignore": ignored}


def report(results: list[LabResult]) -> dict[str, Any]:
    """For GitHub's action autograding-grading-reporter.

    Its log counts the tests that pass, and Classroom adds up their scores. A test for each point suits both.
    """
    words = {"passed": "pass", "failed": "fail", "not graded": "error"}
    tests = [
        {
            "name": f"{step.lab}, step {step.number}",
            "status": words[step.status],
            "score": int(bool(step.score)),
        }
        for result in results
        for step in result.steps
        for _ in range(step.points)
    ]
    worst = next(
        (word for word in ("error", "fail") if any(each["status"] == word for each in tests)), "pass"
    )
    return {"version": 1, "status": worst, "max_score": len(tests), "tests": tests}


def main() -> None:
    results = []
    with Nursery() as nursery:
        for lab in all_labs():
            tried = [
                grade_answer(find_answer(lab, language), DEFAULT_SEED, nursery) for language in lab.languages
            ]
            results.append(max(tried, key=lambda result: result.score or 0))
            print(results[-1].text(), flush=True)
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        print(f"result={base64.b64encode(json.dumps(report(results)).encode()).decode()}", file=outputs)


if __name__ == "__main__":
    main()
