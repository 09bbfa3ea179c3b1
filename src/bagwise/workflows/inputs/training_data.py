"""From DATA and a sheet to the `Dataset` that `train` and `compare` learn from.

The sheet's rows are narrowed down first: by the headers, by the pixels, and by the sheet's own
split. Each scan is preprocessed once on the way. The `Dataset` is made of the rows that are left.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bagwise.data.cache import CachedBag, CachedBags, cache_scans, digest
from bagwise.data.dataset import Dataset
from bagwise.data.labels import encode_labels
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features import FeatureBags, is_feature_data
from bagwise.io.features.files import BagFile
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.pictures.scan import PictureScan
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_class, task_named_by, task_names
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import parallel_map
from bagwise.utils.text import some_of
from bagwise.workflows.inputs.data import ScansOrBags, feature_names_of, unread
from bagwise.workflows.inputs.held_out import sheet_split, training_side
from bagwise.workflows.inputs.patients import patient_groups, patient_notes
from bagwise.workflows.inputs.sheets import read_labelled, require_some_labels
from bagwise.workflows.options import Columns, Reading

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier

Content = Mapping[int, CachedBag | BagFile | np.ndarray]
"""Preprocessed scans, or feature bags, by their position in DATA."""


def read_training_data(
    data: PathLike,
    sheet: PathLike | None,
    *,
    task: str | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    set_aside: Sequence[str] = (),
    features: Sequence[str] | None = None,
) -> tuple[ScansOrBags, JoinedLabels, str | None]:
    """DATA, its `usable_labels`, and the name of its task, which feature bags lack."""
    if sheet is None and not is_feature_data(data):
        raise BagwiseError("Scans need a sheet of labels. Name it with --labels.")
    bags, labels, notes = read_labelled(
        data,
        sheet,
        task=task,
        reading=reading,
        columns=columns or Columns(),
        set_aside=set_aside,
        features=features,
    )
    if labels is None:
        raise BagwiseError(f"{data} holds no labels. Name a sheet of them with --labels.")
    task = None if isinstance(bags, FeatureBags) else task or task_named_by(labels.names)
    return bags, usable_labels(bags, replace(labels, notes=notes + labels.notes), task), task


def usable_labels(bags: ScansOrBags, labels: JoinedLabels, task: str | None) -> JoinedLabels:
    """Without the scans that their headers rule out, and with the headers' patients linked in."""
    if not len(labels.bags) and any(isinstance(bag, PictureScan) for bag in bags):
        labels = labels.with_notes(
            "A folder of pictures is one scan, unless you give --task tiles."
        )
    require_some_labels(labels)
    refused, unlabelled = {}, labels.unlabelled
    if not isinstance(bags, FeatureBags):
        if task is None:
            raise BagwiseError(
                f"The label column {labels.names[0]!r} does not tell what these images show. "
                f"Choose with --task: {', '.join(task_names())}."
            )
        refused = {scan.id: why for scan in bags if (why := task_class(task).header_refusal(scan))}
        unlabelled = {bag: why for bag, why in unlabelled.items() if bags[bag].id not in refused}
    groups = patient_groups(labels.identities, labels.groups)
    linked = replace(labels, groups=groups, unlabelled=unlabelled)
    return linked.with_notes(*patient_notes(labels.identities, groups)).without(refused)


def training_dataset(
    model: "BagClassifier", bags: ScansOrBags, labels: JoinedLabels
) -> tuple[Dataset, JoinedLabels]:
    """What `train` learns from, and the rows of the sheet that it holds."""
    split = sheet_split(labels)
    by_headers = training_side(labels, split, {})
    task = fitted_task(model, bags, by_headers)
    labels, content = preprocess(bags, labels, task)
    labels = training_labels(labels, digests_of(content), task.name if task else None)
    data = make_dataset(model, [(labels, content)], feature_names_of(bags))
    if task and labels.ids != by_headers.ids:
        # A scan that was left out must have no say in the preprocessing.
        data = data.with_task(model.task_for(data.scans))
    validates = np.isin(labels.bags, split.validation if split else ())
    data = replace(data, validation=validates if validates.any() else None)
    return replace(data, refused=labels.refused), labels


def training_labels(
    labels: JoinedLabels, digests: Mapping[int, str], task: str | None
) -> JoinedLabels:
    """The rows that `train` learns from, or the error with which it stops. `check` asks too."""
    split = sheet_split(labels)
    labels = training_side(with_copies_noted(labels, digests), split, digests)
    is_learnt = ~np.isin(labels.bags, split.validation if split else ())
    check_labels(labels.take(np.flatnonzero(is_learnt)), task)
    return labels


def fitted_task(model: "BagClassifier", bags: ScansOrBags, labels: JoinedLabels) -> Task | None:
    """The model's preprocessing, fitted to the labelled scans."""
    return None if isinstance(bags, FeatureBags) else model.task_for(_picked(bags, labels))


