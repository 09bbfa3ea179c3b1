"""The usable, labelled bags that training and comparison start from."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.features import is_feature_data
from bagwise.io.identifiers import Identity
from bagwise.io.pictures import PictureScan
from bagwise.tasks.registry import TASK_NAMES, task_class
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.patients import patient_groups, patient_notes
from bagwise.workflows.sheets import read_labelled, some_required, task_named_by

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False)
class Cohort:
    """The usable, labelled bags. `ids`, `bags`, `y`, `groups`, `identities` and `table` align.

    Attributes:
        y: Ready for `fit`: a label a bag, or a table for several labels.
        names: The label columns.
        groups: A digest of each bag's patient (None where unknown); None if none is known.
        table: Each bag's row of the sheet.
        refused: The reason for each scan that cannot be used, by ID.
        unlabelled: How many usable bags were left out for want of a label.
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

    def without(self, refused: Mapping[str, str]) -> "Cohort":
        """The cohort less these scans, whose reasons are added to `refused`."""
        kept = [bag for bag, name in enumerate(self.ids) if name not in refused]
        if not kept:
            reasons = some_of([f"{name}: {why}" for name, why in refused.items()], "\n")
            raise BagwiseError(f"Every labelled scan was refused.\n{reasons}")
        return dataclasses.replace(
            self,
            ids=[self.ids[bag] for bag in kept],
            bags=[self.bags[bag] for bag in kept],
            y=self.y[kept] if isinstance(self.y, np.ndarray) else self.y.iloc[kept],
            groups=None if self.groups is None else self.groups[kept],
            identities=[self.identities[bag] for bag in kept],
            table=self.table.iloc[kept],
            refused={**self.refused, **refused},
        )


def load_cohort(
    data: PathLike,
    labels: PathLike | None,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    set_aside: Sequence[str] = (),
) -> Cohort:
    """Everything that training needs. Faults in the pixels show later: see `Cohort.without`."""
    columns = columns or Columns()
    if labels is None and not is_feature_data(data):
        raise BagwiseError("Scans need a sheet of labels. Name it with --labels.")
    found, joined = read_labelled(
        data, labels, task=task, reading=reading, columns=columns, set_aside=set_aside
    )
    if joined is None:
        raise BagwiseError(f"{data} holds no labels. Name a sheet of them with --labels.")
    if not len(joined.bags) and any(isinstance(bag, PictureScan) for bag in found.bags):
        joined.notes.append("A folder of pictures is one scan, unless you give --task tiles.")
    some_required(joined, labels or data)
    refused = {}
    if found.are_scans:
        task = task or task_named_by(joined.names)
        if task is None:
            raise BagwiseError(
                f"The label column {joined.names[0]!r} does not tell what these images show. "
                f"Choose with --task: {', '.join(TASK_NAMES)}."
            )
        objection = task_class(task).objection
        refused = {s.id: why for s in found.bags if (why := s.refusal or objection(s))}
    identities = [found.identities[bag] for bag in joined.bags]
    groups = patient_groups(identities, joined.groups)
    return Cohort(
        ids=[identity.id for identity in identities],
        bags=[found.bags[bag] for bag in joined.bags],
        y=joined.y,
        names=joined.names,
        groups=groups,
        identities=identities,
        table=joined.table,
        pos_label=joined.pos_label,
        task=task if found.are_scans else None,
        feature_names=found.feature_names,
        refused={},
        unlabelled=sum(found.ids[bag] not in refused for bag in joined.unlabelled),
        notes=[*found.notes, *joined.notes, *patient_notes(identities, groups)],
    ).without(refused)
