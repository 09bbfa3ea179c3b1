"""`bagwise evaluate`: score predictions against labels. Nothing is tuned on those labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.reports.evaluation import FILES, Evaluation, Miss, write_evaluation
from bagwise.stats.assessment import Assessment
from bagwise.stats.metrics import SPECIFICITY
from bagwise.stats.projection import tsne
from bagwise.stats.splits import count_patients
from bagwise.utils.files import PathLike
from bagwise.workflows.destination import Destination
from bagwise.workflows.evaluation.labelled import LabelledPredictions, label_predictions
from bagwise.workflows.evaluation.prediction_table import read_predictions
from bagwise.workflows.evaluation.slices import labelled_slices
from bagwise.workflows.evaluation.subgroups import subgroups
from bagwise.workflows.options import Columns

_MISSES_PER_CLASS = 6


def evaluate(
    predictions: PathLike,
    *,
    labels: PathLike,
    output: PathLike,
    slice_labels: PathLike | None = None,
    slices: PathLike | None = None,
    by: Sequence[str] = (),
    specificity: float = SPECIFICITY,
    columns: Columns | None = None,
) -> Evaluation:
    """Score a table with `scan` and `probability`, and write metrics, tables and a report.

    Args:
        slices: The slice scores for `slice_labels`; by default, `slices.csv` beside the table.
        by: Columns of the sheet whose values each get their own metrics.
        specificity: Where to read the sensitivity off the ROC curve.

    Example:
        >>> result = evaluate("results/predictions.csv", labels="labels.csv", output="scores")
        >>> print(result.metrics["auc"], result.counts["indeterminate"])
    """
    if not 0 < specificity < 1:
        raise BagwiseError(f"The specificity is {specificity:g}. Give a share, such as 0.95.")
    if slices and not slice_labels:
        raise BagwiseError("Slice scores need labels to be scored against. Add --slice-labels.")
    inputs = [predictions, labels, slice_labels, slices]
    destination = Destination(output, "evaluate", FILES, inputs=inputs, outdates=["evaluate"])
    table, columns = read_predictions(Path(predictions)), columns or Columns()
    scans = label_predictions(table, labels, columns)
    by_slice = {}
    if slice_labels:
        by_slice = labelled_slices(table, scans.rows, slice_labels, slices, scans.labels.names)
    divisions = {name: subgroups(scans.labels.table[scans.kept], name, labels) for name in by}
    evaluation = _evaluation(scans, by_slice, divisions, specificity)
    evaluation.notes.extend(destination.notes)
    with destination.staged() as stage:
        write_evaluation(stage, evaluation)
    return evaluation


def _evaluation(
    scans: LabelledPredictions,
    slices: Mapping[int, np.ndarray],
    divisions: dict[str, dict[str, np.ndarray]],
    specificity: float,
) -> Evaluation:
    table = scans.table
    seen = table.seen_in_training[scans.rows]
    if seen.any() and not seen.all():
        divisions["seen in training"] = {"no": np.flatnonzero(~seen), "yes": np.flatnonzero(seen)}
    overall = scans.assess(np.arange(len(scans.rows)), slices, specificity)
    return Evaluation(
        label_names=list(scans.labels.names),
        classes=scans.classes,
        overall=overall,
        outputs=scans.assess_outputs(specificity),
        subgroups={
            name: {value: scans.assess(rows, slices, specificity) for value, rows in groups.items()}
            for name, groups in divisions.items()
        },
        specificity=specificity,
        decision=scans.decisions.rule,
        decision_warnings=scans.decisions.warnings,
        patients=count_patients(scans.patients),
        refused=[table.ids[row] for row in np.flatnonzero(table.refused)],
        unlabelled=[
            table.ids[row] for row in np.setdiff1d(np.flatnonzero(~table.refused), scans.rows)
        ],
        indeterminate=[table.ids[row] for row in scans.rows[np.isnan(overall.y_pred)]],
        seen_in_training=int(seen.sum()),
        slices=list(slices.values()),
        misses=_misses(scans, overall),
        embedding=_embedding(scans, overall.y_true),
        model=table.model,
        notes=list(scans.labels.notes),
    )


def _misses(scans: LabelledPredictions, overall: Assessment) -> list[Miss]:
    """For each class, the wrong predictions that gave it the least probability."""
    y_true, y_score, y_pred = overall.y_true, overall.y_score, overall.y_pred
    run, names, ids = scans.table.run, scans.classes, scans.ids
    shown = y_score[range(len(y_true)), y_true] if y_score.ndim > 1 else y_score
    of_label = shown if y_score.ndim > 1 else np.where(y_true, shown, 1 - shown)
    ranked = np.argsort(of_label, kind="stable")
    ranked = ranked[(y_true != y_pred)[ranked]]
    return [
        Miss(
            scan=ids[scan],
            label=names[label],
            prediction="indeterminate" if np.isnan(y_pred[scan]) else names[int(y_pred[scan])],
            probability=float(shown[scan]),
            picture=run.top_picture(ids[scan]) if run and ids[scan] in run.scans else None,
        )
        for label in reversed(range(len(names)))
        for scan in ranked[y_true[ranked] == label][:_MISSES_PER_CLASS]
    ]


def _embedding(scans: LabelledPredictions, y_true: np.ndarray) -> dict[str, np.ndarray]:
    vectors = scans.table.run.embeddings() if scans.table.run else {}
    if not set(scans.ids) <= vectors.keys():
        return {}
    if (mapped := tsne(np.array([vectors[id_] for id_ in scans.ids]))) is None:
        return {}
    rows, places = mapped
    return {name: places[y_true[rows] == label] for label, name in enumerate(scans.classes)}
