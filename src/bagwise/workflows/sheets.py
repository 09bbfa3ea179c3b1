"""Label sheets, joined to the data in the one way that every command shares."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags, label_copies
from bagwise.io.identifiers import Identity
from bagwise.tasks.registry import task_class
from bagwise.utils.files import PathLike
from bagwise.workflows.data import Data, read_data
from bagwise.workflows.options import Columns, Reading

if TYPE_CHECKING:
    from bagwise.io.labels.sheet import Labels, Sheet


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
    return some_required(_read(sheet, identities, columns or Columns(), prefer), sheet)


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
        return data, None if sheet is None else _read(sheet, data.identities, columns)
    if sheet is not None:
        labels = _read(sheet, data.identities, columns)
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


def task_named_by(label_columns: Sequence[str]) -> str | None:
    names_finding = task_class("hemorrhage").sheet_conventions.names_finding
    return "hemorrhage" if any(map(names_finding, label_columns)) else None


def _sheet(path: PathLike, columns: Columns, prefer: Sequence[str]) -> "Sheet":
    from bagwise.io.labels.sheet import Sheet
    from bagwise.io.tables.table import heading_key

    keys = set(map(heading_key, prefer))
    return Sheet(
        path=path,
        id_column=columns.id,
        label_columns=columns.labels,
        group_column=columns.group,
        positive=columns.positive,
        classes=columns.classes,
        per_patient=columns.per_patient,
        prefer=[
            lambda heading: heading_key(heading) in keys,
            _is_plainly_hemorrhage,
            _may_be_label,
        ],
    )


def _is_plainly_hemorrhage(heading: str) -> bool:
    return task_class("hemorrhage").sheet_conventions.names_only_finding(heading)


def _may_be_label(heading: str) -> bool:
    """A heading such as `prior ICH` is no likelier to be the label than `label` is."""
    from bagwise.io.labels.columns import LABEL_HEADINGS
    from bagwise.io.tables.table import heading_key

    return heading_key(heading) in LABEL_HEADINGS or task_class("hemorrhage").names_any(heading)


def _read(
    sheet: PathLike, identities: Sequence[Identity], columns: Columns, prefer: Sequence[str] = ()
) -> "Labels":
    names_absence = task_class("hemorrhage").sheet_conventions.names_absence
    labels = _sheet(sheet, columns, prefer).read(identities)
    (name, *others) = labels.names
    if not others and labels.pos_label == 1 and columns.positive is None and names_absence(name):
        raise BagwiseError(
            f"{sheet}: the heading {name!r} reads as if 1 or yes meant no hemorrhage. Name the "
            "value that means hemorrhage, as in --positive 0, or another --label-column."
        )
    return labels


def some_required(labels: "Labels", sheet: PathLike) -> "Labels":
    if not len(labels.bags):
        raise BagwiseError(
            "\n".join([f"{sheet} labels none of the scans.", *labels.notes])
            + "\nA row names its scan by folder, StudyInstanceUID, AccessionNumber or PatientID. "
            "If that is in another column, name it with --id-column."
        )
    return labels
