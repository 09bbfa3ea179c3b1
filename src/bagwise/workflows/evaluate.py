"""`bagwise evaluate`: score predictions against labels. Nothing is tuned on those labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.reports.evaluation import FILES, Evaluation, Miss, Slices, write_evaluation
from bagwise.stats.assessment import Assessment, confusion_matrix
from bagwise.stats.curves import error_curve
from bagwise.stats.metrics import SPECIFICITY
from bagwise.stats.projection import tsne
from bagwise.utils.files import PathLike
from bagwise.workflows.destination import keep_worklist, refuse_to_overwrite
from bagwise.workflows.marking import mark
from bagwise.workflows.options import Columns
from bagwise.workflows.prediction_tables import read_predictions
from bagwise.workflows.scored_scans import ScoredScans
from bagwise.workflows.subgroups import subgroups

_MISSES_A_CLASS = 6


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
    """
    if not 0 < specificity < 1:
        raise BagwiseError(f"The specificity is {specificity:g}. Give a share, such as 0.95.")
    if slices and not slice_labels:
        raise BagwiseError("Slice scores need labels to be scored against. Add --slice-labels.")
    refuse_to_overwrite(output, FILES, [predictions, labels, slice_labels, slices])
    table, columns = read_predictions(Path(predictions)), columns or Columns()
    scans = ScoredScans.of(table, mark(table, labels, columns), specificity)
    if slice_labels:
        scans.add_slices(slice_labels, slices)
    evaluation = _evaluation(scans, by, labels)
    evaluation.notes.extend(keep_worklist(Path(output)))
    write_evaluation(Path(output), evaluation)
    return evaluation


def _evaluation(scans: ScoredScans, by: Sequence[str], sheet: PathLike) -> Evaluation:
    table, marking, (truth, _, called) = scans.table, scans.marking, scans.marks
    divisions = {name: subgroups(marking.labels.table[scans.kept], name, sheet) for name in by}
    seen = table.seen_in_training[scans.rows]
    if seen.any() and not seen.all():
        divisions["seen in training"] = {"no": np.flatnonzero(~seen), "yes": np.flatnonzero(seen)}
    indeterminate = table.indeterminate[scans.rows]
    uncertainty = scans.uncertainty
    return Evaluation(
        label_names=list(marking.labels.names),
        kind=marking.kind,
        overall=scans.group(np.arange(len(truth))),
        specificity=scans.specificity,
        decision=marking.decision,
        patients=len(set(scans.patients)) if scans.by_patient else None,
        refused=[table.ids[row] for row in np.flatnonzero(table.refused)],
        unlabelled=[
            table.ids[row] for row in np.setdiff1d(np.flatnonzero(~table.refused), scans.rows)
        ],
        indeterminate=[table.ids[row] for row in scans.rows[indeterminate]],
        seen_in_training=int(seen.sum()),
        confusion=confusion_matrix(truth.astype(int), called.astype(int), len(marking.classes)),
        assessments=_assessments(scans),
        errors=None if uncertainty is None else error_curve(truth != called, uncertainty),
        subgroups={
            name: {value: scans.group(chosen) for value, chosen in groups.items()}
            for name, groups in divisions.items()
        },
        slices=_pooled_slices(scans),
        misses=_misses(scans),
        embedding=_embedding(scans),
        model=table.model,
        notes=list(marking.labels.notes),
    )


def _assessments(scans: ScoredScans) -> dict[str, Assessment]:
    if scans.marking.kind == "binary":
        return {"": Assessment.of(*scans.marks, resamples=0)}
    found = {}
    for name, marks in scans.marking.outputs.items():
        known = ~np.isnan(marks.truth[scans.kept])
        if known.any():
            truth, probability, called = marks.take(scans.kept).take(known)
            found[name] = Assessment.of(
                truth,
                probability,
                called,
                groups=scans.patients[known],
                specificity=scans.specificity,
            )
    return found


def _pooled_slices(scans: ScoredScans) -> Slices | None:
    if not scans.slices:
        return None
    parts = [(truth, found.scores, found.attention) for truth, found in scans.slices.values()]
    pooled = np.hstack(parts)
    truth, scores, attention = pooled[:, ~np.isnan(pooled[:2]).any(axis=0)]
    return Slices(len(parts), truth == 1, scores, None if np.isnan(attention).any() else attention)


def _misses(scans: ScoredScans) -> list[Miss]:
    """For each class, the scans that were called wrongly with the least chance of the truth."""
    (truth, probability, called), run = scans.marks, scans.table.run
    actual, names, ids = truth.astype(int), scans.marking.classes, scans.ids
    shown = probability[range(len(actual)), actual] if probability.ndim > 1 else probability
    of_truth = shown if probability.ndim > 1 else np.where(actual, shown, 1 - shown)
    ranked = np.argsort(of_truth, kind="stable")
    ranked = ranked[(actual != called)[ranked]]
    indeterminate = scans.table.indeterminate[scans.rows]
    return [
        Miss(
            scan=ids[scan],
            label=names[label],
            called="indeterminate" if indeterminate[scan] else names[int(called[scan])],
            probability=float(shown[scan]),
            picture=run.top_picture(ids[scan]) if run and ids[scan] in run.scans else None,
        )
        for label in reversed(range(len(names)))
        for scan in ranked[actual[ranked] == label][:_MISSES_A_CLASS]
    ]


def _embedding(scans: ScoredScans) -> dict[str, np.ndarray]:
    vectors = scans.table.run.embeddings() if scans.table.run else {}
    if not set(scans.ids) <= vectors.keys():
        return {}
    if (mapped := tsne(np.array([vectors[id_] for id_ in scans.ids]))) is None:
        return {}
    rows, places = mapped
    truth = scans.marks.truth[rows]
    return {name: places[truth == label] for label, name in enumerate(scans.marking.classes)}
