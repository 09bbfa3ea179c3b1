"""Dividing scans by a column of their sheet."""

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import natural_key
from bagwise.io.tables.numbers import to_numbers
from bagwise.io.tables.table import named_column
from bagwise.utils.files import PathLike

MOST_SUBGROUPS = 50
_MOST_DISTINCT_NUMBERS = 12
_BLANK = "(blank)"


def subgroups(table: pd.DataFrame, name: str, sheet: PathLike) -> dict[str, np.ndarray]:
    """The rows that have each value, in any letter case. Many numbers are cut into quarters."""
    column = table[named_column(table, name, sheet)]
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
