"""A sheet's own division into training, validation and test rows."""

import re
import unicodedata

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.table import heading_key, quoted_list
from bagwise.utils.files import PathLike

_SIDES = {
    "train": re.compile(r"(train(ing|val)?|tr|development|derivation)(set|data|cohort)?\d*"),
    "val": re.compile(r"(internal)?(val(id(ation|ate)?)?|dev|tun(e|ing))(set|data|cohort)?\d*"),
    "test": re.compile(
        r"((internal|external|ext)?test(ing)?|ts|eval(uation)?|holdout|heldout|external(val(idation)?)?)"
        r"(set|data|cohort)?\d*"
    ),
}
_HEADING = re.compile(r"(data)?(split|set|subset|partition)|traintest(split)?")
_MOST_SPELLINGS = 30


def is_split_column(column: pd.Series) -> bool:
    """Whether most cells say train, val or test, and either several do or the heading says so."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    counts = column[column != ""].value_counts()
    if len(counts) > _MOST_SPELLINGS:
        return False
    sides = {word: side for word in counts.index if (side := side_of(word))}
    if _HEADING.fullmatch(heading_key(str(column.name))):
        return bool(sides)
    return len(set(sides.values())) > 1 and 2 * counts[list(sides)].sum() > counts.sum()


def split_column_of(table: pd.DataFrame, path: PathLike) -> str | None:
    columns = [column for column in table.columns if is_split_column(table[column])]
    if len(columns) > 1:
        columns = [column for column in columns if heading_key(column) == "split"] or columns
    if len(columns) > 1:
        raise BagwiseError(
            f"{path}: each of {quoted_list(columns)} divides the rows into training and test. "
            "Give the one that counts the heading `split`."
        )
    return columns[0] if columns else None


def sides_of(column: pd.Series, path: PathLike) -> np.ndarray:
    """`train`, `val` or `test` for each row. Where no cell says train, the blank ones do."""
    sides = {word: side_of(word) for word in column.unique()}
    if "" in sides and "train" not in sides.values():
        sides[""] = "train"
    for word, side in sides.items():
        if side is None:
            raise BagwiseError(
                f"{path}, row {(column == word).idxmax()}: {column.name} is "
                f"{repr(word[:40]) if word else 'blank'}. Write train, val or test, or leave the "
                "label empty to leave the scan out."
            )
    return column.map(sides).to_numpy(dtype=object)


def side_of(word: str) -> str | None:
    key = heading_key(unicodedata.normalize("NFKC", word))
    return next((side for side, pattern in _SIDES.items() if pattern.fullmatch(key)), None)
