"""A label sheet, joined to the scans that it names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named, may_identify_patients, patient_key
from bagwise.io.labels.columns import (
    HEADINGS,
    PATIENT_HEADINGS,
    id_column_of,
    label_column_of,
    patient_column_of,
)
from bagwise.io.labels.conventions import ScanTable, SheetConventions
from bagwise.io.labels.matching import Matcher, Matches, check_not_rounded, near_match
from bagwise.io.labels.redcap import with_whole_records
from bagwise.io.labels.subtypes import with_implied_negatives
from bagwise.io.labels.values import classes_of, truths_of
from bagwise.io.status import all_refused
from bagwise.io.tables.numbers import in_scientific_notation, refuse_rounded
from bagwise.io.tables.table import find_column, heading_key, named_column, read_table
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of

_RowLabels = tuple[int | str | None, ...]
_MOST_NEAR_MATCHES = 100
_SHARED = "a row that names several studies"


@dataclass(frozen=True)
class UnmatchedRow:
    """A row that names no scan. `name` is empty where it could be a patient's."""

    row: int
    name: str
    near: str | None

    def __str__(self) -> str:
        name = f" ({self.name!r})" if self.name else ""
        return f"row {self.row}{name}" + (f", which is close to {self.near}" if self.near else "")


@dataclass(frozen=True, kw_only=True, eq=False)
class JoinedLabels:
    """The labelled scans. `identities`, `y`, `groups` and `table` are in the order of `bags`.

    Attributes:
        path: The file that the labels come from.
        bags: The positions of the labelled scans among those that were given.
        y: One label per scan, or for several labels a table of 1, 0 and NaN.
        names: The label columns.
        groups: Digests of the sheet's patients (None for a blank), if it names them.
        table: Each scan's row of the sheet, indexed by row number.
        unlabelled: Why each of the other scans, by position, has no label.
        refused: Why each scan that was left out cannot be used, by its ID.
    """

    path: PathLike
    bags: np.ndarray
    identities: list[Named]
    y: np.ndarray | pd.DataFrame
    names: tuple[str, ...]
    pos_label: int | str | None
    groups: np.ndarray | None
    table: pd.DataFrame
    unlabelled: dict[int, str]
    unmatched_rows: list[UnmatchedRow]
    notes: list[str]
    refused: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"JoinedLabels({len(self.bags):,} scans by {', '.join(self.names)})"

    @property
    def ids(self) -> list[str]:
        return [identity.id for identity in self.identities]

    def take(self, rows: Sequence[int] | np.ndarray) -> Self:
        """Only the scans at these places of `bags`."""
        return replace(
            self,
            bags=self.bags[rows],
            identities=[self.identities[row] for row in rows],
            y=self.y[rows] if isinstance(self.y, np.ndarray) else self.y.iloc[rows],
            groups=None if self.groups is None else self.groups[rows],
            table=self.table.iloc[rows],
        )

    def without(self, refused: Mapping[str, str]) -> Self:
        """Less these scans, whose reasons are added to `refused`."""
        if not refused:
            return self
        if not (kept := [row for row, id_ in enumerate(self.ids) if id_ not in refused]):
            raise all_refused(refused)
        return replace(self.take(kept), refused={**self.refused, **refused})

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=list(dict.fromkeys([*self.notes, *notes])))

    def as_text(self) -> dict[int, str]:
        """Each labelled scan's label, by position. Of several labels, those that it has."""
        if isinstance(self.y, np.ndarray):
            return dict(zip(self.bags.tolist(), map(str, self.y), strict=True))
        present = [" + ".join(self.y.columns[row == 1]) or "none" for row in self.y.to_numpy()]
        return dict(zip(self.bags.tolist(), present, strict=True))


