"""Dividing scans by a column of their sheet, or by a field of their headers."""

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.header_fields import TITLES
from bagwise.io.identifiers import natural_key
from bagwise.io.tables.numbers import to_numbers
from bagwise.io.tables.table import heading_key, named_column
from bagwise.utils.files import PathLike
from bagwise.workflows.evaluation.labelled import LabelledPredictions

MOST_SUBGROUPS = 50
_MOST_DISTINCT_NUMBERS = 12
_BLANK = "(blank)"
_SHORT_NAMES = dict(
    zip(("maker", "model", "kernel", "thickness", "age", "sex"), TITLES, strict=True)
)
_FIELDS = {
    heading_key(name): keyword
    for short, keyword in _SHORT_NAMES.items()
    for name in (short, keyword, TITLES[keyword])
}


def subgroups(scans: LabelledPredictions, name: str, sheet: PathLike) -> dict[str, np.ndarray]:
    """The places that have each value, in any letter case. Many numbers are cut into quarters."""
    table = scans.labels.table[scans.kept]
    try:
        column = table[named_column(table, name, sheet)]
    except BagwiseError as error:
        if heading_key(name) not in _FIELDS:
            fields = ", ".join(_SHORT_NAMES)
            raise BagwiseError(f"{error} --by also takes these header fields: {fields}.") from error
        column = _header_column(scans, _FIELDS[heading_key(name)], sheet)
    codes, values = column.str.casefold().factorize()
    if len(values) > _MOST_DISTINCT_NUMBERS and (quarters := _quarters(column, sheet)):
        return quarters
    if len(values) > MOST_SUBGROUPS:
        raise BagwiseError(
            f"{sheet}: the column {column.name!r} has {len(values):,} values, and --by takes "
            f"numbers or at most {MOST_SUBGROUPS} values. Add a column of broader groups."
        )
    rows = [np.flatnonzero(codes == code) for code in range(len(values))]
    groups = {column.iloc[chosen[0]]: chosen for chosen in rows}
    ordered = sorted(groups, key=lambda value: (not value, natural_key(value)))
    return {value or _BLANK: groups[value] for value in ordered}


def _header_column(scans: LabelledPredictions, keyword: str, sheet: PathLike) -> pd.Series:
    table = scans.table
    headers = [table.headers[row] for row in scans.rows]
    values = [(header or {}).get(keyword, "") for header in headers]
    if any(values):
        return pd.Series(values, name=keyword, dtype=str)
    if any(header is not None for header in headers):
        problem = f"No scan in {table.path} has a header that gives {keyword}. Add"
    elif table.run:
        problem = (
            f"bagwise 0.2.0 wrote {table.path}, and kept nothing of the DICOM headers. Run "
            "`bagwise predict` again, or add"
        )
    else:
        problem = (
            f"{keyword} comes from the run.json that `bagwise predict` writes, and {table.path} "
            "has none that goes with it. Give the table in its results folder, or add"
        )
    raise BagwiseError(f"{problem} such a column to {sheet}.")


def _quarters(column: pd.Series, sheet: PathLike) -> dict[str, np.ndarray] | None:
    try:
        numbers = to_numbers(column, path=sheet, allow_blank=True)
    except BagwiseError:
        return None
    blank = np.isnan(numbers)
    edges = np.quantile(numbers[~blank], [0.25, 0.5, 0.75])
    quarter = np.where(blank, -1, np.digitize(numbers, edges, right=True))
    rows = [np.flatnonzero(quarter == number) for number in np.unique(quarter[~blank])]
    groups = {f"{numbers[part].min():.10g} to {numbers[part].max():.10g}": part for part in rows}
    return groups | ({_BLANK: np.flatnonzero(blank)} if blank.any() else {})
