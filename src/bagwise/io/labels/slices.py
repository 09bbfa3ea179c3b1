"""Labels of single slices. They are for scoring only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named, without_extension
from bagwise.io.labels.columns import HEADINGS, id_column_of, label_column_of, named_column
from bagwise.io.labels.matching import Matcher
from bagwise.io.labels.public_sheets import rsna_slices
from bagwise.io.labels.values import truths_of
from bagwise.io.tables.table import find_column, heading_key, read_table, to_numbers
from bagwise.io.tables.writing import unguard
from bagwise.utils.files import PathLike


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
        names = (identity.identifiers.slices for identity in identities)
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
    rows = _Rows(
        path,
        table.index.to_numpy(),
        truths_of(table[label], path),
        table[by_source].to_numpy(dtype=object) if by_source else None,
        to_numbers(table[by_number], path=path, allow_blank=True) if by_number else None,
    )
    labels = [np.full(len(files), np.nan) for files in sources]
    for name, own in table.groupby(id_column, sort=False).indices.items():
        if len(sources[scan := matches.scans[name][0]]):
            rows.fill(labels[scan], own, rows.slices(own, sources[scan], identities[scan].id))
    return labels


class _Rows(NamedTuple):
    """The sheet's columns as arrays. `own` picks the rows of one scan."""

    path: PathLike
    rows: np.ndarray
    truths: np.ndarray
    names: np.ndarray | None
    numbers: np.ndarray | None

    def slices(self, own: np.ndarray, sources: Sequence[str], scan: str) -> np.ndarray:
        if self.names is not None and any(sources):
            for key in (unguard, _stem):
                places = {key(source): place for place, source in enumerate(sources)}
                found = [places.get(key(name)) for name in self.names[own]]
                if len(places) == len(sources) and None not in found:
                    return np.array(found)
        if self.numbers is None:
            raise BagwiseError(
                f"{self.path}, from row {self.rows[own[0]]}: not every source is a slice of "
                f"{scan}. Use the names in slices.csv, or add a column `slice`."
            )
        numbers = self.numbers[own]
        if (outside := ~((numbers >= 0) & (numbers < len(sources)) & (numbers % 1 == 0))).any():
            raise BagwiseError(
                f"{self.path}, row {self.rows[own[outside][0]]}: {scan} has no slice "
                f"{numbers[outside][0]:g}. Its {len(sources)} slices count from 0, feet to head."
            )
        return numbers.astype(int)

    def fill(self, labels: np.ndarray, own: np.ndarray, slices: np.ndarray) -> None:
        np.fmax.at(labels, slices, self.truths[own])
        if (disagree := self.truths[own] < labels[slices]).any():
            raise BagwiseError(
                f"{self.path}, row {self.rows[own[disagree][0]]}: another row gives this slice "
                "another label. Keep one of them."
            )


def _stem(source: str) -> str:
    return without_extension(unguard(source).replace("\\", "/").rpartition("/")[2]).casefold()