def preprocess(
    bags: ScansOrBags, labels: JoinedLabels, task: Task | None
) -> tuple[JoinedLabels, Content]:
    """Read the labelled scans' pixels into the cache, and leave out those that are refused."""
    positions, picked = labels.bags.tolist(), _picked(bags, labels)
    if task is None:
        return labels, dict(zip(positions, picked, strict=True))
    refused, content = {}, {}
    for bag, scan, entry in zip(positions, picked, cache_scans(picked, task), strict=True):
        if isinstance(entry, RefusedScanError):
            refused[scan.id] = str(entry)
        else:
            content[bag] = entry
    return labels.without(refused), content


def digests_of(content: Content) -> dict[int, str]:
    """Equal for bags with the same content. A feature bag that begins like no other needs none."""
    arrays = {bag: one for bag, one in content.items() if isinstance(one, np.ndarray)}
    starts = {bag: (array.shape, array[0].tobytes()) for bag, array in arrays.items()}
    counts = Counter(starts.values())
    digests = {bag: digest(arrays[bag]) for bag, start in starts.items() if counts[start] > 1}
    files = {bag: one for bag, one in content.items() if isinstance(one, BagFile)}
    of_files = parallel_map(attrgetter("digest"), [*files.values()], "Checking bags")
    digests |= dict(zip(files, of_files, strict=True))
    return digests | {bag: one.digest for bag, one in content.items() if isinstance(one, CachedBag)}


def with_copies_noted(labels: JoinedLabels, digests: Mapping[int, str]) -> JoinedLabels:
    """Name the bags whose content is the same, but whose labels contradict each other."""
    copies, ids = defaultdict(list), labels.ids
    for row, bag in enumerate(labels.bags.tolist()):
        if bag in digests:
            copies[digests[bag]].append(row)
    y = np.asarray(labels.y).reshape(len(ids), -1)
    contradicting = [
        " and ".join(ids[row] for row in rows)
        for rows in copies.values()
        if any(len({v for v in column if v == v}) > 1 for column in y[rows].T)
    ]
    if not contradicting:
        return labels
    return labels.with_notes(
        f"These have the same content but different labels: {some_of(contradicting, '; ')}. "
        "They stay on one side of every split. Correct the labels, or remove the copies."
    )


def check_labels(labels: JoinedLabels, task: str | None) -> None:
    """Raise the error for labels from which no model can learn."""
    if not isinstance(labels.y, np.ndarray):
        lacking = {name: {0, 1} - set(column) for name, column in labels.y.items()}
    else:
        lacking = {labels.names[0]: {0} if set(labels.y.tolist()) == {1} else set()}
    for name, classes in lacking.items():
        if classes:
            remedy = "Write 0 where it is absent: a blank means unknown."
            raise BagwiseError(
                f"{labels.path}: the label {name!r} holds only one class, since no usable scan "
                f"has {max(classes)}. {'Leave this label out.' if 1 in classes else remedy}"
            )
    encode_labels(labels.y, labels.pos_label, (task_class(task) if task else Task).names_any)


def make_dataset(
    model: "BagClassifier",
    cohorts: Sequence[tuple[JoinedLabels, Content]],
    feature_names: list[str] | None,
) -> Dataset:
    """The training cohort's bags, and after them those of any test sets."""
    bags: list[Any] = [content[bag] for labels, content in cohorts for bag in labels.bags.tolist()]
    sheets = [labels for labels, _ in cohorts]
    patients = ([None] * len(s.bags) if s.groups is None else s.groups for s in sheets)
    return model.make_dataset(
        CachedBags(bags) if isinstance(bags[0], CachedBag) else bags,
        _in_training_words(*sheets),
        chain.from_iterable(patients),
        ids=[id_ for labels in sheets for id_ in labels.ids],
        feature_names=feature_names,
    )


def _in_training_words(training: JoinedLabels, *tests: JoinedLabels) -> Any:
    """All labels in the words of the training sheet."""
    if isinstance(training.y, pd.DataFrame):
        return pd.DataFrame(
            np.vstack([training.y, *(test.y for test in tests)]), columns=training.names
        )
    labels = np.asarray(training.y).tolist()
    classes = set(labels)
    for test in tests:
        values = np.asarray(test.y).tolist()
        if not set(values) <= classes:
            if len(classes) != 2 or training.pos_label is None or test.pos_label is None:
                raise BagwiseError(
                    f"The test labels are {sorted(set(values))}, but the training labels are "
                    f"{sorted(classes)}. Use the same words in both."
                )
            (negative,) = classes - {training.pos_label}
            values = [training.pos_label if v == test.pos_label else negative for v in values]
        labels += values
    return labels


def _picked(bags: ScansOrBags, labels: JoinedLabels) -> list[Any]:
    every = unread(bags)
    return [every[bag] for bag in labels.bags.tolist()]
