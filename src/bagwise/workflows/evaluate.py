"""`bagwise evaluate`: score predictions against labels. Nothing is tuned on those labels."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.reports.evaluation import FILES, write_evaluation
from bagwise.reports.evaluation.result import Evaluation
from bagwise.reports.evaluation.tables import TESTS
from bagwise.stats.assessment import Assessment
from bagwise.stats.metrics import SPECIFICITY
from bagwise.stats.projection import tsne
from bagwise.stats.splits import count_patients
from bagwise.utils.files import PathLike
from bagwise.workflows.destination import Destination
from bagwise.workflows.evaluation.labelled import LabelledPredictions, label_predictions
from bagwise.workflows.evaluation.paired import with_others
from bagwise.workflows.evaluation.per_scan import misses, scan_rows
from bagwise.workflows.evaluation.prediction_table import read_prediction_tables
from bagwise.workflows.evaluation.slices import labelled_slices
from bagwise.workflows.evaluation.subgroups import subgroups
from bagwise.workflows.inputs.wording import use_nouns, with_worded_errors
from bagwise.workflows.options import Columns


@with_worded_errors
def evaluate(
    predictions: PathLike | Sequence[PathLike],
    *,
    labels: PathLike,
    output: PathLike,
    slice_labels: PathLike | None = None,
    slices: PathLike | None = None,
    by: Sequence[str] = (),
    specificity: float = SPECIFICITY,
    prevalence: float | None = None,
    columns: Columns | None = None,
) -> Evaluation:
    """Score a table with `scan` and `probability`, and write metrics, tables and a report.

    Args:
        predictions: With several tables, the result is that of the first. It holds the rest in
            `others`, and the paired tests in `comparisons`.
        slices: The slice scores for `slice_labels`; by default, `slices.csv` beside the table.
        by: Columns of the sheet or DICOM header fields, whose values each get their own metrics.
        specificity: Where to read the sensitivity off the ROC curve.
        prevalence: Also give the predictive values at this share of positives.

    Example:
        >>> result = evaluate("results/predictions.csv", labels="labels.csv", output="scores")
        >>> print(result.metrics["auc"], result.counts["indeterminate"])
    """
    paths = [predictions] if isinstance(predictions, str | os.PathLike) else list(predictions)
    if not 0 < specificity < 1:
        raise BagwiseError(f"The specificity is {specificity:g}. Give a share, such as 0.95.")
    if prevalence is not None and not 0 < prevalence < 1:
        raise BagwiseError(f"The prevalence is {prevalence:g}. Give a share, such as 0.1 for 10%.")
    if slices and not slice_labels:
        raise BagwiseError("Slice scores need labels to be scored against. Add --slice-labels.")
    names = [*FILES, TESTS] if len(paths) > 1 else FILES
    inputs = [*paths, labels, slice_labels, slices]
    destination = Destination(output, "evaluate", names, inputs=inputs, outdates=["evaluate"])
    tables = read_prediction_tables(paths)
    if model := next(iter(tables.values())).model:
        use_nouns(model.nouns)
    labelled = {
        name: label_predictions(table, labels, columns or Columns())
        for name, table in tables.items()
    }
    evaluations: list[Evaluation] = []
    for name, scans in labelled.items():
        by_slice = {}
        # Of the other tables, only those of `predict` are sure to have slice scores.
        if slice_labels and (not evaluations or scans.table.run):
            scores = None if evaluations else slices
            by_slice = labelled_slices(
                scans.table, scans.rows, slice_labels, scores, scans.labels.names
            )
        divisions = {column: subgroups(scans, column, labels) for column in by}
        evaluations.append(_evaluation(name, scans, by_slice, divisions, specificity, prevalence))
    first, scans = evaluations[0], labelled[evaluations[0].name]
    evaluation = replace(
        with_others(evaluations, labelled),
        misses=misses(scans, first.scans, Path(output)),
        embedding=_embedding(scans, first.overall.y_true),
    )
    evaluation.notes[:] = [*map(evaluation.nouns.worded, evaluation.notes), *destination.notes]
    with destination.staged() as stage:
        write_evaluation(stage, evaluation)
    return evaluation


def _evaluation(
    name: str,
    scans: LabelledPredictions,
    slices: Mapping[int, np.ndarray],
    divisions: dict[str, dict[str, np.ndarray]],
    specificity: float,
    prevalence: float | None,
) -> Evaluation:
    table, rows = scans.table, scan_rows(scans)
    if prevalence and scans.overall[1].ndim > 1:
        raise BagwiseError(
            f"A prevalence is that of one finding, and {table.path} chooses among "
            f"{len(scans.classes)} classes. Leave out --prevalence, or give yes/no labels."
        )
    seen_in = table.seen_in[scans.rows]
    for use in ("training", "calibration"):
        if (seen := seen_in == use).any() and not seen.all():
            groups = {"no": np.flatnonzero(~seen), "yes": np.flatnonzero(seen)}
            divisions[f"seen in {use}"] = groups
    if len(uses := set(seen_in)) == 3:
        divisions["seen by the model"] = {
            use or "never": np.flatnonzero(seen_in == use) for use in sorted(uses)
        }

    def assess(places: np.ndarray) -> Assessment:
        return scans.assess(places, slices, specificity, prevalence)

    return Evaluation(
        name=name,
        label_names=list(scans.labels.names),
        classes=scans.classes,
        overall=assess(np.arange(len(scans.rows))),
        outputs=scans.assess_outputs(specificity),
        subgroups={
            column: {value: assess(places) for value, places in groups.items()}
            for column, groups in divisions.items()
        },
        specificity=specificity,
        prevalence=prevalence,
        decision=scans.decisions.rule,
        decision_warnings=scans.decisions.warnings,
        patients=count_patients(scans.patients),
        scans=rows,
        removed=len(table.run.scans.keys() - set(table.ids)) if table.run else 0,
        unmatched_rows=len(scans.labels.unmatched_rows),
        seen_in_training=int(np.sum(seen_in == "training")),
        seen_in_calibration=int(np.sum(seen_in == "calibration")),
        slices=list(slices.values()),
        model=table.model,
        notes=list(scans.labels.notes),
    )


def _embedding(scans: LabelledPredictions, y_true: np.ndarray) -> dict[str, np.ndarray]:
    vectors = scans.table.run.embeddings() if scans.table.run else {}
    if not set(scans.ids) <= vectors.keys():
        return {}
    if (mapped := tsne(np.array([vectors[id_] for id_ in scans.ids]))) is None:
        return {}
    rows, places = mapped
    return {name: places[y_true[rows] == label] for label, name in enumerate(scans.classes)}