@dataclass(frozen=True, kw_only=True)
class LabelSheet:
    """A label sheet and how to read it, as `workflows.options.Columns` describes.

    Attributes:
        prefer: Headings to try first for the label column.
    """

    path: PathLike
    conventions: SheetConventions
    id_column: str | None = None
    label_columns: Sequence[str] = ()
    group_column: str | None = None
    positive: str | None = None
    classes: Sequence[str] = ()
    per_patient: bool = False
    prefer: Sequence[str] = ()

    def read(self, identities: Sequence[Named]) -> JoinedLabels:
        given = [*self.label_columns, *filter(None, [self.id_column, self.group_column])]
        expected = [*HEADINGS, *self.conventions.headings, *given]
        table = with_whole_records(read_table(self.path, expect=expected, has_units=False))
        return self.join(self.conventions.scan_table(table, identities, self.path), identities)

    def join(self, sheet: ScanTable, identities: Sequence[Named]) -> JoinedLabels:
        table = sheet.table
        names = [self._named_label_column(table, name) for name in self.label_columns]
        id_column, matches = self._match(sheet, identities, besides=names)
        group = self._patient_column(table, besides=[id_column, *names])
        if not names:
            candidates = [
                c for c in sheet.label_candidates or table.columns if c not in (id_column, group)
            ]
            names = [
                label_column_of(table, candidates, self.path, self.conventions, prefer=self.prefer)
            ]
        ids = table[id_column][(table[[id_column, *names]] != "").any(axis=1)]
        named, notes = with_implied_negatives(
            table[table[id_column].isin(list(matches.scans))], names, self.conventions
        )
        values, pos_label = self._values(named, names)
        rows, reasons = self._rows_of_scans(named[id_column], values, matches, identities)

        bags = np.array(sorted(rows), dtype=int)
        chosen = [rows[bag] for bag in bags]
        unlabelled = {n: reasons.get(n, "no row") for n in range(len(identities)) if n not in rows}
        unmatched = _unmatched_rows(
            ids, matches, [identities[n].id for n in unlabelled], identities
        )
        y = [values[row] for row in chosen]
        if group and not self.group_column:
            notes += _patient_column_notes(table[group][chosen])
        return JoinedLabels(
            path=self.path,
            bags=bags,
            identities=[identities[bag] for bag in bags],
            y=pd.DataFrame(y, columns=names, dtype=float)
            if len(names) > 1
            else np.array(y).ravel(),
            names=tuple(names),
            pos_label=pos_label,
            groups=_patients(table[group][chosen]) if group else None,
            table=table.loc[chosen],
            unlabelled=unlabelled,
            unmatched_rows=unmatched,
            notes=[*notes, *_notes(matches, unmatched, unlabelled, identities)],
        )

    def _match(
        self, sheet: ScanTable, identities: Sequence[Named], *, besides: Sequence[str]
    ) -> tuple[str, Matches]:
        table, matcher = sheet.table, Matcher(identities)
        if wanted := sheet.id_column or self.id_column:
            column = named_column(table, wanted, self.path)
            matches = matcher.match(table[column].unique(), column)
        else:
            column, matches = id_column_of(table, matcher, self.path, besides=besides)
        if heading_key(column) not in HEADINGS and matcher.match([column]).scans:
            raise BagwiseError(
                f"{self.path} begins with the row of a scan. Add a header row, such as scan,label."
            )
        check_not_rounded(table[column], matches, identities, self.path)
        return column, matches

    def _patient_column(self, table: pd.DataFrame, *, besides: Sequence[str]) -> str | None:
        if self.group_column:
            column: str | None = named_column(table, self.group_column, self.path)
        else:
            column = patient_column_of(table, besides=besides)
        if column and column not in besides:
            refuse_rounded(table[column][in_scientific_notation(table[column])], self.path)
        return column

    def _named_label_column(self, table: pd.DataFrame, name: str) -> str:
        """`any` also stands for the column of the finding itself."""
        if name == "any" and not find_column(table, name):
            name = next(filter(self.conventions.names_only_finding, table.columns), name)
        return named_column(table, name, self.path)

    def _values(
        self, table: pd.DataFrame, names: Sequence[str]
    ) -> tuple[dict[int, _RowLabels], int | str | None]:
        """Each row's labels, None where blank."""
        if len(names) == 1:
            labels, positive = classes_of(
                table[names[0]], self.path, positive=self.positive, classes=self.classes
            )
            if positive == 1 and self.positive is None and self.conventions.names_absence(names[0]):
                finding = self.conventions.finding
                raise BagwiseError(
                    f"{self.path}: the heading {names[0]!r} reads as if 1 or yes meant no "
                    f"{finding}. Name the value that means {finding}, as in --positive 0, or "
                    "another --label-column."
                )
            return dict(zip(table.index, zip(labels, strict=True), strict=True)), positive
        truths = np.column_stack([truths_of(table[name], self.path) for name in names])
        cells = [tuple(None if np.isnan(t) else int(t) for t in row) for row in truths]
        return dict(zip(table.index, cells, strict=True)), None

    def _rows_of_scans(
        self,
        ids: pd.Series,
        values: dict[int, _RowLabels],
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
    patients, names = column.factorize()
    return np.array([patient_key(name) for name in names], dtype=object)[patients]


def _patient_column_notes(column: pd.Series) -> list[str]:
    """Say so where a less usual heading was taken for the patient, and it groups any rows."""
    if heading_key(str(column.name)) in PATIENT_HEADINGS or column[column != ""].is_unique:
        return []
    return [f"Rows with the same {column.name!r} are taken as one patient."]


def _unmatched_rows(
    ids: pd.Series, matches: Matches, free: Sequence[str], identities: Sequence[Named]
) -> list[UnmatchedRow]:
    hidden = may_identify_patients(heading_key(str(ids.name)), ids.unique(), identities)
    unmatched = ids[~ids.isin(list(matches.scans))]
    return [
        UnmatchedRow(
            row,
            "" if hidden else name,
            near_match(name, free) if place < _MOST_NEAR_MATCHES else None,
        )
        for place, (row, name) in enumerate(unmatched.items())
    ]


def _notes(
    matches: Matches,
    unmatched: Sequence[UnmatchedRow],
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
    if matches.paths:
        joined = sorted({identities[matches.scans[name][0]].id for name in matches.paths})
        notes.append(f"Joined by a file or folder name in the row's path: {some_of(joined)}.")
    if unmatched:
        notes.append(f"Rows without a scan: {some_of(unmatched, '; ')}.")
    by_reason = defaultdict(list)
    for scan, reason in unlabelled.items():
        by_reason[reason].append(identities[scan].id)
    for reason, ids in by_reason.items():
        remedy = " Name each study in the sheet, or give all of them the row's label with "
        remedy = f"{remedy}--per-patient." if reason == _SHARED else ""
        notes.append(f"Unlabelled, with {reason}: {some_of(ids)}.{remedy}")
    return notes
