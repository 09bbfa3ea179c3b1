"""The rows that a sheet's column of train, val and test keeps out of training."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.split import is_split_column, sides_of, split_column_of
from bagwise.stats.splits import link_groups
from bagwise.utils.text import some_of


@dataclass(frozen=True, eq=False)
class SheetSplit:
    """The rows of a `JoinedLabels` that a column gives to training, and those that it holds out."""

    column: str
    train: np.ndarray
    test: np.ndarray
    note: str


def sheet_split(labels: JoinedLabels, column: str | None = None) -> SheetSplit | None:
    """The sheet's own division, if it has one. Without test rows, its val rows are held out.

    Args:
        column: Counts before any other column, if it says train and test.
    """
    if column is None or not is_split_column(labels.table[column]):
        column = split_column_of(labels.table, labels.path)
    if column is None:
        return None
    sides = sides_of(labels.table[column], labels.path)
    held_out = "test" if "test" in sides else "val"
    if (is_held_out := sides == held_out).all():
        raise BagwiseError(
            f"{labels.path}: the column {column!r} marks every labelled scan as {held_out}, so "
            "none is left to train on. Mark some as train, or remove the column."
        )
    if not is_held_out.any():
        return None
    note = (
        f"The column {column!r} is kept: its {held_out} rows ({is_held_out.sum():,}) are "
        "never trained on."
    )
    if held_out == "test" and "val" in sides:
        note += " Its val rows join the train rows, since a model draws its own validation set."
    return SheetSplit(column, np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out), note)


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
    overlaps = np.isin(linked[split.train], linked[split.test])
    if overlaps.all():
        raise BagwiseError(
            f"{labels.path}: every training row shares a patient or its content with a held-out "
            f"row. Give all scans of a patient the same {split.column}."
        )
    kept = labels.take(split.train[~overlaps]).with_notes(split.note)
    if not overlaps.any():
        return kept
    names = some_of([ids[row] for row in split.train[overlaps]])
    return kept.with_notes(
        f"Left out of training, since a held-out row has the same patient or content: {names}."
    )
