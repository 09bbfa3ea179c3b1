"""Label sheets, joined to the data in the one way that every command shares."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags, label_copies
from bagwise.io.identifiers import Identity
from bagwise.io.labels.conventions import ScanTable
from bagwise.tasks.registry import sheet_conventions, task_class
from bagwise.utils.files import PathLike
from bagwise.workflows.inputs.data import ScansOrBags, identities_of, read_data
from bagwise.workflows.options import Columns, Reading

if TYPE_CHECKING:
    from bagwise.io.labels.sheet import JoinedLabels, LabelSheet


def join_labels(
    sheet: PathLike,
    identities: Sequence[Identity],
    columns: Columns | None = None,
    *,
    task: str | None = None,
    prefer: Sequence[str] = (),
) -> "JoinedLabels":
    """Read a sheet that labels at least one of the scans.

    Args:
        prefer: Headings to try first for the label column.
    """
    labels = _sheet(sheet, columns or Columns(), task, prefer).read(identities)
    require_some_labels(labels)
    return labels


def read_labelled(
    path: PathLike,
    sheet: PathLike | None,
    *,
    task: str | None,
    reading: Reading | None,
    columns: Columns,
    set_aside: Sequence[str] = (),
    features: Sequence[str] | None = None,
) -> "tuple[ScansOrBags, JoinedLabels | None, list[str]]":
    """DATA, its labels from the sheet or else from the feature bags' own columns, and notes.

    `set_aside` and `features` are as for `read_data`.
    """
    if task is not None:
        task_class(task)
    bags, notes = read_data(
        path,
        task=task,
        reading=reading,
        features=features,
        id_column=None if sheet else columns.id,
        set_aside=[*columns.labels, *filter(None, [columns.group]), *set_aside],
    )
    labels = None if sheet is None else _sheet(sheet, columns, task).read(identities_of(bags))
    if not isinstance(bags, FeatureBags):
        return bags, labels, notes
    if labels is not None:
        from_bags = {
            name: np.array(values)[labels.bags]
            for name, values in bags.columns.items()
            if name not in labels.table
        }
        labels = dataclasses.replace(labels, table=labels.table.assign(**from_bags))
    elif bags.labels or columns.labels:
        import pandas as pd

        label = [name for name, values in bags.columns.items() if values == bags.labels][:1]
        table = pd.DataFrame({**bags.columns, "bag": bags.ids}, index=bags.ids, dtype=str)
        labels = _sheet(path, columns, task, label).join(
            ScanTable(table, "bag"), identities_of(bags)
        )
    else:
        return bags, None, notes
    text = labels.as_text()
    copies = label_copies(bags, [text.get(bag, "") for bag in range(len(bags))])
    return bags, labels, list(dict.fromkeys(notes + copies))


def _sheet(
    path: PathLike, columns: Columns, task: str | None, prefer: Sequence[str] = ()
) -> "LabelSheet":
    from bagwise.io.labels.sheet import LabelSheet

    return LabelSheet(
        conventions=sheet_conventions(task),
        path=path,
        id_column=columns.id,
        label_columns=columns.labels,
        group_column=columns.group,
        positive=columns.positive,
        classes=columns.classes,
        per_patient=columns.per_patient,
        prefer=prefer,
    )


def require_some_labels(labels: "JoinedLabels") -> None:
    if not len(labels.bags):
        raise BagwiseError(
            "\n".join([f"{labels.path} labels none of the scans.", *labels.notes])
            + "\nA row names its scan by folder, StudyInstanceUID, AccessionNumber or PatientID. "
            "If that is in another column, name it with --id-column."
        )
