"""A label sheet, joined to the scans that it names."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named, may_identify_patients, patient_key
from bagwise.io.labels.columns import (
    HEADINGS,
    PATIENT_HEADINGS,
    Preference,
    id_column_of,
    label_column_of,
    named_column,
)
from bagwise.io.labels.matching import Matcher, Matches, near_match
from bagwise.io.labels.public_sheets import rsna_scans, rsna_slices, with_majorities
from bagwise.io.labels.values import Label, classes_of, truths_of
from bagwise.io.tables.table import find_column, heading_key, read_table
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of

_MOST_NEAR_MATCHES = 100
_SHARED = "a row that names several studies"


@dataclass(frozen=True)
class StrayRow:
    """A row that names no scan. `name` is empty where it could be a patient's."""

    row: int
    name: str
    near: str | None

    def __str__(self) -> str:
        name = f" ({self.name!r})" if self.name else ""
        return f"row {self.row}{name}" + (f", which is close to {self.near}" if self.near else "")


@dataclass(frozen=True, kw_only=True, eq=False)
class Labels:
    """The labelled scans. `y`, `groups` and `table` are in the order of `bags`.

    Attributes:
        bags: The positions of the labelled scans among those that were given.
        y: A label a scan, or for several labels a table of 1, 0 and NaN.
        names: The label columns.
        groups: Digests of the sheet's patients (None for a blank), if it names them.
        table: Each scan's row of the sheet, indexed by row number.
        unlabelled: Why each of the other scans, by position, has no label.
    """

    bags: np.ndarray
    y: np.ndarray | pd.DataFrame
    names: tuple[str, ...]
    pos_label: Label | None
    groups: np.ndarray | None
    table: pd.DataFrame
    unlabelled: dict[int, str]
    stray_rows: list[StrayRow]
    notes: list[str]

    def as_text(self) -> dict[int, str]:
        """Each labelled scan's label, by position. Of several labels, those that it has."""
        if isinstance(self.y, np.ndarray):
            return dict(zip(self.bags.tolist(), map(str, self.y), strict=True))
        present = [" + ".join(self.y.columns[row == 1]) or "none" for row in self.y.to_numpy()]
        return dict(zip(self.bags.tolist(), present, strict=True))


