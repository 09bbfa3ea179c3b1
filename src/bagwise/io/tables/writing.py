"""CSV files in which text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bagwise.utils.files import PathLike, append_lines, atomic_path

_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def guard(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguard(text: str) -> str:
    """The inverse of `guard`."""
    return text[1:] if text.startswith("'") and guard(text[1:]) == text else text


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8 CSV atomically. None and NaN become empty cells."""
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def append_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Add rows to a file that `write_csv` wrote."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    append_lines(path, text.getvalue().encode(errors="replace"))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return guard(value)
    return "" if value is None or value != value else value
