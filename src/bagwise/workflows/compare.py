"""`bagwise compare`: train and score several models on the same splits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.experiments.comparison import ModelComparison
from bagwise.experiments.folds import Split
from bagwise.experiments.grid import expand
from bagwise.experiments.runs import RunResult, RunSpec, run_all
from bagwise.io.features import is_feature_data
from bagwise.io.features.bags import SliceMap
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.split_files import read_sides, split_files
from bagwise.models.prediction import Prediction, Predictions
from bagwise.models.registry import ModelName
from bagwise.reports.comparison.report import FILES, CohortSummary, Comparison, write_comparison
from bagwise.reports.comparison.tables import MAIN_METRICS
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import cluster
from bagwise.workflows.comparison import out_of_fold
from bagwise.workflows.comparison.cohorts import (
    cohort_notes,
    divided,
    make_datasets,
    make_splits,
    scored_cohorts,
    slice_labels_of,
)
from bagwise.workflows.destination import Destination
from bagwise.workflows.inputs.config import ComparisonConfig
from bagwise.workflows.inputs.data import feature_names_of, slice_maps_of
from bagwise.workflows.inputs.held_out import with_split_file
from bagwise.workflows.inputs.training_data import read_training_data
from bagwise.workflows.inputs.wording import with_worded_errors
from bagwise.workflows.options import Columns, Reading

RUNS = "runs"


@with_worded_errors
def compare(
    data: PathLike,
    *,
    output: PathLike,
    models: Sequence[ModelName] = (),
    labels: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    folds: int | str | None = None,
    splits: PathLike | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    tests: Sequence[PathLike] = (),
    test_labels: Sequence[PathLike] = (),
    slice_labels: PathLike | None = None,
    metric: str | None = None,
    task: str | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    scheduler: str | None = None,
) -> Comparison:
    """Compare models, going on from the runs that an earlier call left in `output`.

    Args:
        models: Names, your own classes, or `"package.module:Class"`.
        settings: For the models that have them. A list gives values to try.
        config: A TOML file, or `"perez-cano"`. The other arguments override it.
        folds: How many to draw (5 by default), or the sheet's column that gives them. Without
            it, a column of train, val and test gives the one split.
        splits: A file of train, val and test scans, or a folder of `splits_N.csv`, as CLAM has.
        repeats: Each repeat adds 1 to the seed, of the models and of drawn folds.
        tests, test_labels: External test sets and their sheets, in the place of folds.
        slice_labels: For scoring only.
        metric: What Wilcoxon's test compares; the AUC by default.

    Example:
        >>> comparison = compare("features.csv", models=["att-mil", "vgpmil"], output="compared")
        >>> comparison.test_sets[0].ranked[0]
        ModelResult('att-mil', mean AUC 0.912)
    """
    options = {"folds": folds, "repeats": repeats, "seed": seed, "task": task, "metric": metric}
    design = ComparisonConfig.read(config, options)
    specs = design.model_specs(models)
    if design.metric not in MAIN_METRICS:
        raise BagwiseError(
            f"There is no test of {design.metric!r}. Choose from {', '.join(MAIN_METRICS)}."
        )
    if tests and folds is not None:
        raise BagwiseError("--test takes the place of folds. Leave out --folds or --test.")
    if splits and folds is not None:
        raise BagwiseError("--splits takes the place of folds. Leave out --folds or --splits.")
    files = split_files(splits) if splits and not tests else {}
    if splits:
        design.folds = None
    inputs = [data, labels, splits, config, slice_labels, *tests, *test_labels]
    destination = Destination(
        output,
        "compare",
        [*FILES, out_of_fold.TABLE],
        inputs=inputs,
        subfolders=[out_of_fold.FOLDER, RUNS],
        outdates=["evaluate"],
    )
    out_of_fold.check_destination(destination.folder)
    sheets = _test_sheets(tests, test_labels)

    read = partial(read_training_data, reading=reading, columns=columns)
    fold_column = design.folds if isinstance(design.folds, str) and not tests else None
    bags, joined, task = read(
        data, labels, task=design.task, set_aside=[*filter(None, [fold_column])]
    )
    candidates = expand(
        specs,
        defaults=design.settings,
        overrides=settings,
        task=task,
        pos_label=joined.pos_label,
        seed=design.seed,
    )
    validation: Collection[int] = ()
    if len(files) > 1:
        cohorts = [joined]
    else:
        cohorts, validation = divided(
            with_split_file(joined, splits), design.folds, external=bool(tests)
        )
    sources = [bags] * len(cohorts)
    for test, sheet in zip(tests, sheets, strict=True):
        test_bags, test_cohort, _ = read(test, sheet, task=task, features=feature_names_of(bags))
        sources.append(test_bags)
        cohorts.append(test_cohort)
    datasets, cohorts = make_datasets([one.model for one in candidates], sources, cohorts)
    dataset, scored, notes = datasets[0], scored_cohorts(cohorts), cohort_notes(cohorts)
    listed = {}
    for name, file in files.items() if len(files) > 1 else ():
        listed[name], remarks = read_sides(file, cohorts[0].identities)
        notes += remarks
    divisions, overlaps = make_splits(dataset, cohorts[0], design, validation, listed)
    if listed:
        tested = np.unique(np.concatenate([split.test for split in divisions]))
        scored = {"": (cohorts[0].take(tested), tested)}
    pairs = zip(map(slice_maps_of, sources), cohorts, strict=True)
    slices = [maps[bag] for maps, cohort in pairs for bag in cohort.bags]
    y_slices = slice_labels_of(slice_labels, dataset, cohorts, slices) if slice_labels else None

    runs = [
        RunSpec(candidate.model, preprocessed, split, candidate.max_pooling)
        for candidate, preprocessed in zip(candidates, datasets, strict=True)
        for split in divisions
    ]
    with cluster(scheduler):
        finished = run_all(runs, keep=destination.folder / RUNS, on_cluster=bool(scheduler))
    in_order = iter(finished)
    results = {
        one: [_on_slices(next(in_order), split, slices) for split in divisions]
        for one in candidates
    }
    test_sets = [
        ModelComparison.of(
            name,
            results,
            dataset,
            divisions,
            bags=rows,
            slice_labels=y_slices,
            metric=design.metric,
        )
        for name, (_, rows) in scored.items()
    ]
    has_test_set = len(cohorts) > 1
    comparison = Comparison(
        test_sets=test_sets,
        scored={name: _summary(dataset, *part) for name, part in scored.items()},
        training=_summary(dataset, cohorts[0], divisions[0].train) if has_test_set else None,
        folds=len(divisions) // design.repeats,
        fold_column=None if has_test_set else fold_column,
        has_listed_splits=bool(listed),
        nouns=dataset.nouns,
        repeats=design.repeats,
        seed=design.seed,
        metric=design.metric,
        runs=len(runs),
        kept=sum(result.kept for result in finished),
        overlaps=overlaps,
        notes=[*notes, *destination.notes],
    )
    paths = dict(zip(scored, tests or [data], strict=True))
    with destination.staged() as stage:
        out_of_fold.write_predictions(
            destination.folder, stage, test_sets, dataset, scored, paths, reading
        )
        write_comparison(stage, comparison)
    return comparison


def _test_sheets(tests: Sequence[PathLike], sheets: Sequence[PathLike]) -> list[PathLike | None]:
    if len(sheets) == len(tests):
        return list(sheets)
    if not sheets and all(not Path(test).exists() or is_feature_data(test) for test in tests):
        return [None] * len(tests)
    raise BagwiseError(
        "Each --test needs its own --test-labels SHEET, in the same order, even if it is the "
        "sheet of --labels. Only feature tables with a label column need none."
    )


def _on_slices(result: RunResult, split: Split, slices: Sequence[SliceMap | None]) -> RunResult:
    tested = [slices[bag] for bag in split.test]
    placed = [Predictions(map(Prediction.on_slices, part, tested)) for part in result.predictions]
    return replace(result, predictions=placed)


def _summary(data: Dataset, cohort: JoinedLabels, bags: np.ndarray) -> CohortSummary:
    part = data if len(bags) == len(data) else data.take(bags)
    patients = None if cohort.groups is None else part.n_patients
    return CohortSummary(part.class_counts, patients, dict(cohort.refused), len(cohort.unlabelled))