@dataclass(frozen=True, kw_only=True)
class Sheet:
    """A label sheet and how to read it, as `workflows.options.Columns` describes."""

    path: PathLike
    id_column: str | None = None
    label_columns: Sequence[str] = ()
    group_column: str | None = None
    positive: str | None = None
    classes: Sequence[str] = ()
    per_patient: bool = False
    prefer: Sequence[Preference] = ()

    def read(self, identities: Sequence[Named]) -> Labels:
        given = [*self.label_columns, *filter(None, [self.id_column, self.group_column])]
        table = read_table(self.path, expect=[*HEADINGS, *given])
        if (slices := rsna_slices(table, self.path)) is not None:
            return self.join(rsna_scans(slices, identities), identities, named_by="scan")
        return self.join(with_majorities(table, self.path), identities)

    def join(
        self, table: pd.DataFrame, identities: Sequence[Named], *, named_by: str | None = None
    ) -> Labels:
        names = [self._label_column(table, name) for name in self.label_columns]
        matcher = Matcher(identities)
        if wanted := named_by or self.id_column:
            id_column = named_column(table, wanted, self.path)
            matches = matcher.match(table[id_column].unique(), id_column)
        else:
            id_column, matches = id_column_of(table, matcher, self.path, besides=names)
        if heading_key(id_column) not in HEADINGS and matcher.match([id_column]).scans:
            raise BagwiseError(
                f"{self.path} begins with the row of a scan. Add a header row, such as scan,label."
            )
        group = self.group_column and named_column(table, self.group_column, self.path)
        group = group or find_column(table, *PATIENT_HEADINGS)
        names = names or [
            label_column_of(table, self.path, besides=[id_column, group or ""], prefer=self.prefer)
        ]
        ids = table[id_column]
        named = table[ids.isin(list(matches.scans))]
        values, pos_label = self._values(named, names)
        rows, reasons = self._rows_of_scans(named[id_column], values, matches, identities)

        bags = np.array(sorted(rows), dtype=int)
        chosen = [rows[bag] for bag in bags]
        unlabelled = {n: reasons.get(n, "no row") for n in range(len(identities)) if n not in rows}
        strays = _stray_rows(ids, matches, [identities[n].id for n in unlabelled], identities)
        y = [values[row] for row in chosen]
        return Labels(
            bags=bags,
            y=pd.DataFrame(y, columns=names, dtype=float)
            if len(names) > 1
            else np.array(y).ravel(),
            names=tuple(names),
            pos_label=pos_label,
            groups=_patients(table[group][chosen]) if group else None,
            table=table.loc[chosen],
            unlabelled=unlabelled,
            stray_rows=strays,
            notes=_notes(matches, strays, unlabelled, identities),
        )

    def _label_column(self, table: pd.DataFrame, name: str) -> str:
        renamed = name == "any" and not find_column(table, name) and "hemorrhage" in table
        return named_column(table, "hemorrhage" if renamed else name, self.path)

    def _values(
        self, table: pd.DataFrame, names: Sequence[str]
    ) -> tuple[dict[int, tuple[Label | None, ...]], Label | None]:
        """Each row's labels, None where blank."""
        if len(names) == 1:
            labels, positive = classes_of(
                table[names[0]], self.path, positive=self.positive, classes=self.classes
            )
            return dict(zip(table.index, zip(labels, strict=True), strict=True)), positive
        truths = np.column_stack([truths_of(table[name], self.path) for name in names])
        cells = [tuple(None if np.isnan(t) else int(t) for t in row) for row in truths]
        return dict(zip(table.index, cells, strict=True)), None

    def _rows_of_scans(
        self,
        ids: pd.Series,
        values: dict[int, tuple[Label | None, ...]],
        matches: Matches,
        identities: Sequence[Named],
    ) -> tuple[dict[int, int], dict[int, str]]:
        """The row that labels each scan, and the reason where a row does not."""
        rows: dict[int, int] = {}
        reasons = {}
        for row, name in ids.items():
            scans = matches.scans[name]
            for scan in scans:
                if len(scans) > 1 and not self.per_patient:
                    reasons[scan] = _SHARED
                elif all(value is None for value in values[row]):
                    reasons[scan] = "a blank label"
                elif values[rows.setdefault(scan, row)] != values[row]:
                    raise BagwiseError(
                        f"{self.path}: rows {rows[scan]} and {row} disagree about the label of "
                        f"{identities[scan].id}. Keep one of them."
                    )
        return rows, reasons


def _patients(column: pd.Series) -> np.ndarray:
    return np.array([patient_key(name) for name in column], dtype=object)


def _stray_rows(
    ids: pd.Series, matches: Matches, free: Sequence[str], identities: Sequence[Named]
) -> list[StrayRow]:
    hidden = may_identify_patients(heading_key(str(ids.name)), ids.unique(), identities)
    strays = ids[~ids.isin(list(matches.scans))]
    return [
        StrayRow(
            row,
            "" if hidden else name,
            near_match(name, free) if place < _MOST_NEAR_MATCHES else None,
        )
        for place, (row, name) in enumerate(strays.items())
    ]


def _notes(
    matches: Matches,
    strays: Sequence[StrayRow],
    unlabelled: dict[int, str],
    identities: Sequence[Named],
) -> list[str]:
    notes = []
    if matches.loose:
        joined = sorted(identities[matches.scans[name][0]].id for name in matches.loose)
        notes.append(
            "Joined to a row that differs only in leading zeros, letter case or punctuation: "
            f"{some_of(joined)}."
        )
    if strays:
        notes.append(f"Rows without a scan: {some_of(strays, '; ')}.")
    by_reason = defaultdict(list)
    for scan, reason in unlabelled.items():
        by_reason[reason].append(identities[scan].id)
    for reason, ids in by_reason.items():
        remedy = " Name each study in the sheet, or give all of them the row's label with "
        remedy = f"{remedy}--per-patient." if reason == _SHARED else ""
        notes.append(f"Unlabelled, with {reason}: {some_of(ids)}.{remedy}")
    return notes
