"""A CSV file that holds one bag, with a row for each instance."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.features.sources import read_sheet
from bagwise.io.features.table import BAG, LABEL, bags_of_table, coordinate_columns, feature_columns
from bagwise.io.tables.cells import read_grids
from bagwise.io.tables.table import heading_key
from bagwise.utils.text import some_of

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"\W*\d[\d\W]*(e\W?\d+)?", re.IGNORECASE)
_FEWEST_TO_BE_NO_CHANCE = 8
_OWN_ID = "bagwise file"
_ID_HEADINGS = {heading_key(name) for name in (*BAG, "case_id", "patient", "patient_id")}


def read_bag_table(path: Path) -> dict[str, Any]:
    """`features`, and where the table has them their `names`, `coords` and whole-bag `columns`.

    A table with rows of several bags, such as a sheet of labels, gives nothing.
    """
    if _begins_with_numbers(path):
        try:
            return {"features": np.loadtxt(path, np.float32, "#", ",", ndmin=2, encoding="utf-8")}
        except ValueError:
            table = next(iter(read_grids(path).values())).cells.map(str.strip)
            table = table.loc[(table != "").any(axis=1), (table != "").any()]
            table = table.set_axis([f"feature_{n}" for n in range(table.shape[1])], axis=1)
        are_named = False
    else:
        table = read_sheet(path, None, (), names_bags=False)
        _require_header(table, path)
        are_named = not any(map(str.isdecimal, table.columns))
        if not are_named:
            others = [name for name in table.columns if not name.isdecimal()]
            table = table.astype(dict.fromkeys(others, str))
            table = table.rename(columns=lambda name: name if name in others else f"feature_{name}")
    for name in table.columns:
        if heading_key(name) in _ID_HEADINGS and _names_several_bags(table[name], table, path):
            return {}
    places = coordinate_columns(table.columns)
    if len(feature_columns(table.columns, places)) == 0:
        places = ()
    read = bags_of_table(table.assign(**{_OWN_ID: "bag"}), path, _OWN_ID, (), places=places)
    named = {"label": read.labels, "patient": read.groups}
    columns = {name: values[0] for name, values in {**read.columns, **named}.items() if values}
    arrays = {"features": read[0], "columns": {n: v for n, v in columns.items() if n != _OWN_ID}}
    if read.layouts and (layout := read.layouts[0]):
        arrays["coords"] = layout.corners
    return arrays | ({"names": tuple(read.feature_names)} if are_named else {})


def _begins_with_numbers(path: Path) -> bool:
    """Whether the table has no header. pandas heads its columns 0, 1, 2, and that is one."""
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        line = next((line for line in lines if line.strip(" \t\r\n,;\0\ufffd")), "")
    line = line.replace("\0", "").lstrip("\ufffd")
    separator = next((mark for mark in "\t;|" if mark in line), ",")
    cells = [cell.strip(' \r\n"') for cell in line.split(separator)]
    filled = list(filter(None, cells))
    counts = filled == [str(number) for number in range(len(filled))]
    return bool(filled) and not counts and all(map(_NUMBER.fullmatch, cells))


def _require_header(table: pd.DataFrame, path: Path) -> None:
    """A first instance must not be lost as a header: after a title, or with a slip in it."""
    numeric = [name for name in table.columns if _LIKE_A_NUMBER.fullmatch(name)]
    counts = set(numeric) == set(map(str, range(len(numeric))))
    if counts and len(numeric) == table.shape[1] < _FEWEST_TO_BE_NO_CHANCE:
        counts = not table.map(lambda cell: str(cell).removesuffix(".0").isdecimal()).all(axis=None)
    if 2 * len(numeric) > table.shape[1] and not counts:
        raise BagwiseError(
            f"{path} begins with {some_of(list(table.columns))}, which could be headings or an "
            "instance. Put a header such as feature_0,feature_1 in the first line."
        )


def _names_several_bags(column: pd.Series, table: pd.DataFrame, path: Path) -> bool:
    """A column `id` that differs in each row may only number the instances."""
    names = set(column) - {""}
    if len(names) < 2 or heading_key(str(column.name)) != "id":
        return len(names) > 1
    has_label = any(heading_key(name) in LABEL for name in table.columns)
    bags = {file.stem for file in path.parent.iterdir()} if has_label else set()
    return 2 * len(names & bags) > len(names) and path.stem not in names
