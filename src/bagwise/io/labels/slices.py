"""Reading labels of single slices from a sheet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named, without_extension
from bagwise.io.labels.columns import HEADINGS, id_column_of, label_column_of
from bagwise.io.labels.conventions import SheetConventions
from bagwise.io.labels.matching import Matcher, check_not_rounded
from bagwise.io.labels.values import truths_of
from bagwise.io.tables.numbers import to_numbers
from bagwise.io.tables.table import find_column, named_column, read_table
from bagwise.io.tables.writing import unguard
from bagwise.utils.files import PathLike


def read_slice_labels(
    path: PathLike,
    identities: Sequence[Named],
    sources: Sequence[Sequence[str]],
    conventions: SheetConventions,
    *,
    id_column: str | None = None,
    prefer: Sequence[str] = (),
) -> list[np.ndarray]:
    """For each scan, 1, 0 or NaN (unknown) per slice.

    A row names its slice by `source`, the file's name, or else by `slice`, which counts from 0,
    feet to head. A public sheet that `conventions` knows is read as it is.

    Args:
        sources: Each scan's source names, one per slice. They may be empty strings.
        prefer: The label column's likely headings.
    """
    table = read_table(path, expect=[*HEADINGS, *conventions.headings, *prefer], has_units=False)
    if (wide := conventions.slice_table(table, path)) is not None:
        label = find_column(wide, *prefer, "any") or named_column(wide, "any", path)
        names = (identity.identifiers.slices for identity in identities)
        return [
            wide[label]
            .reindex(slices if len(slices) == len(files) else map(_stem, files))
            .to_numpy()
            for slices, files in zip(names, sources, strict=True)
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
    check_not_rounded(table[id_column], matches, identities, path)
    candidates = [column for column in table.columns if column not in (id_column, *places)]
    label = label_column_of(table, candidates, path, conventions, prefer=prefer)
    if conventions.names_absence(label):
        raise BagwiseError(
            f"{path}: the heading {label!r} reads as if 1 or yes meant no {conventions.finding}. "
            f"Give a column in which 1 means {conventions.finding}."
        )
    table = table[table[id_column].isin([n for n, s in matches.scans.items() if len(s) == 1])]
    rows = _SliceRows(
        path,
        table.index.to_numpy(),
        truths_of(table[label], path),
        table[by_source].to_numpy(dtype=object) if by_source else None,
        to_numbers(table[by_number], path=path, allow_blank=True) if by_number else None,
    )
    labels = [np.full(len(files), np.nan) for files in sources]
    for name, scan_rows in table.groupby(id_column, sort=False).indices.items():
        if len(sources[scan := matches.scans[name][0]]):
            rows.fill(
                labels[scan], scan_rows, rows.slices(scan_rows, sources[scan], identities[scan].id)
            )
    return labels


class _SliceRows(NamedTuple):
    """The sheet's columns as arrays. `scan_rows` picks the rows of one scan."""

    path: PathLike
    rows: np.ndarray
    truths: np.ndarray
    names: np.ndarray | None
    numbers: np.ndarray | None

    def slices(self, scan_rows: np.ndarray, sources: Sequence[str], scan: str) -> np.ndarray:
        if self.names is not None and any(sources):
            for key in (unguard, _stem):
                places = {key(source): place for place, source in enumerate(sources)}
                matched = [places.get(key(name)) for name in self.names[scan_rows]]
                if len(places) == len(sources) and None not in matched:
                    return np.array(matched)
        if self.numbers is None:
            raise BagwiseError(
                f"{self.path}, from row {self.rows[scan_rows[0]]}: not every source is a slice of "
                f"{scan}. Use the names in slices.csv, or add a column `slice`."
            )
        numbers = self.numbers[scan_rows]
        if (outside := ~((numbers >= 0) & (numbers < len(sources)) & (numbers % 1 == 0))).any():
            raise BagwiseError(
                f"{self.path}, row {self.rows[scan_rows[outside][0]]}: {scan} has no slice "
                f"{numbers[outside][0]:g}. Its {len(sources)} slices count from 0, feet to head."
            )
        return numbers.astype(int)

    def fill(self, labels: np.ndarray, scan_rows: np.ndarray, slices: np.ndarray) -> None:
        np.fmax.at(labels, slices, self.truths[scan_rows])
        if (disagree := self.truths[scan_rows] < labels[slices]).any():
            raise BagwiseError(
                f"{self.path}, row {self.rows[scan_rows[disagree][0]]}: another row gives this "
                "slice another label. Keep one of them."
            )


def _stem(source: str) -> str:
    return without_extension(unguard(source).replace("\\", "/").rpartition("/")[2]).casefold()
