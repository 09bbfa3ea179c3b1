"""Laying each predicted scan's answer beside its label."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from bagwise.data.labels import encode_labels
from bagwise.errors import BagwiseError
from bagwise.io.labels.columns import HEADINGS
from bagwise.io.labels.sheet import Labels
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.table import find_column, heading_key, read_table
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_class
from bagwise.utils.files import PathLike
from bagwise.workflows.options import Columns
from bagwise.workflows.prediction_tables import Predictions
from bagwise.workflows.sheets import join_labels

_HALF = "a probability of 0.5 or more"
_LIKELIEST = "the likeliest class"


class Marks(NamedTuple):
    """One entry a labelled scan: for a yes-or-no question, 0, 1 or NaN, a probability and a call;
    for a choice among classes, a class's number, a row of probabilities and a class's number."""

    truth: np.ndarray
    probability: np.ndarray
    called: np.ndarray

    def take(self, chosen: np.ndarray) -> "Marks":
        return Marks(*(column[chosen] for column in self))


@dataclass(frozen=True, kw_only=True, eq=False)
class Marking:
    """The labelled scans, refused ones included, in the order of `labels.bags`.

    Attributes:
        overall: With several labels, whether a scan has any.
        classes: The names of the values of `overall.truth`.
        outputs: Each label or class as a yes-or-no question, where there are several.
        decision: How scans were called, as a noun phrase.
    """

    kind: Literal["binary", "multiclass", "multilabel"]
    labels: Labels
    overall: Marks
    classes: Sequence[str] = ("negative", "positive")
    outputs: dict[str, Marks] = field(default_factory=dict)
    decision: str


def mark(predictions: Predictions, sheet: PathLike, columns: Columns) -> Marking:
    columns = _completed(columns, predictions, sheet)
    labels = _joined(predictions, sheet, columns)
    if len(labels.names) > 1:
        return _several_labels(predictions, labels)
    if len(columns.classes) > 2:
        return _several_classes(predictions, labels)
    return _two_classes(predictions, labels, sheet)


def _joined(predictions: Predictions, sheet: PathLike, columns: Columns) -> Labels:
    """The model's positive class is the sheet's too, unless the sheet says yes and no instead."""
    positive = predictions.model.positive if predictions.model else None
    if positive is None or columns.positive is not None:
        return join_labels(sheet, predictions.identities, columns)
    if truth_of(positive) is None and not str(positive).isdigit():
        with suppress(BagwiseError):
            if (plain := join_labels(sheet, predictions.identities, columns)).pos_label == 1:
                return plain
    named = columns if truth_of(positive) else replace(columns, positive=str(positive))
    return join_labels(sheet, predictions.identities, named)


def _completed(columns: Columns, predictions: Predictions, sheet: PathLike) -> Columns:
    """Fill in what the predictions already say about the labels."""
    names, model = list(predictions.outputs), predictions.model
    if not names or columns.classes or columns.positive is not None:
        return columns
    if not (model and model.kind == "multiclass"):
        table = read_table(sheet, expect=[*HEADINGS, *columns.labels])
        headings = tuple(filter(None, (find_column(table, name) for name in names)))
        if headings or model:
            return replace(columns, labels=columns.labels or headings)
    return replace(columns, classes=tuple(names)) if len(names) > 2 else columns


def _two_classes(predictions: Predictions, labels: Labels, sheet: PathLike) -> Marking:
    values, positive = np.asarray(labels.y).tolist(), labels.pos_label
    if positive is None:
        raise BagwiseError(
            f"{sheet}: which of {', '.join(map(repr, sorted(set(values))))} is the positive class? "
            "Name it with --positive."
        )
    model = predictions.model
    if model and _same(positive, model.negative):
        raise BagwiseError(
            f"The probabilities in {predictions.path} are of not being {model.negative!r}, "
            "so that cannot be the positive class. Leave out --positive."
        )
    truth = np.array([value == positive for value in values], dtype=float)
    name = _output_named(predictions, labels.names[0]) or _output_named(predictions, positive)
    if name is not None:
        marks = _marks_of_output(predictions, labels, name, truth)
        return Marking(kind="binary", labels=labels, overall=marks, decision=_rule(predictions))
    if predictions.probability is None or (
        model and model.kind == "multiclass" and model.negative is None
    ):
        raise _no_output(predictions, labels.names[0])
    probability = predictions.probability[labels.bags]
    called, decision = _stated_calls(predictions, labels.bags, positive, set(values))
    marks = Marks(truth, probability, probability >= 0.5 if called is None else called)
    return Marking(kind="binary", labels=labels, overall=marks, decision=decision)


def _stated_calls(
    predictions: Predictions, rows: np.ndarray, positive: Any, classes: Iterable[Any]
) -> tuple[np.ndarray | None, str]:
    """The calls that came with the predictions, if any did, and where they are from."""
    if predictions.answers:
        return _verdicts(predictions, rows), _rule(predictions)
    if predictions.words is None:
        return None, _HALF
    words = [predictions.words[row] for row in rows]
    known = [*classes, positive, "indeterminate"]
    stated = {word for word, row in zip(words, rows, strict=True) if not predictions.refused[row]}
    if any(truth_of(word) is None and not any(_same(word, c) for c in known) for word in stated):
        return None, _HALF
    meaning = {word: _same(word, positive) for word in stated}
    if truth_of(positive) is None:
        meaning = {word: same or bool(truth_of(word)) for word, same in meaning.items()}
    return np.array([meaning.get(word, False) for word in words]), "the table's prediction column"


def _several_labels(predictions: Predictions, labels: Labels) -> Marking:
    task = predictions.model.task if predictions.model else None
    targets = encode_labels(labels.y, None, (task_class(task) if task else Task).names_any)[1]
    outputs = {}
    for heading, truth in zip(labels.names, targets.T[1:], strict=True):
        if (name := _output_named(predictions, heading)) is None:
            raise _no_output(predictions, heading)
        outputs[heading] = _marks_of_output(predictions, labels, name, truth)
    probability = np.max([marks.probability for marks in outputs.values()], axis=0)
    called = np.any([marks.called for marks in outputs.values()], axis=0)
    if predictions.probability is not None and len(outputs) == len(predictions.outputs):
        probability = predictions.probability[labels.bags]
        called = _verdicts(predictions, labels.bags) if predictions.answers else probability >= 0.5
    return Marking(
        kind="multilabel",
        labels=labels,
        overall=Marks(targets[:, 0], probability, called),
        outputs=outputs,
        decision=_rule(predictions),
    )


def _several_classes(predictions: Predictions, labels: Labels) -> Marking:
    names, values = list(predictions.outputs), np.asarray(labels.y).tolist()
    numbers = {}
    for value in set(values):
        if (name := _output_named(predictions, value)) is None:
            raise _no_output(predictions, str(value))
        numbers[value] = names.index(name)
    truth = np.array([numbers[value] for value in values])
    probabilities = np.column_stack(list(predictions.outputs.values()))[labels.bags]
    called = probabilities.argmax(axis=1)
    return Marking(
        kind="multiclass",
        labels=labels,
        overall=Marks(truth, probabilities, called),
        classes=names,
        outputs={
            name: Marks((truth == number) * 1.0, probabilities[:, number], called == number)
            for number, name in enumerate(names)
        },
        decision=_LIKELIEST,
    )


def _marks_of_output(
    predictions: Predictions, labels: Labels, name: str, truth: np.ndarray
) -> Marks:
    probability = predictions.outputs[name][labels.bags]
    if not (answers := predictions.answers):
        return Marks(truth, probability, probability >= 0.5)
    called = [f" + {name} + " in f" + {answers[row].prediction} + " for row in labels.bags]
    return Marks(truth, probability, np.array(called))


def _verdicts(predictions: Predictions, rows: np.ndarray) -> np.ndarray:
    return np.array([answer.verdict == "positive" for answer in predictions.answers])[rows]


def _rule(predictions: Predictions) -> str:
    if not ((model := predictions.model) and predictions.answers):
        return _HALF
    if model.kind == "multiclass":
        return _LIKELIEST
    if len(thresholds := set(model.thresholds)) == 1:
        return f"the model's stored threshold, {thresholds.pop():.3g}"
    return "the model's stored thresholds"


def _output_named(predictions: Predictions, label: Any) -> str | None:
    if str(label) in predictions.outputs:
        return str(label)
    return next((name for name in predictions.outputs if _same(name, label)), None)


def _same(first: Any, second: Any) -> bool:
    """Whether two labels are one, as `Yes` and `1` are."""
    if truth_of(first) is not None or truth_of(second) is not None:
        return truth_of(first) == truth_of(second)
    return heading_key(str(first)) == heading_key(str(second))


def _no_output(predictions: Predictions, label: str) -> BagwiseError:
    return BagwiseError(
        f"{predictions.path} has no column 'probability_{label}' for that label of the sheet. "
        "Add it, or choose the labels with --label-column."
    )
