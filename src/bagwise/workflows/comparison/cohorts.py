"""The cohorts of a comparison as one `Dataset`, and its splits.

A cohort is a sheet's rows. The training cohort comes first, then any test sets, and the `Dataset`
holds their bags in that order.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.experiments.folds import (
    Split,
    external_splits,
    given_splits,
    listed_splits,
    random_splits,
)
from bagwise.io.features import FeatureBags
from bagwise.io.features.bags import SliceMap
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.pseudonyms import keys_of
from bagwise.io.tables.table import find_column, named_column
from bagwise.models.base import BagClassifier
from bagwise.utils.files import PathLike
from bagwise.utils.text import counted, some_of
from bagwise.workflows.inputs import training_data
from bagwise.workflows.inputs.config import ComparisonConfig
from bagwise.workflows.inputs.data import ScansOrBags, feature_names_of
from bagwise.workflows.inputs.held_out import sheet_split, training_side
from bagwise.workflows.inputs.slice_labels import slice_findings

_DEFAULT_FOLDS = 5


def divided(
    labels: JoinedLabels, folds: int | str | None, *, external: bool
) -> tuple[list[JoinedLabels], Collection[int]]:
    """The training rows, and the sheet's test rows unless folds or test sets are asked for.

    Also gives the fixed validation set, by position in DATA. Folds each draw their own.
    """
    column = find_column(labels.table, folds) if isinstance(folds, str) else None
    split = sheet_split(labels, column, needs_test=not external)
    if split is None:
        return [labels], ()
    if external:
        return [training_side(labels, split, {})], split.validation
    if not (folds is None or split.column == column):
        return [training_side(labels, replace(split, validation=np.arange(0)), {})], ()
    test = replace(labels.take(split.test), notes=[], refused={}, unlabelled={})
    return [labels.take(split.train).with_notes(split.note), test], split.validation


def make_datasets(
    models: Sequence[BagClassifier], sources: Sequence[ScansOrBags], cohorts: Sequence[JoinedLabels]
) -> tuple[list[Dataset], list[JoinedLabels]]:
    """Each model's `Dataset`, and the cohorts without the scans that any of the models refuses.

    Models with the same preprocessing share a `Dataset`. It is fitted to the training cohort.
    """
    for test in sources[1:]:
        _require_alike(sources[0], test)
    tasks = [training_data.fitted_task(model, sources[0], cohorts[0]) for model in models]
    usable = []
    for bags, labels in zip(sources, cohorts, strict=True):
        # The first model's task comes last, so that `content` is its own.
        for task in reversed({repr(task): task for task in tasks}.values()):
            labels, content = training_data.preprocess(bags, labels, task)
        labels = training_data.with_copies_noted(labels, training_data.digests_of(content))
        usable.append((labels, content))
    training = usable[0][0]
    training_data.check_labels(training, tasks[0].name if tasks[0] else None)
    data = training_data.make_dataset(models[0], usable, feature_names_of(sources[0]))
    if training.ids != cohorts[0].ids:
        # A scan that was left out must have no say in the preprocessing.
        tasks = [training_data.fitted_task(model, sources[0], training) for model in models]
    distinct = {repr(task): task for task in tasks}
    by_task = {key: data.with_task(task) if task else data for key, task in distinct.items()}
    return [by_task[repr(task)] for task in tasks], [labels for labels, _ in usable]


def scored_cohorts(cohorts: Sequence[JoinedLabels]) -> dict[str, tuple[JoinedLabels, np.ndarray]]:
    """Each cohort on which models are scored, with its bags. A lone one needs no name."""
    ends = np.cumsum([len(labels.bags) for labels in cohorts])
    parts = list(zip(cohorts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    if len(parts) <= 2:
        return {"": parts[-1]}
    return {f"test {number}": part for number, part in enumerate(parts[1:], start=1)}


def make_splits(
    data: Dataset,
    training: JoinedLabels,
    config: ComparisonConfig,
    validation: Collection[int] = (),
    listed: Mapping[str, np.ndarray] | None = None,
) -> tuple[list[Split], list[str]]:
    """The splits, and notes on what was done to keep each patient on one side.

    Args:
        validation: As `divided` gives it.
        listed: As for `listed_splits`.
    """
    if listed:
        splits, shared = listed_splits(data, listed, repeats=config.repeats)
        fate = "left out of a split's training, since it holds out the same patient or content"
    elif len(data) > len(training.bags):
        splits, shared = external_splits(data, len(training.bags), repeats=config.repeats)
        rows = np.flatnonzero(np.isin(training.bags, list(validation)))
        fixed = np.intersect1d(rows, splits[0].train).tolist()
        splits = [replace(split, validation=fixed) for split in splits]
        fate = "left out of training, since the test data hold the same patient or content"
    elif isinstance(config.folds, str):
        splits, shared = given_splits(data, _folds(training, config.folds), repeats=config.repeats)
        fate = "moved to the fold that holds the same patient or content"
    else:
        folds = _DEFAULT_FOLDS if config.folds is None else config.folds
        return random_splits(data, folds, repeats=config.repeats, seed=config.seed), []
    if not len(shared):
        return splits, []
    names = some_of([data.ids[bag] for bag in shared])
    return splits, [f"Overlap: {counted(len(shared), 'scan')} {fate} ({names})."]


def slice_labels_of(
    sheet: PathLike,
    data: Dataset,
    cohorts: Sequence[JoinedLabels],
    slices: Sequence[SliceMap | None],
) -> list[np.ndarray]:
    """For each bag of `data`, NaN where a slice has no label or is not scored."""
    sources = [scan.sources for scan in data.scans] or [
        ("",) * (scan.n_slices if scan else size)
        for size, scan in zip(data.bags.sizes.tolist(), slices, strict=True)
    ]
    if data.scans and all(len(names) == 1 for names in sources):
        raise BagwiseError("These images have no slices to label. Leave out --slice-labels.")
    scored = scored_cohorts(cohorts).values()
    first = min(bags[0] for _, bags in scored)
    y_true = slice_findings(
        sheet,
        [identity for labels, _ in scored for identity in labels.identities],
        sources[first:],
        data.task.name if data.task else None,
        cohorts[0].names,
    )
    if np.isnan(np.concatenate(y_true)).all():
        raise BagwiseError(f"{sheet} labels no slice of the scans that are being scored.")
    return [*(np.full(len(names), np.nan) for names in sources[:first]), *y_true]


def cohort_notes(cohorts: Sequence[JoinedLabels]) -> list[str]:
    """What to tell the user. Test sets whose patients cannot be matched raise an error."""
    notes = list(cohorts[0].notes)
    for number, test in enumerate(cohorts[1:], start=1):
        notes += [f"Test {number}: {note}" for note in test.notes]
        keys = [keys_of(i.identifiers.patient_id for i in c.identities) for c in (cohorts[0], test)]
        if all(keys) and keys[0] != keys[1]:
            raise BagwiseError(
                f"Test {number} and the training data were embedded with different keys, so a "
                "patient who is in both would go unnoticed. Embed both with the same BAGWISE_KEY, "
                "or delete the test's patient column if no patient is in both."
            )
        # Cohorts often number their scans alike, so equal IDs alone leave nothing out.
        if shared := len(set(test.ids) & set(cohorts[0].ids)):
            notes.append(
                f"Test {number}: {shared:,} of its IDs are also in the training data. If they are "
                "the same scans, the figures are too good: name the patients with --group-column."
            )
    return notes


def _require_alike(training: ScansOrBags, test: ScansOrBags) -> None:
    if isinstance(training, FeatureBags) and isinstance(test, FeatureBags):
        if (width := len(test.feature_names)) != len(training.feature_names):
            raise BagwiseError(
                f"The test bags have {width} features, but the training bags have "
                f"{len(training.feature_names)}. Make both in the same way."
            )
    elif isinstance(training, FeatureBags) or isinstance(test, FeatureBags):
        raise BagwiseError("DATA and --test must both be scans, or both be feature bags.")


def _folds(labels: JoinedLabels, name: str) -> list[str]:
    """`1.0` is fold `1`, and `A` is fold `a`."""
    column = labels.table[named_column(labels.table, name, labels.path)]
    if (blank := (column == "").to_numpy()).any():
        raise BagwiseError(
            f"{labels.path}: scan {labels.ids[blank.argmax()]} has no {column.name}. "
            "Give every labelled scan a fold."
        )
    return column.str.casefold().str.replace(r"[.,]0+$", "", regex=True).tolist()
