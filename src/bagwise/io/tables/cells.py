"""CSV files and workbooks as grids of text, before any row is taken for a header."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io import limits

TOP_ROWS = 60
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SEPARATORS = "\t;,|"


def read_grids(path: Path) -> dict[str, pd.DataFrame]:
    """Each visible worksheet by name, indexed by row number. A CSV file is one, named `""`."""
    try:
        _check_limit(path, path.stat().st_size, limits.SHEET_BYTES, "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise BagwiseError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if content.startswith(_WORKBOOK_SIGNATURES):
        grids = _worksheets(path, content)
    else:
        grids = {"": _delimited(path, content)}
    return {name: grid.set_axis(grid.index + 1) for name, grid in grids.items()}


def _check_limit(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BagwiseError(
            f"{path} has {count:,} {what}, and the limit is {limit:,}. "
            "Keep only the rows and columns that are needed."
        )


def _delimited(path: Path, content: bytes) -> pd.DataFrame:
    lines = max(content.count(b"\n"), content.count(b"\r"))
    _check_limit(path, lines, limits.SHEET_ROWS, "rows")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BagwiseError(
            f"{path} is not UTF-8 text (line {line}). Save it as 'CSV UTF-8' or as .xlsx."
        ) from None
    if "\0" in text:
        raise BagwiseError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.")
    # Excel's own hint at the separator, and the end-of-file mark of old Windows programs.
    text = re.sub(r'\A"?sep=."?(?=[\r\n])', "", text).rstrip("\x1a")
    try:
        separator, width = _layout(text)
        _check_limit(path, lines * width, limits.SHEET_CELLS, "cells")
        grid = pd.read_csv(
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
    grid.attrs["separator"] = separator
    return grid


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


def _worksheets(path: Path, content: bytes) -> dict[str, pd.DataFrame]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            _check_unpacked_size(path, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))

        def rows_of(name: str) -> Sequence[Sequence[object]]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            return sheet.to_python(skip_empty_area=False)

        return {
            sheet.name: pd.DataFrame(
                [[_as_text(cell) for cell in row] for row in rows_of(sheet.name)],
                dtype=str,
            )
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise BagwiseError(
            f"Cannot open {path} as a workbook ({error}). Save it again, without a password."
        ) from None


def _check_unpacked_size(path: Path, content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        size = sum(entry.file_size for entry in entries)
        _check_limit(path, size, limits.SHEET_BYTES, "bytes when unpacked")
        for entry in entries:
            with archive.open(entry) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if corner:
                columns = sum((c - 64) * 26**power for power, c in enumerate(corner[1][::-1]))
                _check_limit(path, columns * int(corner[2]), limits.SHEET_CELLS, "cells")


def _as_text(cell: object) -> str:
    """Workbooks store every number as a float, also an ID such as 49."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
