"""Tables as people save them: any separator, a title above the header, empty rows."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.cells import TOP_ROWS, read_grids
from bagwise.utils.files import PathLike

UNNAMED = "Unnamed: "
_MOST_TITLE_ROWS = 30
_BLANKS = " \t\r\n\xa0\u200b\u202f\u3000\ufeff"


def read_table(path: PathLike, *, expect: Collection[str] = ()) -> pd.DataFrame:
    """Read a CSV file or a workbook as trimmed text, indexed by the row number in the file.

    Blank cells are `""`. A column with values but no heading is named `Unnamed: 0` and so on.

    Args:
        expect: Likely headings. They tell the header from a title, and choose among worksheets.
    """
    path = Path(path)
    wanted = {heading_key(name) for name in expect}
    grids = {name: _trimmed(grid) for name, grid in read_grids(path).items()}
    tables = {name: _headed(path, grid, wanted) for name, grid in grids.items() if len(grid) > 1}
    tables = {name: table for name, table in tables.items() if len(table)}
    if not tables:
        raise BagwiseError(f"{path} holds no table. It needs a header row and rows below it.")
    fit = {
        name: (table.shape[1] > 1, len(wanted & set(map(heading_key, table.columns))))
        for name, table in tables.items()
    }
    best = [name for name in tables if fit[name] == max(fit.values())]
    if len(best) > 1:
        raise BagwiseError(
            f"{path} has several worksheets that could be the table: {', '.join(best)}. "
            "Hide the others, or save the right one as a file of its own."
        )
    return tables[best[0]]


def heading_key(name: str) -> str:
    """A heading without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The table's own spelling of the first of `names` that it has, in any letter case."""
    for name in names:
        found = [column for column in table.columns if heading_key(column) == heading_key(name)]
        if len(found) > 1 and name in found:
            found = [name]
        if len(found) > 1 or (found and f"{found[0]} (2)" in table.columns):
            raise BagwiseError(f"The table has two columns named {name!r}. Rename one of them.")
        if found:
            return found[0]
    return None


def to_numbers(column: pd.Series, *, path: PathLike, allow_blank: bool = False) -> np.ndarray:
    """A column of `read_table` as float64, with a decimal point or comma. Blanks become NaN."""
    text = column.str.replace("\u2212", "-")
    with_comma = text.str.contains(",", regex=False)
    if with_comma.any():
        grouped = text.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}")
        if grouped[with_comma].all() or text.str.contains(".", regex=False).any():
            row = with_comma.idxmax()
            raise BagwiseError(
                f"{path}, row {row}: the comma in {column[row]!r} ({column.name}) could mark "
                "decimals or thousands. Write the numbers without thousands separators, and "
                "with one kind of decimal mark."
            )
        text = text.str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    wrong = ~np.isfinite(numbers) & ~(allow_blank & (text == "").to_numpy())
    if wrong.any():
        row = column.index[wrong.argmax()]
        found = repr(column[row]) if column[row] else "blank"
        raise BagwiseError(f"{path}, row {row}: {column.name} is {found}. It must be a number.")
    return numbers


def _trimmed(grid: pd.DataFrame) -> pd.DataFrame:
    if grid.empty:
        return grid
    cells = pd.DataFrame({number: grid[number].str.strip(_BLANKS) for number in grid.columns})
    filled = (cells != "").to_numpy()
    trimmed = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    trimmed.attrs = grid.attrs
    return trimmed


def _headed(path: Path, grid: pd.DataFrame, wanted: set[str]) -> pd.DataFrame:
    start = _header_row(grid.iloc[:TOP_ROWS].to_numpy(dtype=object), wanted)
    headings, body = grid.iloc[start], grid.iloc[start + 1 :]
    again = body[body.iloc[:, -1] == headings.iloc[-1]]
    if len(again):
        body = body.drop(again.index[(again == headings).all(axis=1)])
    seen: Counter[str] = Counter()
    names = {}
    for number, heading in headings.items():
        if not heading:
            filled = body.index[body[number] != ""]
            if filled.empty:
                continue
            if grid.attrs.get("separator") == "," and not any(headings.loc[number:]):
                raise BagwiseError(
                    f"{path}, row {filled[0]}: there are more cells than headings. Give each "
                    "column a heading, and put quotation marks around cells that hold a comma."
                )
        name = " ".join(heading.split()) or f"{UNNAMED}{number}"
        seen[name] += 1
        names[number] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    table = body[list(names)].set_axis(list(names.values()), axis=1)
    table.attrs = {}
    return table


def _header_row(top: np.ndarray, wanted: set[str]) -> int:
    """The row with most expected headings, or else the first that is as full as those below."""
    filled = (top != "").sum(axis=1)
    usual = median_low(filled[len(top) // 2 :])
    rows = [row for row in range(len(top) - 1) if filled[row] >= min(2, usual)][:_MOST_TITLE_ROWS]
    rows = [row for row in rows if filled[row] > usual / 2] or [0]
    known = [len(wanted.intersection(map(heading_key, top[row]))) for row in rows]
    if max(known) > 0:
        return rows[int(np.argmax(known))]
    for row, below in pairwise([*rows, len(top) - 1]):
        numbers_begin = _has_number(top[below]) and not _has_number(top[row])
        if filled[row] >= usual - (top[row, 0] == "") or numbers_begin:
            return row
    return rows[0]


def _has_number(cells: np.ndarray) -> bool:
    return any(re.fullmatch(r"-?[\d.,]+", cell) for cell in cells)
