"""A long table, with a row for each instance, as bags."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.io.features.bags import SLICE_COLUMNS, FeatureBags, SliceMap
from bagwise.io.features.layout import TileLayout
from bagwise.io.identifiers import natural_key
from bagwise.io.labels.columns import names_patient, patient_column_of
from bagwise.io.labels.split import is_split_column
from bagwise.io.labels.yes_no import label_meaning
from bagwise.io.tables.numbers import (
    check_row_names,
    decimal_mark,
    in_scientific_notation,
    looks_numeric,
    refuse_rounded,
    to_numbers,
)
from bagwise.io.tables.table import find_column, heading_key
from bagwise.io.tables.writing import unguard
from bagwise.utils.text import some_of

BAG = ("bag", "bag_id", "bag_name", "scan", "scan_id", "slide", "slide_id", "id")
LABEL = ("label", "bag_label", "labels", "class", "target")
_PATIENT = ("patient", "patient_id", "subject", "subject_id", "group")
_RESERVED = {heading_key(name) for name in (*BAG, *LABEL, *_PATIENT)}
_BOOKKEEPING = re.compile(
    r"(cv)?fold\d*|split|source|(instance|inst|slice|row)(id|index|number|labels?)?"
    r"|index(level\d+)?|unnamed\d+|yinst|label\d+"
    # PyRadiomics describes the extraction in these, not the tissue.
    r"|(diagnostics|generalinfo).+"
)
_LEFT = re.compile(r"(coord(inate)?s?|tile|patch)?x(coord(inate)?)?")
_FEATURE = re.compile(r"feat(ure)?([\W_].+|\d+)", re.IGNORECASE)


def feature_columns(headings: Iterable[str], set_aside: Collection[str]) -> list[str]:
    """The columns named `feature_…`; or without any, all but IDs, labels, folds and the like."""
    taken = _RESERVED | set(map(heading_key, set_aside))
    free = [name for name in headings if heading_key(name) not in taken and not names_patient(name)]
    named = [name for name in free if _FEATURE.fullmatch(name)]
    return named or [name for name in free if not _BOOKKEEPING.fullmatch(heading_key(name))]


def coordinate_columns(headings: Iterable[str]) -> tuple[str, ...]:
    """The columns of the tiles' left and top edges, such as `x` and `y`, or none."""
    named = {heading_key(name): name for name in headings}
    for key, name in named.items():
        if _LEFT.fullmatch(key) and (top := named.get(key.replace("x", "y"))):
            return name, top
    return ()


def bags_of_table(
    table: pd.DataFrame,
    path: Path,
    id_column: str | None,
    set_aside: Collection[str],
    *,
    places: Sequence[str] = (),
) -> FeatureBags:
    """Group rows by bag, in order of first appearance. Columns hold text, or features as numbers.

    Features are sorted by name, so that the order of the columns cannot change a prediction.

    Args:
        places: The columns of coordinates. By default, `x` and `y` if they are no features.
    """
    bag_column = find_column(table, *([id_column] if id_column else BAG))
    if bag_column is None:
        raise BagwiseError(
            f"{path} has no column {id_column or 'bag'!r} that says which bag each row belongs to. "
            f"Its columns: {', '.join(table.columns[:8])}. Rename one, or use --id-column."
        )
    candidates = feature_columns(table.columns, [bag_column, *set_aside, *places])
    parsed = {name for name, kind in table.dtypes.items() if pd.api.types.is_numeric_dtype(kind)}
    names = [
        name
        for name in candidates
        if name in parsed or _FEATURE.fullmatch(name) or looks_numeric(table[name])
    ]
    names.sort(key=natural_key)
    if not names or table.empty:
        raise BagwiseError(
            f"{path} has no features. Feature bags have a row for each instance, with the columns "
            "bag, label, feature_0, feature_1 and so on. A label sheet goes after --labels."
        )
    if twice := next((name for name in names if f"{name} (2)" in table.columns), None):
        raise BagwiseError(f"{path} has two columns named {twice!r}. Rename or remove one.")
    check_row_names(table[bag_column], path)
    owners, ids = pd.factorize(table[bag_column])
    instances = _instances(table, names, set(names) - parsed, path)
    order = np.argsort(owners, kind="stable") if (np.diff(owners) < 0).any() else slice(None)
    bags, layouts = Bags(instances[order], np.cumsum([0, *np.bincount(owners)])), None
    if not places and (places := coordinate_columns(table.columns.difference(names))):
        places = places if all((table[name] != "").all() for name in places) else ()
        places = places if all(looks_numeric(table[name].astype(str)) for name in places) else ()
    if places:
        corners = _instances(table, list(places), set(places) - parsed, path)[order]
        layouts = [TileLayout.of(of_bag, path) for of_bag in bags.split(corners)]
    asked = [find_column(table, name) for name in set_aside]
    others = table.columns.difference([*names, *places], sort=False)
    label = find_column(table, *LABEL)
    patient = find_column(table, *_PATIENT) or patient_column_of(
        table[others], besides=[bag_column, *filter(None, asked)]
    )
    if patient:
        refuse_rounded(table[patient][in_scientific_notation(table[patient])], path)
    splits = [name for name in others if is_split_column(table[name])]
    required = {label, patient, *asked, *splits}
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
    slices = None
    if set(SLICE_COLUMNS) <= set(others):
        numbers = np.column_stack([to_numbers(table[name], path=path) for name in SLICE_COLUMNS])
        by_bag = bags.split(numbers[order])
        slices = [SliceMap.checked(rows[:, :2], rows[0, 2], path) for rows in by_bag]
        required |= set(SLICE_COLUMNS)
    unused = [name for name in others if name not in {bag_column, *required}]
    return FeatureBags(
        bags=bags,
        slices=slices,
        ids=columns[bag_column],
        feature_names=names,
        labels=columns.get(label),
        groups=columns.get(patient),
        columns=columns,
        layouts=layouts,
        are_tiles=bool(layouts),
        notes=[*_unused_notes(unused, columns, label), *_alike_names_notes(columns[bag_column])],
    )


def _instances(table: pd.DataFrame, names: list[str], texts: set[str], path: Path) -> np.ndarray:
    """The columns `names` as float32. Those in `texts` are not numbers yet."""
    columns = np.empty((len(names), len(table)), np.float32)
    decimal = decimal_mark(table[name] for name in texts)
    for values, name in zip(columns, names, strict=True):
        column = table[name]
        with np.errstate(over="ignore"):
            values[:] = (
                to_numbers(column, path=path, decimal=decimal)
                if name in texts
                else column.to_numpy()
            )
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
        notes.append(f"These columns are not used as features: {some_of(rest, most=20)}.")
    return notes


def _alike_names_notes(ids: list[str]) -> list[str]:
    """One bag may have been typed in two ways, but names that differ only so do exist."""
    spellings = defaultdict(list)
    for name in ids:
        spellings[" ".join(unicodedata.normalize("NFKC", name).casefold().split())].append(name)
    alike = [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
    if not alike:
        return []
    return [
        "These names differ only in letter case or spacing, and are read as separate bags: "
        f"{some_of(alike, '; ')}. If they are one bag, spell it in one way."
    ]
