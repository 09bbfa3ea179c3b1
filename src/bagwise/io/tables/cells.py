"""CSV files and workbooks as grids of text, before any row is taken for a header."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import charset_normalizer
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io import limits

TOP_ROWS = 60
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = "\t;,|"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
# Excel's hint at the separator, and the fence around a table that was copied from Markdown.
_FIRST_LINE_NOISE = re.compile(r'("?sep=."?|```\w*)(?=[\r\n])')
_USED_RANGE = re.compile(rb'<dimension ref="\w+:([A-Z]+)(\d+)"')
_CELL_WITH_VALUE = re.compile(rb'<c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)><(?:v|f|is)\b')
_ODS_CELL_MERGED_DOWN = re.compile(rb'number-rows-spanned="(?!1")')
_EXACT_IN_EXCEL = 10**15


@dataclass(frozen=True, eq=False)
class Grid:
    """A worksheet or a CSV file.

    Attributes:
        cells: Text, indexed by the row number that a spreadsheet shows.
        separator: That of a CSV file.
        merged: The rows and columns of each merged cell, as inclusive slices for `cells.loc`.
    """

    cells: pd.DataFrame
    separator: str = ""
    merged: Sequence[tuple[slice, slice]] = ()


def read_grids(path: Path) -> dict[str, Grid]:
    """Each visible worksheet by name. A CSV file is one, named `""`."""
    content = _read_bytes(path)
    if content.startswith(_WORKBOOK_SIGNATURES):
        return _worksheets(path, content)
    return {"": _delimited(path, _decode(path, content))}


def read_text(path: Path) -> str:
    return _decode(path, _read_bytes(path))


def _read_bytes(path: Path) -> bytes:
    try:
        _check_limit(path, path.stat().st_size, limits.SHEET_BYTES, "bytes")
        return path.read_bytes()
    except OSError as error:
        raise BagwiseError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _decode(path: Path, content: bytes) -> str:
    # A table of IDs and numbers is no prose. Judged by its language, UTF-8 with a few tick marks
    # passes for Windows-1252, and `não` for Chinese; so these settings judge only the bytes.
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=1,
        threshold=100,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise BagwiseError(f"{path} is not text. Save it as 'CSV UTF-8' or as .xlsx.")
    return str(match)


def _check_limit(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BagwiseError(
            f"{path} has {count:,} {what}, and the limit is {limit:,}. "
            "Keep only the rows and columns that are needed."
        )


def _delimited(path: Path, text: str) -> Grid:
    lines = max(text.count("\n"), text.count("\r"))
    _check_limit(path, lines, limits.SHEET_ROWS, "rows")
    if noise := _FIRST_LINE_NOISE.match(text):
        text = text[noise.end() :]
    # Fixed-width exports pad with NUL, and old Windows programs end a file with \x1a.
    text = text.replace("\0", "").rstrip("\x1a\r\n").removesuffix("```")
    try:
        separator, width = _layout(text)
        _check_limit(path, lines * width, limits.SHEET_CELLS, "cells")
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        raise BagwiseError(
            f"{path} is not a regular table ({cause}). Close each quotation mark, and put "
            "quotation marks around cells that hold the separator."
        ) from None
    return Grid(cells.set_axis(cells.index + 1), separator)


def _layout(text: str) -> tuple[str, int]:
    """The separator that cuts most of the top rows into equally many cells, and the widest row."""
    lines = (line[0] for line in re.finditer(r"[^\r\n]+[\r\n]*", text))
    top = list(islice(lines, TOP_ROWS))
    layouts = []
    for separator in _SEPARATORS:
        rows = csv.reader(top, delimiter=separator, skipinitialspace=True)
        widths = Counter(map(len, rows))
        agreeing = max((count for width, count in widths.items() if width > 1), default=0)
        layouts.append((agreeing, separator, max(widths, default=1)))
    return max(layouts, key=lambda layout: layout[0])[1:]


def _worksheets(path: Path, content: bytes) -> dict[str, Grid]:
    from python_calamine import (
        CalamineError,
        CalamineWorkbook,
        MergedCellsNotSupported,
        SheetVisibleEnum,
    )

    def grid_of(name: str) -> Grid:
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            ranges = sheet.merged_cell_ranges
        except MergedCellsNotSupported:
            sheet, ranges = book.get_sheet_by_name(name, load_merged_cells=False), []
        rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype=str)
        merged = [(slice(a[0] + 1, b[0] + 1), slice(a[1], b[1])) for a, b in ranges]
        return Grid(cells, merged=merged)

    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            _check_archive(path, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return {
            sheet.name: grid_of(sheet.name)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BagwiseError(
            f"Cannot open {path} as a workbook ({error}). Save it again, without a password."
        ) from None


def _check_archive(path: Path, content: bytes) -> None:
    """Refuse what would exhaust the memory, or could not be read as it shows."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        size = sum(entry.file_size for entry in entries)
        _check_limit(path, size, limits.SHEET_BYTES, "bytes when unpacked")
        for entry in entries:
            with archive.open(entry) as part:
                used_range = _USED_RANGE.findall(part.read(4096))
            # Formatting whole rows or columns stretches the used range, but only values count.
            if _area(used_range) > limits.SHEET_CELLS:
                filled = _CELL_WITH_VALUE.findall(archive.read(entry))
                _check_limit(path, _area(filled), limits.SHEET_CELLS, "cells")
            if entry.filename == "content.xml" and _ODS_CELL_MERGED_DOWN.search(
                archive.read(entry)
            ):
                raise BagwiseError(
                    f"{path} has cells that are merged over several rows, which cannot be read "
                    "from an OpenDocument file. Save it as .xlsx."
                )


def _area(references: Sequence[tuple[bytes, bytes]]) -> int:
    """How many cells lie between A1 and the farthest of these column letters and row numbers."""
    letters = max((column for column, _ in references), key=lambda c: (len(c), c), default=b"")
    columns = sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))
    return columns * max((int(row) for _, row in references), default=0)


def _as_text(cell: object) -> str:
    """Workbooks store every number as a float, also an ID such as 49.

    A number that may have lost digits is written as Excel shows it, so that it is not taken for
    an exact ID.
    """
    if not (isinstance(cell, float) and cell.is_integer()):
        return str(cell)
    is_exact = abs(cell) < _EXACT_IN_EXCEL or (abs(cell) < 2**53 and cell % 10)
    return str(int(cell)) if is_exact else f"{cell:.14E}"
