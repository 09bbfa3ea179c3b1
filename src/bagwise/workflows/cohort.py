"""The usable, labelled bags that training and comparison start from."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bagwise.data.cache import cache_scans, digest
from bagwise.data.labels import encode_labels
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features import is_feature_data
from bagwise.io.identifiers import Identity
from bagwise.io.pictures.scan import PictureScan
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_class, task_named_by, task_names
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of
from bagwise.workflows.inputs.data import Data
from bagwise.workflows.inputs.patients import patient_groups, patient_notes
from bagwise.workflows.inputs.sheets import read_labelled, require_some_labels
from bagwise.workflows.options import Columns, Reading

if TYPE_CHECKING:
    import pandas as pd

    from bagwise.io.labels.sheet import JoinedLabels


@dataclass(frozen=True, kw_only=True, eq=False)
class Cohort:
    """The usable, labelled bags. `ids`, `bags`, `y`, `groups`, `identities` and `table` align.

    Attributes:
        y: Ready for `fit`: one label per bag, or a table for several labels.
        names: The label columns.
        groups: A digest of each bag's patient (None where unknown); None if none is known.
        table: Each bag's row of the sheet.
        refused: The reason for each scan that cannot be used, by ID.
        unlabelled: How many usable bags were left out for want of a label.
        sheet: The file that the labels come from.
        digests: By ID, equal for bags with the same content. See `screened`.
    """

    ids: list[str]
    bags: list[Any]
    y: "np.ndarray | pd.DataFrame"
    names: tuple[str, ...]
    groups: np.ndarray | None
    identities: list[Identity]
    table: "pd.DataFrame"
    pos_label: int | str | None
    task: str | None
    feature_names: list[str] | None
    refused: dict[str, str]
    unlabelled: int
    notes: list[str]
    sheet: PathLike
    digests: Mapping[str, str] = field(default_factory=dict)

    def take(self, bags: Sequence[int] | np.ndarray) -> "Cohort":
        return dataclasses.replace(
            self,
            ids=[self.ids[bag] for bag in bags],
            bags=[self.bags[bag] for bag in bags],
            y=self.y[bags] if isinstance(self.y, np.ndarray) else self.y.iloc[bags],
            groups=None if self.groups is None else self.groups[bags],
            identities=[self.identities[bag] for bag in bags],
            table=self.table.iloc[bags],
        )

    def with_notes(self, *notes: str) -> "Cohort":
        return dataclasses.replace(self, notes=list(dict.fromkeys([*self.notes, *notes])))

    def without(self, refused: Mapping[str, str]) -> "Cohort":
        """The cohort less these scans, whose reasons are added to `refused`."""
        kept = [bag for bag, name in enumerate(self.ids) if name not in refused]
        if not kept:
            reasons = some_of([f"{name}: {why}" for name, why in refused.items()], "\n")
            raise BagwiseError(f"Every labelled scan was refused.\n{reasons}")
        return dataclasses.replace(self.take(kept), refused={**self.refused, **refused})

    def screened(self, task: Task | None) -> "Cohort":
        """Read the bags' content: leave out the scans that the task refuses, and find copies."""
        if task is None:
            starts = [(bag.shape, bag[0].tobytes()) for bag in self.bags]
            counts = Counter(starts)
            suspects = [bag for bag, start in enumerate(starts) if counts[start] > 1]
            return self.with_digests({self.ids[bag]: digest(self.bags[bag]) for bag in suspects})
        refused, digests = {}, {}
        for name, entry in zip(self.ids, cache_scans(self.bags, task), strict=True):
            if isinstance(entry, RefusedScanError):
                refused[name] = str(entry)
            else:
                digests[name] = entry.digest
        return self.without(refused).with_digests(digests)

    def with_digests(self, digests: Mapping[str, str]) -> "Cohort":
        """Also notes the copies whose labels contradict each other."""
        copies = defaultdict(list)
        for bag, name in enumerate(self.ids):
            if name in digests:
                copies[digests[name]].append(bag)
        labels = np.asarray(self.y).reshape(len(self.ids), -1)
        contradicting = [
            " and ".join(self.ids[bag] for bag in bags)
            for bags in copies.values()
            if any(len({v for v in column if v == v}) > 1 for column in labels[bags].T)
        ]
        note = (
            f"These have the same content but different labels: {some_of(contradicting, '; ')}. "
            "They stay on one side of every split. Correct the labels, or remove the copies."
        )
        return dataclasses.replace(self, digests=digests).with_notes(*[note] * bool(contradicting))

    def split(self, column: str | None = None) -> "SheetSplit | None":
        """The sheet's own division, if it has one. Without test rows, its val rows are held out.

        Args:
            column: Counts before any other column, if it says train and test.
        """
        from bagwise.io.labels.split import is_split_column, sides_of, split_column_of

        if column is None or not is_split_column(self.table[column]):
            column = split_column_of(self.table, self.sheet)
        if column is None:
            return None
        sides = sides_of(self.table[column], self.sheet)
        held_out = "test" if "test" in sides else "val"
        if (is_held_out := sides == held_out).all():
            raise BagwiseError(
                f"{self.sheet}: the column {column!r} marks every labelled scan as {held_out}, so "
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

    def training_side(self, split: "SheetSplit | None") -> "Cohort":
        """Less the held-out rows, and the bags that share a patient or their content with one."""
        if split is None:
            return self
        from bagwise.stats.splits import link_groups

        patients = [None] * len(self.ids) if self.groups is None else self.groups
        linked = link_groups(patients, [self.digests.get(name) for name in self.ids])
        overlaps = np.isin(linked[split.train], linked[split.test])
        if overlaps.all():
            raise BagwiseError(
                f"{self.sheet}: every training row shares a patient or its content with a held-out "
                f"row. Give all scans of a patient the same {split.column}."
            )
        cohort = self.take(split.train[~overlaps]).with_notes(split.note)
        if not overlaps.any():
            return cohort
        names = some_of([self.ids[bag] for bag in split.train[overlaps]])
        return cohort.with_notes(
            f"Left out of training, since a held-out row has the same patient or content: {names}."
        )

    def check_labels(self) -> None:
        """Raise the error for labels from which no model can learn."""
        if not isinstance(self.y, np.ndarray):
            lacking = {name: {0, 1} - set(column) for name, column in self.y.items()}
        else:
            lacking = {self.names[0]: {0} if set(self.y.tolist()) == {1} else set()}
        for name, classes in lacking.items():
            if classes:
                remedy = "Write 0 where it is absent: a blank means unknown."
                raise BagwiseError(
                    f"{self.sheet}: the label {name!r} holds only one class, since no usable scan "
                    f"has {max(classes)}. {'Leave this label out.' if 1 in classes else remedy}"
                )
        encode_labels(
            self.y, self.pos_label, (task_class(self.task) if self.task else Task).names_any
        )

    def for_training(self) -> "Cohort":
        """What `train` learns from, or the error with which it stops. `check` asks this too."""
        cohort = self.training_side(self.split())
        cohort.check_labels()
        return cohort


@dataclass(frozen=True, eq=False)
class SheetSplit:
    """The positions in a cohort that a sheet's column gives to training and holds out."""

    column: str
    train: np.ndarray
    test: np.ndarray
    note: str


def load_cohort(
    data: PathLike,
    labels: PathLike | None,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    set_aside: Sequence[str] = (),
    feature_names: Sequence[str] | None = None,
) -> Cohort:
    """Everything that training needs. Faults in the pixels show later: see `Cohort.screened`.

    Args:
        feature_names: The features to take from feature bags, in this order.
    """
    columns = columns or Columns()
    if labels is None and not is_feature_data(data):
        raise BagwiseError("Scans need a sheet of labels. Name it with --labels.")
    source, joined = read_labelled(
        data, labels, task=task, reading=reading, columns=columns, set_aside=set_aside
    )
    if joined is None:
        raise BagwiseError(f"{data} holds no labels. Name a sheet of them with --labels.")
    source = source.with_features(feature_names, data)
    return cohort_of(source, joined, labels or data, task)


def cohort_of(source: Data, joined: "JoinedLabels", sheet: PathLike, task: str | None) -> Cohort:
    if not len(joined.bags) and any(isinstance(bag, PictureScan) for bag in source.bags):
        joined.notes.append("A folder of pictures is one scan, unless you give --task tiles.")
    require_some_labels(joined, sheet)
    refused = {}
    if source.are_scans:
        task = task or task_named_by(joined.names)
        if task is None:
            raise BagwiseError(
                f"The label column {joined.names[0]!r} does not tell what these images show. "
                f"Choose with --task: {', '.join(task_names())}."
            )
        rejection_reason = task_class(task).header_refusal
        refused = {s.id: why for s in source.bags if (why := rejection_reason(s))}
    identities = [source.identities[bag] for bag in joined.bags]
    groups = patient_groups(identities, joined.groups)
    return Cohort(
        ids=[identity.id for identity in identities],
        bags=[source.bags[bag] for bag in joined.bags],
        y=joined.y,
        names=joined.names,
        groups=groups,
        identities=identities,
        table=joined.table,
        pos_label=joined.pos_label,
        task=task if source.are_scans else None,
        feature_names=source.feature_names,
        refused={},
        unlabelled=sum(source.ids[bag] not in refused for bag in joined.unlabelled),
        notes=[*source.notes, *joined.notes, *patient_notes(identities, groups)],
        sheet=sheet,
    ).without(refused)
