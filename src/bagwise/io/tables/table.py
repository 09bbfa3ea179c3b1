"""Tables as people save them: any separator, a title above the header, empty rows."""

import dataclasses
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.cells import TOP_ROWS, Grid, read_grids
from bagwise.io.tables.header import SUBHEADING, find_header, heading_key
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of

__all__ = ["UNNAMED", "find_column", "heading_key", "named_column", "quoted_list", "read_table"]

UNNAMED = "Unnamed: "
_BLANKS = " \t\r\n\xa0\u200b\u202f\u3000\ufeff"


def read_table(
    path: PathLike, *, expect: Collection[str] = (), has_units: bool = True
) -> pd.DataFrame:
    """Read a CSV file or a workbook as trimmed text, indexed by the row number in the file.

    Blank cells are `""`. A column with values but no heading is named `Unnamed: 0` and so on,
    and one under two header rows `Group > Subheading`. A merged cell fills all that it covers.

    Args:
        expect: Likely headings. They tell the header from a title, and choose among worksheets.
        has_units: Whether a lone subheading is a unit, to be left out of the column's name.
    """
    path = Path(path)
    wanted = {heading_key(name) for name in expect}
    grids = {name: _trimmed(grid) for name, grid in read_grids(path).items()}
    tables = {
        name: _headed(path, grid, wanted, has_units)
        for name, grid in grids.items()
        if len(grid.cells) > 1
    }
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


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The table's own spelling of the first of `names` that it has, in any letter case."""
    for name in names:
        columns = [column for column in table.columns if heading_key(column) == heading_key(name)]
        if len(columns) > 1 and name in columns:
            columns = [name]
        if len(columns) > 1 or (columns and f"{columns[0]} (2)" in table.columns):
            raise BagwiseError(f"The table has two columns named {name!r}. Rename one of them.")
        if columns:
            return columns[0]
    return None


def named_column(table: pd.DataFrame, name: str, path: PathLike) -> str:
    """The column that a user named, by its whole heading or by one of its two header rows."""
    if column := find_column(table, name):
        return column
    key = heading_key(name)
    columns = [c for c in table.columns if key in map(heading_key, c.split(SUBHEADING))]
    if len(columns) != 1:
        raise BagwiseError(f"{path} has no column {name!r}. It has {quoted_list(table.columns)}.")
    return columns[0]


def quoted_list(headings: Collection[str]) -> str:
    return some_of(list(map(repr, headings)), most=20)


def _trimmed(grid: Grid) -> Grid:
    """Without spaces around cells, and without empty rows and columns."""
    if grid.cells.empty:
        return grid
    cells = pd.DataFrame(
        {number: column.str.strip(_BLANKS) for number, column in grid.cells.items()}
    )
    filled = (cells != "").to_numpy()
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    # Cells merged across are filled only below the header, or a title would look like one.
    downwards = [(rows, slice(columns.start, columns.start)) for rows, columns in grid.merged]
    return dataclasses.replace(grid, cells=_unmerged(cells, downwards))


def _unmerged(cells: pd.DataFrame, merged: Collection[tuple[slice, slice]]) -> pd.DataFrame:
    if not merged:
        return cells
    values = cells.to_numpy(dtype=object, copy=True)
    for rows, columns in merged:
        if rows.start in cells.index and columns.start in cells.columns:
            area = values[
                cells.index.slice_indexer(rows.start, rows.stop),
                cells.columns.slice_indexer(columns.start, columns.stop),
            ]
            area[:] = area[0, 0]
    return pd.DataFrame(values, index=cells.index, columns=cells.columns, dtype=str)


def _headed(path: Path, grid: Grid, wanted: set[str], has_units: bool) -> pd.DataFrame:
    top = grid.cells.iloc[:TOP_ROWS].to_numpy(dtype=object)
    cells, start = find_header(top, wanted, has_units=has_units)
    headings, body = pd.Series(cells, index=grid.cells.columns), grid.cells.iloc[start:]
    for header_row in top[max(0, start - 2) : start]:
        again = body[body.iloc[:, -1] == header_row[-1]]
        if len(again):
            body = body.drop(again.index[(again == header_row).all(axis=1)])
    seen: Counter[str] = Counter()
    names = {}
    for number, heading in headings.items():
        if not heading:
            filled = body.index[body[number] != ""]
            if filled.empty:
                continue
            if grid.separator == "," and not any(headings.loc[number:]):
                raise BagwiseError(
                    f"{path}, row {filled[0]}: there are more cells than headings. Give each "
                    "column a heading, and put quotation marks around cells that hold a comma."
                )
        name = " ".join(heading.split()) or f"{UNNAMED}{number}"
        seen[name] += 1
        names[number] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    across = [(rows, columns) for rows, columns in grid.merged if columns.stop > columns.start]
    return _unmerged(body[list(names)], across).set_axis(list(names.values()), axis=1)
