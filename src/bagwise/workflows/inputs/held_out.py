"""The rows that a sheet's column of train, val and test keeps out of training."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.split import is_split_column, sides_of, split_column_of
from bagwise.io.labels.split_files import read_sides, split_files
from bagwise.io.tables.table import heading_key
from bagwise.stats.splits import link_groups
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of


@dataclass(frozen=True, eq=False)
class SheetSplit:
    """The rows of a `JoinedLabels` that a column gives to training, and those that it holds out.

    Attributes:
        held_out: The side of the `test` rows: "test", or "val" where there is no other.
        validation: The bags among `train` that are its validation set, by position in DATA.
    """

    column: str
    held_out: str
    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray

    @property
    def note(self) -> str:
        fates = [
            (self.held_out, len(self.test), "are never trained on"),
            ("val", len(self.validation), "are the validation set, for stopping and calibration"),
        ]
        parts = [f"its {side} rows ({count:,}) {fate}" for side, count, fate in fates if count]
        return f"The column {self.column!r} is kept: {', and '.join(parts)}."


def with_split_file(labels: JoinedLabels, splits: PathLike | None) -> JoinedLabels:
    """With the file's sides in the column `split`. Scans that it does not name are left out."""
    if splits is None:
        return labels
    first, *others = split_files(splits).values()
    if others:
        raise BagwiseError(
            f"{splits} holds {1 + len(others)} splits, and only `compare` without --test takes "
            f"them all. Name one, such as {first}."
        )
    sides, notes = read_sides(first, labels.identities)
    if absent := [id_ for id_, side in zip(labels.ids, sides, strict=True) if not side]:
        notes.append(f"Left out, since {first.name} does not name them: {some_of(absent)}.")
    kept = [column for column in labels.table if heading_key(column) != "split"]
    table = labels.table[kept].assign(split=np.where(sides == "val", "tuning", sides))
    return replace(labels, table=table).take(np.flatnonzero(sides != "")).with_notes(*notes)


def sheet_split(
    labels: JoinedLabels, column: str | None = None, *, needs_test: bool = False
) -> SheetSplit | None:
    """The sheet's own division, if it has one. Without test rows, its val rows are held out.

    Args:
        column: Counts before any other column, if it says train and test.
        needs_test: Do that even if they are called `tuning`.
    """
    if column is None or not is_split_column(labels.table[column]):
        column = split_column_of(labels.table, labels.path)
    if column is None:
        return None
    sides = sides_of(labels.table[column], labels.path)
    if "train" not in sides:
        raise BagwiseError(
            f"{labels.path}: the column {column!r} marks every labelled scan as "
            f"{' or '.join(sorted(set(sides), reverse=True))}, so none is left to train on. Mark "
            "some as train, or remove the column."
        )
    # A clinical study's "validation cohort" is its test set, but a "tuning set" never is.
    tunes = labels.table[column][sides == "val"].str.contains("tun", case=False).any()
    held_out = "test" if "test" in sides or (tunes and not needs_test) else "val"
    is_held_out = sides == held_out
    is_validation = (sides == "val") & ~is_held_out
    if not (is_held_out.any() or is_validation.any()):
        return None
    train, test = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    return SheetSplit(column, held_out, train, test, labels.bags[is_validation])


def calibration_split(labels: JoinedLabels) -> SheetSplit | None:
    """As `sheet_split`, but without train rows the val rows are the ones to calibrate on."""
    column = split_column_of(labels.table, labels.path)
    if column is None or "train" in (sides := sides_of(labels.table[column], labels.path)):
        return sheet_split(labels)
    if "val" not in sides:
        raise BagwiseError(
            f"{labels.path}: the column {column!r} marks every labelled scan as test, so none is "
            "left to calibrate on. Mark some as val, or remove the column."
        )
    rows, test = np.flatnonzero(sides == "val"), np.flatnonzero(sides == "test")
    return SheetSplit(column, "test", rows, test, labels.bags[:0])


def training_side(
    labels: JoinedLabels, split: SheetSplit | None, digests: Mapping[int, str]
) -> JoinedLabels:
    """Less the held-out rows, and the bags that share a patient or their content with one.

    Args:
        digests: By position in DATA, equal for bags with the same content.
    """
    if split is None:
        return labels
    ids = labels.ids
    patients = [None] * len(ids) if labels.groups is None else labels.groups
    linked = link_groups(patients, map(digests.get, labels.bags.tolist()))
    validates = np.isin(labels.bags[split.train], split.validation)
    overlaps = np.isin(linked[split.train], linked[split.test])
    overlaps |= np.isin(linked[split.train], linked[split.train[validates]]) & ~validates
    if overlaps[~validates].all():
        raise BagwiseError(
            f"{labels.path}: every row that is not held out shares a patient or its content with "
            f"one that is. Give all scans of a patient the same {split.column}."
        )
    kept = labels.take(split.train[~overlaps]).with_notes(split.note)
    if not overlaps.any():
        return kept
    names = some_of([ids[row] for row in split.train[overlaps]])
    return kept.with_notes(
        f"Left out of training, since a held-out row has the same patient or content: {names}."
    )
