"""Labels of single slices. They are for scoring only."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.files import PathLike
from bagwise.io.csv_text import unguard
from bagwise.io.identity import Named, without_extension
from bagwise.io.label_words import truths_of
from bagwise.io.matching import Matcher
from bagwise.io.public_sheets import rsna_slices
from bagwise.io.sheet_columns import HEADINGS, id_column_of, label_column_of, named_column
from bagwise.io.tables import find_column, heading_key, read_table, to_numbers


def read_slice_labels(
    path: PathLike,
    identities: Sequence[Named],
    sources: Sequence[Sequence[str]],
    *,
    id_column: str | None = None,
    prefer: Sequence[str] = (),
) -> list[np.ndarray]:
    """For each scan, 1, 0 or NaN (unknown) a slice.

    A row names its slice by `source`, the file's name, or else by `slice`, which counts from 0,
    feet to head. RSNA 2019's sheet is read as it is.

    Args:
        sources: Each scan's source names, a slice each. They may be empty strings.
        prefer: The label column's likely headings.
    """
    table = read_table(path, expect=[*HEADINGS, *prefer])
    if (wide := rsna_slices(table, path)) is not None:
        label = find_column(wide, *prefer, "any") or named_column(wide, "any", path)
        names = (identity.aliases.get("slices", "").split() for identity in identities)
        return [
            wide[label].reindex(own if len(own) == len(files) else map(_stem, files)).to_numpy()
            for own, files in zip(names, sources, strict=True)
        ]
    by_source = find_column(table, "source", "slice file")
    by_number = find_column(table, "slice", "slice index", "slice number", "instance")
    places = [column for column in (by_source, by_number) if column]
    if not places:
        raise BagwiseError(f"{path} names no slices. It needs a column `slice` or `source`.")
    matcher = Matcher(identities)
    if id_column:
        id_column = named_column(table, id_column, path)
        matches = matcher.match(table[id_column].unique(), id_column)
    else:
        id_column, matches = id_column_of(table, matcher, path, besides=places)
    keys = set(map(heading_key, prefer))
    fits = [lambda heading: heading_key(heading) in keys]
    label = label_column_of(table, path, besides=[id_column, *places], prefer=fits)
    table = table[table[id_column].isin([n for n, s in matches.scans.items() if len(s) == 1])]
    truths = pd.Series(truths_of(table[label], path), index=table.index)
    labels = [np.full(len(files), np.nan) for files in sources]
    for name, rows in table.groupby(id_column, sort=False):
        scan = matches.scans[name][0]
        if not len(sources[scan]):
            continue
        slices = _by_source(rows[by_source], sources[scan]) if by_source else None
        if slices is None:
            slices = _by_number(rows, by_number, len(sources[scan]), identities[scan].id, path)
        own = truths[rows.index].to_numpy()
        np.fmax.at(labels[scan], slices, own)
        if (disagree := own < labels[scan][slices]).any():
            raise BagwiseError(
                f"{path}, row {rows.index[disagree.argmax()]}: another row gives this slice "
                "another label. Keep one of them."
            )
    return labels


def _stem(source: str) -> str:
    return without_extension(unguard(source).replace("\\", "/").rpartition("/")[2]).casefold()


def _by_source(names: pd.Series, sources: Sequence[str]) -> np.ndarray | None:
    for key in (unguard, _stem):
        places = {key(source): place for place, source in enumerate(sources)}
        if len(places) == len(sources) and all(key(name) in places for name in names):
            return np.array([places[key(name)] for name in names])
    return None


def _by_number(
    rows: pd.DataFrame, column: str | None, count: int, scan: str, path: PathLike
) -> np.ndarray:
    if column is None:
        raise BagwiseError(
            f"{path}, from row {rows.index[0]}: not every source is a slice of {scan}. "
            "Use the names in slices.csv, or add a column `slice`."
        )
    numbers = to_numbers(rows[column], path=path)
    if (outside := ~np.isin(numbers, np.arange(count))).any():
        raise BagwiseError(
            f"{path}, row {rows.index[outside.argmax()]}: {scan} has no slice "
            f"{numbers[outside][0]:g}. Its {count} slices count from 0, feet to head."
        )
    return numbers.astype(int)
