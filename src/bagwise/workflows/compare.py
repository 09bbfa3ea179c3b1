"""`bagwise compare`: train and score several models on the same splits."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.experiments.comparison import ModelComparison
from bagwise.experiments.grid import expand
from bagwise.experiments.runs import RunSpec, run_all
from bagwise.io.features import is_feature_data
from bagwise.io.pseudonyms import keys_of
from bagwise.io.tables.table import find_column
from bagwise.reports.comparison import FILES, CohortSummary, Comparison, write_comparison
from bagwise.reports.comparison_tables import MAIN_METRICS
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import cluster
from bagwise.workflows.cohort import Cohort, load_cohort
from bagwise.workflows.destination import Destination
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.out_of_fold import ALL_ANSWERS, FOLDER, check_earlier_answers, write_answers
from bagwise.workflows.plan import Plan, make_plan
from bagwise.workflows.study import Study

RUNS = "runs"


def compare(
    data: PathLike,
    *,
    output: PathLike,
    models: Sequence[str] = (),
    labels: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    folds: int | str | None = None,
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
        settings: For the models that have them. A list gives values to try.
        config: A TOML file, or `"perez-cano"`. The other arguments override it.
        folds: How many to draw (5 by default), or the sheet's column that gives them. Without
            it, a column of train, val and test gives the one split.
        repeats: Each repeat adds 1 to the seed, of the models and of drawn folds.
        tests, test_labels: External test sets and their sheets, in the place of folds.
        slice_labels: For scoring only.
        metric: What Wilcoxon's test compares; the AUC by default.
    """
    options = {"folds": folds, "repeats": repeats, "seed": seed, "task": task, "metric": metric}
    plan = make_plan(config, models, options)
    if plan.metric not in MAIN_METRICS:
        raise BagwiseError(
            f"There is no test of {plan.metric!r}. Choose from {', '.join(MAIN_METRICS)}."
        )
    if tests and folds is not None:
        raise BagwiseError("--test takes the place of folds. Leave out --folds or --test.")
    inputs = [data, labels, config, slice_labels, *tests, *test_labels]
    destination = Destination(
        output,
        "compare",
        [*FILES, ALL_ANSWERS],
        inputs=inputs,
        subfolders=[FOLDER, RUNS],
        outdates=["evaluate"],
    )
    check_earlier_answers(destination.folder)
    reading, columns, folder = reading or Reading(), columns or Columns(), Path(output)

    sheets = _test_sheets(tests, test_labels)
    aside = [plan.folds] if isinstance(plan.folds, str) and not tests else []
    training = load_cohort(
        data, labels, task=plan.task, reading=reading, columns=columns, set_aside=aside
    )
    candidates = expand(
        plan.choices,
        defaults=plan.defaults,
        overrides=settings,
        task=training.task,
        pos_label=training.pos_label,
        seed=plan.seed,
    )
    external = [
        load_cohort(
            test,
            sheet,
            task=training.task,
            reading=reading,
            columns=columns,
            feature_names=training.feature_names,
        )
        for test, sheet in zip(tests, sheets, strict=True)
    ]
    study = Study.of(
        _cohorts(training, external, plan), [candidate.model for candidate in candidates]
    )
    has_test_set = len(study.cohorts) > 1
    notes = _cohort_notes(study.cohorts)
    splits, overlaps = study.splits(plan, labels or data)
    truth = study.slice_labels(slice_labels) if slice_labels else None

    datasets = {one: study.data_for(one.model) for one in candidates}
    runs = [
        RunSpec(one.model, datasets[one], split, one.max_pooling)
        for one in candidates
        for split in splits
    ]
    with cluster(scheduler):
        finished = run_all(runs, keep=folder / RUNS, on_cluster=bool(scheduler))
    outcomes = {
        candidate: finished[number * len(splits) : (number + 1) * len(splits)]
        for number, candidate in enumerate(candidates)
    }
    contests = [
        ModelComparison.of(
            name, outcomes, study.data, splits, bags=bags, slice_labels=truth, metric=plan.metric
        )
        for name, (_, bags) in study.scored.items()
    ]
    comparison = Comparison(
        contests=contests,
        scored={name: _scans(study, *part) for name, part in study.scored.items()},
        training=_scans(study, study.cohorts[0], splits[0].train) if has_test_set else None,
        folds=len(splits) // plan.repeats,
        fold_column=aside[0] if aside and not has_test_set else None,
        repeats=plan.repeats,
        seed=plan.seed,
        metric=plan.metric,
        runs=len(runs),
        kept=sum(outcome.kept for outcome in finished),
        overlaps=overlaps,
        notes=[*notes, *destination.notes],
    )
    with destination.staged() as stage:
        write_answers(folder, stage, contests, study)
        write_comparison(stage, comparison)
    return comparison


def _cohorts(cohort: Cohort, external: Sequence[Cohort], plan: Plan) -> list[Cohort]:
    """The training cohort, then the test sets. By default that is the sheet's test rows."""
    column = find_column(cohort.table, plan.folds) if isinstance(plan.folds, str) else None
    split = cohort.split(column)
    if split is None or external or not (plan.folds is None or split.column == column):
        return [cohort.training_side(split), *external]
    test = dataclasses.replace(cohort.take(split.test), notes=[], refused={}, unlabelled=0)
    return [cohort.take(split.train).with_notes(split.note), test]


def _test_sheets(tests: Sequence[PathLike], sheets: Sequence[PathLike]) -> list[PathLike | None]:
    if len(sheets) == len(tests):
        return list(sheets)
    if not sheets and all(not Path(test).exists() or is_feature_data(test) for test in tests):
        return [None] * len(tests)
    raise BagwiseError(
        "Each --test needs its own --test-labels SHEET, in the same order, even if it is the "
        "sheet of --labels. Only feature tables with a label column need none."
    )


def _scans(study: Study, cohort: Cohort, bags: np.ndarray) -> CohortSummary:
    data = study.data
    names = data.label_encoder.class_names
    strata = data.strata[bags]
    counts = {str(name): int(np.sum(strata == number)) for number, name in enumerate(names)}
    if unknown := int(np.sum(strata < 0)):
        counts["partly labelled"] = unknown
    patients = None if cohort.groups is None else len(set(data.groups[bags]))
    return CohortSummary(counts, patients, dict(cohort.refused), cohort.unlabelled)


def _cohort_notes(cohorts: Sequence[Cohort]) -> list[str]:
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
