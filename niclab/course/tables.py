"""Text and CSV files, as editors and spreadsheets save them and as spreadsheets will open them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import charset_normalizer

from niclab.files import replacing
from pydriver.errors import FormatError

MAX_SIZE = 8 << 20
SEPARATORS = ",;\t|"
TITLE_ROWS = 20  # the header is looked for this far down

Row = tuple[int, list[str]]  # with the number of its line


def read_text(path: Path, encoding: str = "") -> str:
    with path.open("rb") as file:
        data = file.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise FormatError(f"{path} is larger than {MAX_SIZE >> 20} MiB. Is it the right file?")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FormatError(f"{path} is a workbook or an archive. Save it as CSV, or as plain text.")
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=[encoding] if encoding else None, threshold=0.5
    )
    if (best := matches.best()) is None:
        raise FormatError(f"{path} is not {encoding or 'a text file'}. Save it as UTF-8.")
    # A few accents fit many code pages equally well. Of those, Windows' western one is by far the commonest.
    western = (
        each for each in matches if "cp1252" in each.could_be_from_charset and each.chaos <= best.chaos
    )
    text = str(best if best.encoding.startswith("utf") else next(western, best))
    return unicodedata.normalize("NFC", text).lstrip("\N{BYTE ORDER MARK}").rstrip("\x1a")


def fold(text: str) -> str:
    """What is left of a name whichever way it is written: without case, Latin accents or punctuation."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    kept = (c for c in letters if unicodedata.category(c)[0] in "LNM" and not "\u0300" <= c <= "\u036f")
    return unicodedata.normalize("NFC", "".join(kept))


def _tidy(cell: str) -> str:
    return re.sub(r"[\0-\x1f\x7f-\x9f\u200b]", "", " ".join(cell.split())).strip()


def read_table(
    path: Path, is_heading: Callable[[str], bool], wanted: str, encoding: str = ""
) -> tuple[list[str], list[Row]]:
    """The header, which is the row with the most known headings, and the rows below it that are not empty."""
    text = read_text(path, encoding)
    readings = []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, list(map(_tidy, row))) for row in reader]
        except csv.Error:
            continue
        rows = [row for row in rows if any(row[1])]
        for at, (_, cells) in enumerate(rows[:TITLE_ROWS]):
            if known := sum(map(is_heading, cells)):
                readings.append(((known, len(cells), -at), rows[at:]))
    if not readings:
        raise FormatError(f"{path} has no header row that names {wanted}.")
    (_, header), *body = max(readings, key=lambda reading: reading[0])[1]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise FormatError(
                f"{path}, line {line}, has more cells than the header. Is a quotation mark missing?"
            )
    return header, [
        (line, cells + [""] * (len(header) - len(cells))) for line, cells in body if cells != header
    ]


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. In many countries a semicolon starts one."""
    return re.sub(r'(^|;)(?=[\s"]*[=+@-].)', r"\1'", cell)


def write_table(path: Path, rows: Iterable[Sequence[str]]) -> None:
    # Without the byte order mark Excel misreads names. Moodle and Canvas both take it.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([as_text(cell) for cell in row] for row in rows)
