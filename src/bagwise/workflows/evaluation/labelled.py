"""Joining a sheet's labels to a table of predictions, as the arrays that `score` takes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from bagwise.data.labels import encode_labels
from bagwise.errors import BagwiseError
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.stats.assessment import Assessment, score
from bagwise.stats.metrics import one_vs_rest
from bagwise.stats.splits import link_groups
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_class
from bagwise.utils.files import PathLike
from bagwise.workflows.evaluation.decisions import Decisions
from bagwise.workflows.evaluation.prediction_table import PredictionTable, same_label
from bagwise.workflows.inputs.model_columns import columns_for_model
from bagwise.workflows.inputs.patients import patient_groups
from bagwise.workflows.inputs.sheets import join_labels
from bagwise.workflows.options import Columns

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""`y_true`, `y_score` and `y_pred`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledPredictions:
    """The scans that have both a label and a prediction.

    Attributes:
        kept: Which of `labels.bags` they are.
        overall: Of the main question. With several labels, that is whether a scan has any.
        classes: The names of its class numbers.
        outputs: Of each label or class against the rest, where there are several.
    """

    table: PredictionTable
    labels: JoinedLabels
    kept: np.ndarray
    decisions: Decisions
    overall: Arrays
    classes: Sequence[str] = ("negative", "positive")
    outputs: dict[str, Arrays] = field(default_factory=dict)

    @cached_property
    def rows(self) -> np.ndarray:
        """Their places in the table."""
        return self.labels.bags[self.kept]

    @cached_property
    def ids(self) -> list[str]:
        return [self.table.ids[row] for row in self.rows]

    @cached_property
    def patients(self) -> np.ndarray | None:
        """A number for each scan's patient, if patients are known."""
        identities = [self.table.identities[row] for row in self.labels.bags]
        patients = patient_groups(identities, self.labels.groups)
        return None if patients is None else link_groups(patients[self.kept])

    def assess(
        self,
        chosen: np.ndarray,
        slices: Mapping[int, np.ndarray],
        specificity: float,
        prevalence: float | None,
    ) -> Assessment:
        """Score the scans at these places. `slices` is what `labelled_slices` returns."""
        uncertainty = self.table.uncertainty
        if uncertainty is not None and np.isnan(uncertainty[self.rows]).any():
            uncertainty = None
        no_slices = np.empty((3, 0))
        by_slice = [slices.get(place, no_slices) for place in chosen.tolist()]
        return score(
            *(values[chosen] for values in self.overall),
            groups=None if self.patients is None else self.patients[chosen],
            uncertainty=None if uncertainty is None else uncertainty[self.rows[chosen]],
            slice_labels=[scan[0] for scan in by_slice] if slices else None,
            slice_scores=[scan[1] for scan in by_slice],
            specificity=specificity,
            prevalence=prevalence,
        )

    def assess_outputs(self, specificity: float) -> dict[str, Assessment]:
        return {
            name: score(*arrays, groups=self.patients, specificity=specificity)
            for name, arrays in self.outputs.items()
            if not np.isnan(arrays[0]).all()
        }


def label_predictions(
    table: PredictionTable, sheet: PathLike, columns: Columns
) -> LabelledPredictions:
    join = cache(partial(join_labels, sheet, table.identities))
    with table.run.joining_sheet() if table.run else nullcontext():
        columns = columns_for_model(columns, table.label_encoder, list(table.outputs), sheet, join)
        labels = join(columns)
    if len(labels.names) > 1:
        return _multilabel(table, labels)
    if len(columns.classes) > 2:
        return _multiclass(table, labels)
    return _binary(table, labels, sheet)


def _binary(table: PredictionTable, labels: JoinedLabels, sheet: PathLike) -> LabelledPredictions:
    values, positive = np.asarray(labels.y).tolist(), labels.pos_label
    if positive is None:
        raise BagwiseError(
            f"{sheet}: which of {', '.join(map(repr, sorted(set(values))))} is the positive class? "
            "Name it with --positive."
        )
    encoder = table.label_encoder
    if encoder and same_label(positive, encoder.negative):
        raise BagwiseError(
            f"The probabilities in {table.path} are of not being {encoder.negative!r}, "
            "so that cannot be the positive class. Leave out --positive."
        )
    y_true = np.array([value == positive for value in values], dtype=float)
    kept, rows, decisions = _scorable(table, labels, y_true)
    name = table.output_named(labels.names[0]) or table.output_named(positive)
    if name is not None:
        y_score, y_pred = table.outputs[name][rows], decisions.of_output(name)
    elif table.probability is None or (encoder and not encoder.detects_findings):
        raise _no_output(table, labels.names[0])
    else:
        y_score = table.probability[rows]
        y_pred = decisions.of_finding(y_score, positive, set(values))
    return LabelledPredictions(
        table=table,
        labels=labels,
        kept=kept,
        decisions=decisions,
        overall=(y_true[kept], y_score, y_pred),
    )


def _multilabel(table: PredictionTable, labels: JoinedLabels) -> LabelledPredictions:
    task = table.model.task if table.model else None
    targets = encode_labels(labels.y, None, (task_class(task) if task else Task).names_any)[1]
    kept, rows, decisions = _scorable(table, labels, targets[:, 0])
    outputs = {}
    for heading, y_true in zip(labels.names, targets[kept].T[1:], strict=True):
        if (name := table.output_named(heading)) is None:
            raise _no_output(table, heading)
        outputs[heading] = y_true, table.outputs[name][rows], decisions.of_output(name)
    _, y_score, y_pred = np.max(list(outputs.values()), axis=0)
    if len(outputs) == len(table.outputs):
        y_score = y_score if table.probability is None else table.probability[rows]
        y_pred = decisions.of_finding(y_score)
    return LabelledPredictions(
        table=table,
        labels=labels,
        kept=kept,
        decisions=decisions,
        overall=(targets[kept, 0], y_score, y_pred),
        outputs=outputs,
    )


def _multiclass(table: PredictionTable, labels: JoinedLabels) -> LabelledPredictions:
    names, values = list(table.outputs), np.asarray(labels.y).tolist()
    numbers = {}
    for value in set(values):
        if (name := table.output_named(value)) is None:
            raise _no_output(table, str(value))
        numbers[value] = names.index(name)
    y_true = np.array([numbers[value] for value in values], dtype=float)
    kept, rows, decisions = _scorable(table, labels, y_true)
    y_true, y_score = y_true[kept], np.column_stack(list(table.outputs.values()))[rows]
    y_pred = decisions.of_class(y_score)
    return LabelledPredictions(
        table=table,
        labels=labels,
        kept=kept,
        decisions=decisions,
        overall=(y_true, y_score, y_pred),
        classes=names,
        outputs={
            name: (one_vs_rest(y_true, number), y_score[:, number], one_vs_rest(y_pred, number))
            for number, name in enumerate(names)
        },
    )


def _scorable(
    table: PredictionTable, labels: JoinedLabels, y_true: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Decisions]:
    """Which labelled scans can be scored, their places in the table, and their decisions."""
    kept = ~table.refused[labels.bags] & ~np.isnan(y_true)
    if not kept.any():
        raise BagwiseError(
            f"No labelled scan in {table.path} has a probability, so there is nothing to score."
        )
    return kept, labels.bags[kept], Decisions(table, labels.bags[kept])


def _no_output(table: PredictionTable, label: str) -> BagwiseError:
    return BagwiseError(
        f"{table.path} has no column 'probability_{label}' for that label of the sheet. "
        "Add it, or choose the labels with --label-column."
    )
