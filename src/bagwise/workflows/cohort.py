"""Data and labels, read and joined in the one way that every command shares."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.files import PathLike
from bagwise.imaging.tasks import TASK_NAMES, task_class
from bagwise.io.features import FeatureBags, is_feature_data, label_copies, read_bags
from bagwise.io.features_folder import bag_files
from bagwise.io.identity import Identity
from bagwise.io.scan import Scan
from bagwise.io.wording import some_of
from bagwise.workflows.feature_names import column_order
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.patients import patient_groups, patient_notes

if TYPE_CHECKING:
    import pandas as pd

    from bagwise.io.labels import Labels, Sheet


@dataclass(frozen=True, eq=False)
class Data:
    """What DATA holds: scans, the refused ones included, or feature bags.

    Attributes:
        feature_names: None for scans, and for arrays, whose columns have no names.
    """

    ids: list[str]
    bags: Sequence[Any]
    notes: list[str] = field(default_factory=list)
    feature_names: list[str] | None = None

    def with_features(self, wanted: Sequence[str] | None, source: PathLike) -> "Data":
        """With a model's features, in its order. Without names on either side, places decide."""
        bags, given = self.bags, self.feature_names
        if not (wanted and isinstance(bags, FeatureBags)) or given == wanted:
            return self
        if given is None:
            note = f"{source} does not name its features, so they are taken as {some_of(wanted)}."
            return dataclasses.replace(self, notes=[*self.notes, note])
        order = column_order(wanted, given, source)
        chosen = Bags(bags.bags.instances.take(order, axis=1), bags.bags.offsets)
        bags = dataclasses.replace(bags, bags=chosen, feature_names=list(wanted))
        notes = list(self.notes)
        if unused := [given[place] for place in sorted(set(range(len(given))) - set(order))]:
            notes.append(f"The model does not use these columns: {some_of(unused)}.")
        return Data(self.ids, bags, notes, list(wanted))

    @property
    def are_scans(self) -> bool:
        return not isinstance(self.bags, FeatureBags)

    @property
    def labels(self) -> list[str] | None:
        """The labels that came with feature bags, as written."""
        return self.bags.labels if isinstance(self.bags, FeatureBags) else None

    @cached_property
    def identities(self) -> list[Identity]:
        if not isinstance(self.bags, FeatureBags):
            return [Identity.of(scan) for scan in self.bags]
        patients = self.bags.groups or [""] * len(self.ids)
        return [Identity.of_bag(*pair) for pair in zip(self.ids, patients, strict=True)]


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


def read_data(
    path: PathLike,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    id_column: str | None = None,
    set_aside: Sequence[str] = (),
) -> Data:
    """Read any kind of DATA. `id_column` and `set_aside` are those of `read_bags`."""
    reading = reading or Reading()
    if is_feature_data(path):
        bags = read_bags(path, id_column=id_column, set_aside=set_aside)
        named = Path(path).suffix.lower() != ".arff" and not bag_files(Path(path))
        return Data(bags.ids, bags, list(bags.notes), bags.feature_names if named else None)
    scans: Sequence[Scan]
    if task == "tiles":
        from bagwise.io.slides import read_slides

        scans = read_slides(path)
    else:
        from bagwise.io.scans import read_scans

        scans = read_scans(path, image_window=reading.image_window, series=reading.series)
    notes = []
    if skipped := getattr(scans, "skipped", 0):
        notes.append(f"Files that belong to no scan and were skipped: {skipped:,}.")
    if reading.masks is not None:
        if task != "femur":
            raise BagwiseError("Only --task femur uses masks. Name that task, or give no --masks.")
        from bagwise.io.masks import with_masks

        scans = with_masks(scans, reading.masks)
    return Data([scan.id for scan in scans], scans, notes)


def join_labels(
    sheet: PathLike,
    identities: Sequence[Identity],
    columns: Columns | None = None,
    *,
    prefer: Sequence[str] = (),
) -> "Labels":
    """Read a sheet that labels at least one of the scans.

    Args:
        prefer: Headings to try first for the label column.
    """
    return _some_required(_sheet(sheet, columns or Columns(), prefer).read(identities), sheet)


def read_labelled(
    path: PathLike,
    sheet: PathLike | None,
    *,
    task: str | None,
    reading: Reading | None,
    columns: Columns,
    set_aside: Sequence[str] = (),
) -> "tuple[Data, Labels | None]":
    """DATA, and its labels from the sheet or else from the feature bags' own columns."""
    if task is not None:
        task_class(task)
    aside = [*columns.labels, *filter(None, [columns.group]), *set_aside]
    named_by = None if sheet else columns.id
    data = read_data(path, task=task, reading=reading, id_column=named_by, set_aside=aside)
    if not isinstance(bags := data.bags, FeatureBags):
        return data, None if sheet is None else _sheet(sheet, columns, ()).read(data.identities)
    if sheet is not None:
        labels = _sheet(sheet, columns, ()).read(data.identities)
        own = {
            n: np.array(v)[labels.bags] for n, v in bags.columns.items() if n not in labels.table
        }
        labels = dataclasses.replace(labels, table=labels.table.assign(**own))
    elif bags.labels or columns.labels:
        import pandas as pd

        label = [name for name, values in bags.columns.items() if values == bags.labels][:1]
        table = pd.DataFrame({**bags.columns, "bag": data.ids}, index=data.ids, dtype=str)
        labels = _sheet(path, columns, label).join(table, data.identities, named_by="bag")
    else:
        return data, None
    text = labels.as_text()
    copies = label_copies(bags, [text.get(bag, "") for bag in range(len(bags))])
    return dataclasses.replace(data, notes=list(dict.fromkeys(data.notes + copies))), labels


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
    _some_required(joined, labels or data)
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


def task_named_by(label_columns: Sequence[str]) -> str | None:
    names_finding = task_class("hemorrhage").names_finding
    return "hemorrhage" if any(map(names_finding, label_columns)) else None


def _sheet(path: PathLike, columns: Columns, prefer: Sequence[str]) -> "Sheet":
    from bagwise.io.labels import Sheet
    from bagwise.io.tables import heading_key

    keys = set(map(heading_key, prefer))
    return Sheet(
        path=path,
        id_column=columns.id,
        label_columns=columns.labels,
        group_column=columns.group,
        positive=columns.positive,
        classes=columns.classes,
        per_patient=columns.per_patient,
        prefer=[lambda heading: heading_key(heading) in keys, _names_hemorrhage],
    )


def _names_hemorrhage(heading: str) -> bool:
    return task_class("hemorrhage").names_any(heading)


def _some_required(labels: "Labels", sheet: PathLike) -> "Labels":
    if not len(labels.bags):
        raise BagwiseError(
            "\n".join([f"{sheet} labels none of the scans.", *labels.notes])
            + "\nA row names its scan by folder, StudyInstanceUID, AccessionNumber or PatientID. "
            "If that is in another column, name it with --id-column."
        )
    return labels
