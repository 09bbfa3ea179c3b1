"""A long table, with a row for each instance, as bags."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.io.features.bags import FeatureBags
from bagwise.io.identifiers import natural_key
from bagwise.io.labels.yes_no import label_meaning
from bagwise.io.tables.table import find_column, heading_key, to_numbers
from bagwise.io.tables.writing import unguard

BAG = ("bag", "bag_id", "bag_name", "scan", "scan_id", "slide", "slide_id", "id")
LABEL = ("label", "bag_label", "labels", "class", "target")
_PATIENT = ("patient", "patient_id", "subject", "subject_id", "group")
_RESERVED = {heading_key(name) for name in (*BAG, *LABEL, *_PATIENT)}
_BOOKKEEPING = re.compile(
    r"(cv)?fold\d*|split|source|(instance|inst|slice|row)(id|index|number|labels?)?"
    r"|index(level\d+)?|unnamed\d+|yinst|label\d+"
)
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average"}
_FEATURE = re.compile(r"feat(ure)?([\W_].+|\d+)", re.IGNORECASE)


def feature_columns(headings: Iterable[str], set_aside: Collection[str]) -> list[str]:
    """The columns named `feature_…`; or without any, all but IDs, labels, folds and the like."""
    taken = _RESERVED | set(map(heading_key, set_aside))
    free = [name for name in headings if heading_key(name) not in taken]
    named = [name for name in free if _FEATURE.fullmatch(name)]
    return named or [name for name in free if not _BOOKKEEPING.fullmatch(heading_key(name))]


def bags_of_table(
    table: pd.DataFrame, path: Path, id_column: str | None, set_aside: Collection[str]
) -> FeatureBags:
    """Group rows by bag, in order of first appearance. Columns hold text, or features as numbers.

    Features are sorted by name, so that the order of the columns cannot change a prediction.
    """
    bag_column = find_column(table, *([id_column] if id_column else BAG))
    if bag_column is None:
        raise BagwiseError(
            f"{path} has no column {id_column or 'bag'!r} that says which bag each row belongs to. "
            f"Its columns: {', '.join(table.columns[:8])}. Rename one, or use --id-column."
        )
    candidates = feature_columns(table.columns, [bag_column, *set_aside])
    names = sorted((name for name in candidates if _is_numeric(table[name])), key=natural_key)
    if not names or table.empty:
        raise BagwiseError(
            f"{path} has no features. Feature bags have a row for each instance, with the columns "
            "bag, label, feature_0, feature_1 and so on. A label sheet goes after --labels."
        )
    if twice := next((name for name in names if f"{name} (2)" in table.columns), None):
        raise BagwiseError(f"{path} has two columns named {twice!r}. Rename or remove one.")
    if (blank := table[bag_column] == "").any():
        raise BagwiseError(
            f"{path}, row {blank.idxmax()}: {bag_column} is blank. Name the bag in every row."
        )
    owners, ids = pd.factorize(table[bag_column])
    if heading_key(ids[-1]) in _SUMMARIES and np.sum(owners == len(ids) - 1) == 1:
        raise BagwiseError(
            f"{path}, row {table.index[owners.argmax()]}: {ids[-1]!r} looks like a summary of the "
            "table, not a bag. Delete the row, or rename the bag."
        )
    instances = _instances(table, names, path)
    if (np.diff(owners) < 0).any():
        instances = instances[np.argsort(owners, kind="stable")]
    label, patient = find_column(table, *LABEL), find_column(table, *_PATIENT)
    required = {label, patient, *(find_column(table, name) for name in set_aside)}
    others = table.columns.difference(names, sort=False)
    columns = {}
    for name in others:
        values, clash = _by_bag(table[name], owners, len(ids))
        if clash is None:
            columns[name] = values
        elif name in required:
            raise BagwiseError(
                f"{path}, row {table.index[clash]}: bag {ids[owners[clash]]!r} has {name} "
                f"{table[name].iloc[clash]!r} here and {values[owners[clash]]!r} in another row. "
                f"Give all rows of a bag the same {name}."
            )
    unused = [name for name in others if name not in {bag_column, *required}]
    return FeatureBags(
        bags=Bags(instances, np.cumsum([0, *np.bincount(owners)])),
        ids=columns[bag_column],
        feature_names=names,
        labels=columns.get(label),
        groups=columns.get(patient),
        columns=columns,
        notes=_unused_notes(unused, columns, label),
    )


def _is_numeric(column: pd.Series) -> bool:
    """Judged by most cells, so that one typing error is reported and hides no feature."""
    if pd.api.types.is_numeric_dtype(column) or _FEATURE.fullmatch(str(column.name)):
        return True
    filled = column[column != ""].head(200)
    return bool(filled.str.fullmatch(r"[+\-\u2212]?[\d.,]+([eE][+-]?\d+)?").mean() >= 0.5)


def _instances(table: pd.DataFrame, names: list[str], path: Path) -> np.ndarray:
    columns = np.empty((len(names), len(table)), np.float32)
    for values, name in zip(columns, names, strict=True):
        column = table[name]
        with np.errstate(over="ignore"):
            is_text = not pd.api.types.is_numeric_dtype(column)
            values[:] = to_numbers(column, path=path) if is_text else column.to_numpy()
        if not (finite := np.isfinite(values)).all():
            raise BagwiseError(
                f"{path}, row {table.index[finite.argmin()]}: {name} is missing, infinite or too "
                "large. Fill it in, or drop the row."
            )
    return np.ascontiguousarray(columns.T)


def _by_bag(column: pd.Series, owners: np.ndarray, count: int) -> tuple[list[str], int | None]:
    """Each bag's first value that is not blank, and the first row that contradicts it, if any."""
    codes, words = pd.factorize(column)
    filled = np.flatnonzero((words != "")[codes])
    bags, firsts = np.unique(owners[filled], return_index=True)
    chosen = np.full(count, -1)
    chosen[bags] = codes[filled[firsts]]
    values = [unguard(word) for word in np.append(words.to_numpy(object), "")[chosen]]
    differing = filled[codes[filled] != chosen[owners[filled]]]
    clashes = (
        int(row)
        for row in differing
        if label_meaning(words[codes[row]]) != label_meaning(values[owners[row]])
    )
    return values, next(clashes, None)


def _unused_notes(unused: list[str], columns: dict[str, list[str]], label: str | None) -> list[str]:
    labels = list(map(label_meaning, columns.get(label or "", [])))
    copies = [
        name
        for name in unused
        if labels and list(map(label_meaning, columns.get(name, []))) == labels
    ]
    notes = [f"The column {name!r} only copies the label, and is not used." for name in copies]
    if rest := [name for name in unused if name not in copies]:
        notes.append(f"These columns are not used as features: {', '.join(rest)}.")
    return notes
