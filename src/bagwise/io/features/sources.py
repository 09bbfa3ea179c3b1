"""Files as long tables: features as numbers where the format allows, and the rest as text."""

import csv
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bagwise.errors import BagwiseError
from bagwise.io.features.bags import FIRST_SLICE, LAST_SLICE, SliceMap
from bagwise.io.features.layout import layout_of
from bagwise.io.features.table import BAG, LABEL, feature_columns
from bagwise.io.tables.table import UNNAMED, heading_key, read_table
from bagwise.io.tables.writing import guard
from bagwise.utils.files import atomic_path

_LONGEST_HEADER = 2**22


def read_sheet(
    path: Path, id_column: str | None, set_aside: Collection[str], *, names_bags: bool = True
) -> pd.DataFrame:
    """A CSV file or workbook. A CSV file as programs write it is parsed straight into numbers.

    Args:
        names_bags: False for a table of one bag, which needs no column of bag names.
    """
    bag_names = [id_column] if id_column else BAG
    try:
        return _read_regular_csv(path, bag_names, set_aside, names_bags)
    except (ValueError, OSError, csv.Error):
        features = [] if names_bags else ["0", "1", "x", "y", "feature_0", "feature_1"]
        return read_table(path, expect=[*bag_names, *LABEL, *features])


def _read_regular_csv(
    path: Path, bag_names: Collection[str], set_aside: Collection[str], names_bags: bool
) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        line = file.readline(_LONGEST_HEADER)
    separator = max(",\t;", key=line.count)
    cells = next(csv.reader([line], delimiter=separator)) or [""]
    headings = [" ".join(cell.split()) for cell in cells]
    headings[0] = headings[0] or f"{UNNAMED}0"
    has_names = set(map(heading_key, headings)) & set(map(heading_key, bag_names))
    is_header = has_names if names_bags else len(headings) > 1
    if not is_header or len(set(headings) - {""}) < len(headings):
        raise ValueError("The first line is no regular header.")
    features = feature_columns(headings, [*bag_names, *set_aside])
    types = dict.fromkeys(headings, pa.string()) | dict.fromkeys(features, pa.float32())
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=headings, skip_rows=1, block_size=_LONGEST_HEADER),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
    )
    return _as_frame(table, features, first_row=2)


def read_parquet(path: Path, set_aside: Collection[str]) -> pd.DataFrame:
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
        return _as_frame(table, feature_columns(table.column_names, set_aside), first_row=1)
    except (pa.ArrowException, OSError) as error:
        raise BagwiseError(
            f"Cannot read {path} as a Parquet table of plain columns ({error}). "
            "Save it again, with a column for each feature."
        ) from error


def _as_frame(table: pa.Table, features: Collection[str], first_row: int) -> pd.DataFrame:
    columns, wanted = {}, set(features)
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        if name in wanted and (is_number or pa.types.is_boolean(column.type)):
            columns[name] = column.cast(pa.float32(), safe=False)
        else:
            known = pc.if_else(pc.is_null(column, nan_is_null=True), None, column)
            columns[name] = pc.utf8_trim_whitespace(known.cast(pa.string()).fill_null(""))
    frame = pa.table(columns).to_pandas(split_blocks=True)
    return frame.set_axis(frame.index + first_row)


def write_long_table(
    path: Path,
    text: Mapping[str, Sequence[str]],
    bags: Sequence[np.ndarray],
    slices: Sequence[SliceMap],
    *,
    parquet: bool,
) -> None:
    """The columns of `text`, which have one value per bag, any places, and the features."""
    owners = np.repeat(np.arange(len(bags)), [len(bag) for bag in bags])
    shown = str if parquet else guard
    columns = {
        shown(name): pa.array(map(shown, values), pa.string()).take(owners)
        for name, values in text.items()
    }
    if slices:
        first, last = np.concatenate([scan.first_and_last for scan in slices]).T
        columns |= {FIRST_SLICE: pa.array(first), LAST_SLICE: pa.array(last)}
    if all(layouts := [layout_of(bag) for bag in bags]):
        corners = np.concatenate([layout.corners for layout in layouts if layout])
        columns |= {"x": corners[:, 0], "y": corners[:, 1]}
    features = np.concatenate(bags, dtype=np.float32).T
    table = pa.table(columns | {f"feature_{n}": values for n, values in enumerate(features)})
    with atomic_path(path) as partial:
        if parquet:
            from pyarrow.parquet import write_table

            write_table(table, partial)
        else:
            pyarrow.csv.write_csv(table, partial)
