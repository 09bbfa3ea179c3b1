"""The blanks that mean no, because another column of the row says so."""

from collections.abc import Sequence

import pandas as pd

from bagwise.io.labels.columns import LABEL_HEADINGS
from bagwise.io.labels.conventions import SheetConventions
from bagwise.io.labels.values import is_tick_column
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.table import heading_key


def with_implied_negatives(
    table: pd.DataFrame, names: Sequence[str], conventions: SheetConventions
) -> tuple[pd.DataFrame, list[str]]:
    """Write 0 into the blanks of the label columns `names` where the row implies it, and say so.

    A negative scan has no subtype. A subtype column that holds nothing but ticks is also 0 for
    the other positive scans. A ticked finding is 0 where its no column is ticked instead.
    """
    overall = _overall_column(table, names, conventions)
    if overall is None or table.empty:
        return table, []
    filled, notes = {}, []
    finding = _truths(table[overall])
    absent = [c for c in table.columns if conventions.names_absence(c) and is_tick_column(table[c])]
    if len(absent) == 1 and is_tick_column(table[overall]):
        finding = finding.mask(finding.isna() & (table[absent[0]] != ""), 0)
        filled[overall] = _as_cells(finding)
    for name in names:
        column = table[name]
        if name == overall or not (blank := column == "").any():
            continue
        is_ticked = is_tick_column(column)
        if not (conventions.names_subtype(name) or (is_ticked and (finding[~blank] == 1).all())):
            continue
        implied = blank & (finding.notna() if is_ticked else finding == 0)
        if implied.any():
            filled[name] = (column.mask(~blank, "1") if is_ticked else column).mask(implied, "0")
            where = "is filled in" if is_ticked else "is negative"
            notes.append(f"A blank under {name!r} is read as 0 wherever {overall!r} {where}.")
    return table.assign(**filled), notes


def _overall_column(
    table: pd.DataFrame, names: Sequence[str], conventions: SheetConventions
) -> str | None:
    """The one column that says whether there is any finding, be it among the labels or not."""
    for columns in (
        [c for c in names if conventions.names_only_finding(c)],
        [c for c in table.columns if conventions.names_only_finding(c)],
        [c for c in names if conventions.names_any(c) and not conventions.names_absence(c)],
        [c for c in table.columns if heading_key(c) in LABEL_HEADINGS],
    ):
        if columns:
            return columns[0] if len(columns) == 1 else None
    return None


def _truths(column: pd.Series) -> pd.Series:
    """1, 0, or NaN for any other cell: this column need not be one that the user asked for."""
    if is_tick_column(column):
        return (column != "").map({True: 1.0})
    return column.map({word: truth_of(word) for word in column.unique()}).astype(float)


def _as_cells(truths: pd.Series) -> pd.Series:
    return truths.map({1.0: "1", 0.0: "0"}).fillna("").astype(str)
