"""The home page's requests: the route with the student's progress, and the news of updates."""

import json
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

from niclab import resources, route, workspace
from niclab.browser.handler import Handler
from niclab.grading.progress import Progress


def page(folder: Path) -> dict[str, Any]:
    course = route.load(Progress(folder))
    titles = {stop.path: stop.title for stop in course.stops}
    return {
        "stops": [asdict(stop) for stop in course.stops],
        "next": course.next and course.next.name,
        "latest": course.latest and course.latest.name,
        "totals": course.totals,
        "news": [
            {"path": name, "title": titles.get(name, name), **asdict(item)}
            for name, item in workspace.news(folder).items()
        ],
    }


def note_run(folder: Path, path: str, cell: str) -> None:
    """A notebook is done once the last code cell of the kit's version has run, whatever was added to it."""
    if PurePosixPath(path).parent.as_posix() == "notebooks" and (source := resources.file(path)):
        cells = [each for each in json.loads(source.read_bytes())["cells"] if each["cell_type"] == "code"]
        Progress(folder).ran(source.stem, to_its_end=any(cell == last.get("id") for last in cells[-1:]))


class Page(Handler):
    async def get(self) -> None:
        await self.answer(lambda: page(self.folder))


class Action(Handler):
    async def post(self, action: str) -> None:
        folder, body = self.folder, self.get_json_body() or {}

        def act() -> dict[str, str]:
            match action:
                case "ran":
                    note_run(folder, body["path"], body["cell"])
                case "mark":
                    Progress(folder).mark(body["name"], body["done"])
                case "dismiss":
                    workspace.dismiss(folder, body["paths"])
                case "take":
                    kept = workspace.take_new_version(folder, body["path"])
                    route.forget_answer(Progress(folder), body["path"])
                    return {"kept": kept.relative_to(folder).as_posix()}
            return {}

        await self.answer(act)


HANDLERS = [("home", Page), ("home/(ran|mark|dismiss|take)", Action)]
