"""The shapes and the one style of the course's diagrams, which make_diagrams.py draws.

A diagram is shown through <img>, which does not see the page's theme, so each has a light sheet of its own.
Colour only repeats what a label says: blue for what the driver writes, orange for what the card writes.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest
from xml.sax.saxutils import escape

Point = tuple[float, float]

WIDTH = 760
LINE = 18  # from one line of text to the next
ROW = 24  # the height of a table's row
STYLE = """\
text { font: 13px sans-serif; fill: #1b1f24; }
tspan { font-family: monospace; }
rect, .shape { fill: #ffffff; stroke: #57606a; }
.line { fill: none; stroke: #1b1f24; stroke-width: 1.4; stroke-linejoin: round; }
.tip { fill: #1b1f24; }
.sheet { fill: #fcfcfa; stroke: #afb8c1; }
.driver { fill: #d9e9fb; stroke: #1f5fa8; }
.card { fill: #fde5c8; stroke: #a85400; }
.data { fill: #dff2df; stroke: #2f7339; }
.unused { fill: #eef0f2; stroke: #8c959f; }
.guide { stroke: #6e7781; stroke-width: 1; stroke-dasharray: 4 3; }
.thick { stroke-width: 3; }
.bold { font-weight: bold; }
.note { fill: #4a535d; }"""


def number(value: float) -> str:
    return f"{round(value, 1):g}"


def path_data(points: Sequence[Point]) -> str:
    return "M" + " L".join(f"{number(x)} {number(y)}" for x, y in points)


class Drawing:
    """One diagram. In any text, a new line starts a line, and `backticks` mark code."""

    def __init__(self, height: int, title: str, description: str) -> None:
        self.height, self.title, self.description = height, title, description
        self.parts: list[str] = []
        self.box(0.5, 0.5, WIDTH - 1, height - 1, kind="sheet", radius=8)

    def text(self, x: float, y: float, words: str, anchor: str = "middle", kind: str = "") -> None:
        """Text whose first line is centred on the height `y`."""
        style = f' class="{kind}"' if kind else ""
        for count, line in enumerate(words.splitlines()):
            runs = escape(line).split("`")
            runs[1::2] = [f"<tspan>{run}</tspan>" for run in runs[1::2]]
            place = f'x="{number(x)}" y="{number(y + 4.5 + count * LINE)}" text-anchor="{anchor}"'
            self.parts.append(f"<text {place}{style}>{''.join(runs)}</text>")

    def heading(self, x: float, y: float, name: str, note: str = "", anchor: str = "middle") -> None:
        self.text(x, y, name, anchor, "bold")
        self.text(x, y + LINE, note, anchor, "note")

    def box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        words: str = "",
        kind: str = "",
        radius: int = 0,
    ) -> None:
        place = f'x="{number(x)}" y="{number(y)}" width="{number(width)}" height="{number(height)}"'
        extras = (f' rx="{radius}"' if radius else "") + (f' class="{kind}"' if kind else "")
        self.parts.append(f"<rect {place}{extras}/>")
        self.text(x + width / 2, y + (height - words.count("\n") * LINE) / 2, words)

    def strip(self, x: float, y: float, height: float, cells: Sequence[tuple[float, str, str]]) -> None:
        """Boxes side by side, each given as its width, its text and its kind."""
        for width, words, kind in cells:
            self.box(x, y, width, height, words, kind)
            x += width

    def table(
        self, x: float, y: float, columns: dict[str, float], rows: dict[int, list[str]], kind: str
    ) -> None:
        """Eight numbered rows from `y` down, under the columns' names. `rows` has those that are in use."""
        left = x
        for name, width in columns.items():
            self.text(left + width / 2, y - 11, name)
            left += width
        first, *widths = columns.values()
        for row in range(8):
            style = kind if row in rows else "unused"
            cells = [
                (width, words, style) for width, words in zip_longest(widths, rows.get(row, []), fillvalue="")
            ]
            self.strip(x, y + row * ROW, ROW, [(first, f"{row}", ""), *cells])

    def line(self, *points: Point, kind: str = "") -> None:
        self.parts.append(f'<path d="{path_data(points)}" class="{f"line {kind}".strip()}"/>')

    def shape(self, points: Sequence[Point], kind: str) -> None:
        self.parts.append(f'<path d="{path_data(points)} Z" class="{kind}"/>')

    def arrow(self, *points: Point, kind: str = "") -> None:
        """A line whose tip ends exactly on the last point."""
        (from_x, from_y), (x, y) = points[-2:]
        length = math.hypot(x - from_x, y - from_y)
        dx, dy = (x - from_x) / length, (y - from_y) / length
        base_x, base_y = x - 9 * dx, y - 9 * dy
        half = 5.5 if kind == "thick" else 4
        self.line(*points[:-1], (base_x, base_y), kind=kind)
        corners = [(base_x - side * dy, base_y + side * dx) for side in (half, -half)]
        self.shape([(x, y), *corners], "tip")

    def span(self, left: float, right: float, y: float, words: str, above: bool = False) -> None:
        """A bracket that opens towards what it measures, with its label on the other side."""
        tick = 6 if above else -6
        self.line((left + 2, y + tick), (left + 2, y), (right - 2, y), (right - 2, y + tick))
        self.text((left + right) / 2, y - 12 - words.count("\n") * LINE if above else y + 13, words)

    def svg(self) -> str:
        size = f'width="{WIDTH}" height="{self.height}" viewBox="0 0 {WIDTH} {self.height}"'
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
            f"<title>{escape(self.title)}</title>",
            f"<desc>{escape(self.description)}</desc>",
            f"<style>\n{STYLE}\n</style>",
            *self.parts,
            "</svg>\n",
        ]
        return "\n".join(lines)
