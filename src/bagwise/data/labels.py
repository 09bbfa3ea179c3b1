"""Users' labels as the 0/1 outputs that models learn, and probabilities as labels again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.labels.yes_no import label_meaning, truth_of

Label = bool | int | float | str
Verdict = Literal["positive", "negative", "indeterminate", "class"]
"""`class` is the verdict among several classes of which none means "nothing found"."""

_NO_FINDING = {"none", "normal", "healthy", "control", "benign"}


@dataclass(frozen=True)
class LabelEncoder(ABC):
    """What a model's outputs mean. Output 0 always says whether the bag is positive at all.

    With several labels or more than two classes, one further output follows for each. Below,
    `outputs` are `(bags, n_outputs)` probabilities, and `thresholds` has one entry per output.

    Attributes:
        classes: The sorted classes, or the labels' names in the order given.
        positive: The class that output 0 stands for, when there are two.
        has_threshold: Whether a threshold on output 0 decides if a bag is positive.
    """

    kind: ClassVar[Literal["binary", "multiclass", "multilabel"]]
    has_threshold: ClassVar[bool] = True

    classes: tuple[Label, ...]
    positive: Label | None = None

    @staticmethod
    def restore(kind: str, classes: Sequence[Label], positive: Label | None) -> "LabelEncoder":
        """The encoder whose `state` has these values."""
        return _ENCODERS[kind](tuple(classes), positive)

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "classes": self.classes, "positive": self.positive}

    @property
    def n_outputs(self) -> int:
        return 1 + len(self.classes)

    @property
    def negative(self) -> Label | None:
        """The class that means "nothing found", where one can be told."""
        return None

    @property
    def detects_findings(self) -> bool:
        """Whether `probability` is that of a finding, and not merely of the likeliest class."""
        return self.has_threshold or self.negative is not None

    @property
    def output_names(self) -> list[str]:
        """The classes or labels that have a `probability_<name>` column."""
        return list(map(str, self.classes))[: self.n_outputs - 1]

    def label_thresholds(self, thresholds: Sequence[float]) -> dict[str, float]:
        """By name, for the outputs that a threshold of their own decides."""
        names = self.output_names if self.has_threshold else []
        return dict(zip(names, thresholds[1:], strict=False))

    @abstractmethod
    def class_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """`(bags, classes)`, the columns of `predict_proba`."""

    @abstractmethod
    def decode(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """One label per bag, or with several labels a row of 0 and 1."""

    def is_positive(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return outputs[:, 0] >= thresholds[0]

    def probability(self, outputs: np.ndarray) -> np.ndarray:
        """The one probability per bag that tables show."""
        return outputs[:, 0]

    def uncertainty(self, outputs: np.ndarray, of_first_output: np.ndarray) -> np.ndarray:
        return of_first_output

    def scored_output(self, logits: np.ndarray) -> int | np.intp:
        """The output that a bag's instance scores speak for."""
        return 0

    def indicator(self, label: Any) -> np.ndarray:
        """`(classes,)`: whether each class is predicted, from one entry of `decode`."""
        return np.array([label == known for known in self.classes])

    def verdict(self, label: Any, *, positive: bool, indeterminate: bool) -> Verdict:
        return "indeterminate" if indeterminate else "positive" if positive else "negative"

    def text(self, label: Any) -> str:
        """One entry of `decode` as a cell of a table. It is empty if no label is predicted."""
        return str(label)

    def canonical(self, y: Any) -> Any:
        """Labels with each other spelling of a class replaced by the class, so `"1"` is `1`."""
        by_meaning = {label_meaning(label): label for label in self.classes}
        given = np.ravel(y).tolist()
        return [v if v in self.classes else by_meaning.get(label_meaning(v), v) for v in given]

    @property
    def class_names(self) -> tuple[str, ...]:
        """What the numbers in `y_true` and `y_pred` stand for."""
        return ("negative", "positive")

    def y_true(self, targets: np.ndarray) -> np.ndarray:
        """Each bag's class number for scoring, and NaN if it is unknown."""
        return targets[:, 0]

    def y_pred(self, label: Any, verdict: Verdict) -> float:
        """One bag's predicted class number, and NaN if it is indeterminate."""
        return np.nan if verdict == "indeterminate" else float(verdict == "positive")

    def y_score(self, probability: float, probabilities: np.ndarray) -> float | np.ndarray:
        """What the AUC ranks a bag by."""
        return probability


class BinaryEncoder(LabelEncoder):
    """Two classes, and one output."""

    kind = "binary"

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def negative(self) -> Label:
        return next(label for label in self.classes if label != self.positive)

    def class_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return np.where(self.indicator(self.positive), outputs, 1 - outputs)

    def decode(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return np.array([self.negative, self.positive])[self.is_positive(outputs, thresholds) * 1]


class MulticlassEncoder(LabelEncoder):
    """More than two classes, each learned against the rest. The likeliest is predicted."""

    kind = "multiclass"
    has_threshold = False

    @property
    def negative(self) -> Label | None:
        plain = [c for c in self.classes if truth_of(c) is False or str(c).lower() in _NO_FINDING]
        return plain[0] if len(plain) == 1 else None

    def class_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        # Output 0 divides the whole between no finding and the findings.
        is_negative = self.indicator(self.negative)
        findings = np.where(is_negative, 0, outputs[:, 1:])
        shares = findings / findings.sum(axis=1, keepdims=True)
        if not is_negative.any():
            return shares
        return np.where(is_negative, 1 - outputs[:, :1], outputs[:, :1] * shares)

    def decode(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[self.class_probabilities(outputs).argmax(axis=1)]

    def is_positive(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return ~self.indicator(self.negative)[self.class_probabilities(outputs).argmax(axis=1)]

    def probability(self, outputs: np.ndarray) -> np.ndarray:
        if self.negative is None:
            return self.class_probabilities(outputs).max(axis=1)
        return outputs[:, 0]

    def uncertainty(self, outputs: np.ndarray, of_first_output: np.ndarray) -> np.ndarray:
        return (1 - self.class_probabilities(outputs).max(axis=1)) / (1 - 1 / len(self.classes))

    def scored_output(self, logits: np.ndarray) -> int | np.intp:
        return 1 + logits[1:].argmax() if self.negative is None else 0

    def verdict(self, label: Any, *, positive: bool, indeterminate: bool) -> Verdict:
        if self.negative is None:
            return "class"
        return super().verdict(label, positive=positive, indeterminate=indeterminate)

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.classes))

    def y_true(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 1:].argmax(axis=1).astype(float)

    def y_pred(self, label: Any, verdict: Verdict) -> float:
        return np.nan if verdict == "indeterminate" else float(self.classes.index(label))

    def y_score(self, probability: float, probabilities: np.ndarray) -> np.ndarray:
        return probabilities


class MultilabelEncoder(LabelEncoder):
    """Several labels, each with a threshold of its own. Output 0 stands for any of them."""

    kind = "multilabel"

    def class_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 1:]

    def decode(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return (outputs[:, 1:] >= thresholds[1:]).astype(int)

    def indicator(self, label: Any) -> np.ndarray:
        return np.asarray(label, dtype=bool)

    def verdict(self, label: Any, *, positive: bool, indeterminate: bool) -> Verdict:
        if np.any(label):
            return "positive"
        return super().verdict(label, positive=positive, indeterminate=indeterminate)

    def text(self, label: Any) -> str:
        return " + ".join(np.array(self.classes)[self.indicator(label)])

    def canonical(self, y: Any) -> Any:
        return y


_ENCODERS: dict[str, type[LabelEncoder]] = {
    "binary": BinaryEncoder,
    "multiclass": MulticlassEncoder,
    "multilabel": MultilabelEncoder,
}


def encode_labels(
    y: Any, pos_label: Label | None, names_any: Callable[[str], bool]
) -> tuple[LabelEncoder, np.ndarray]:
    """The encoder that `y` calls for, and the `(bags, outputs)` targets: 0, 1, or NaN if unknown.

    Args:
        names_any: Whether a column of this name already says "positive at all".
    """
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] > 1:
        names = [str(name) for name in getattr(y, "columns", range(labels.shape[1]))]
        return _several_labels(labels, names, names_any)
    values = labels.ravel().tolist()
    if any(_is_blank(value) for value in values):
        raise BagwiseError("Some labels are missing. Leave the unlabelled bags out of training.")
    if len({isinstance(value, str) for value in values}) > 1:
        raise BagwiseError("The labels mix words and numbers. Use one kind.")
    classes = tuple(sorted(set(values)))
    if len(classes) < 2:
        raise BagwiseError(
            f"The labels hold only one class, {list(classes)}. Training needs bags of two classes."
        )
    one_hot = np.array([[value == label for label in classes] for value in values], dtype=float)
    if len(classes) == 2:
        positive = _positive_class(classes, pos_label)
        return BinaryEncoder(classes, positive), one_hot[:, [classes.index(positive)]]
    if any(isinstance(label, float) and not label.is_integer() for label in classes):
        raise BagwiseError("The labels are continuous numbers. bagwise learns classes.")
    encoder = MulticlassEncoder(classes)
    finding = np.full(len(values), np.nan)
    if encoder.negative is not None:
        finding = 1 - one_hot[:, classes.index(encoder.negative)]
    return encoder, np.column_stack([finding, one_hot])


def targets_for(encoder: LabelEncoder, y: Any, names_any: Callable[[str], bool]) -> np.ndarray:
    """As `encode_labels`, for the outputs that a model already has.

    A table may hold only some of several labels. Plain yes and no speak of the first output.
    """
    labels, names = np.asarray(y), encoder.output_names
    if isinstance(encoder, MultilabelEncoder) and labels.ndim == 2:
        given = [str(name) for name in getattr(y, "columns", names)]
        if len(given) != labels.shape[1] or not set(given) <= set(names):
            raise BagwiseError(f"This model's labels are {', '.join(names)}. Give those columns.")
        table = np.full((len(labels), len(names)), None)
        table[:, [names.index(name) for name in given]] = labels
        return _multilabel_targets(table, names, names_any)
    values = np.ravel(encoder.canonical(labels)).tolist()
    targets = np.full((len(values), encoder.n_outputs), np.nan)
    if set(values) <= set(encoder.classes) and not isinstance(encoder, MultilabelEncoder):
        if encoder.negative is not None:
            targets[:, 0] = [value != encoder.negative for value in values]
        if names:
            targets[:, 1:] = list(map(encoder.indicator, values))
        return targets
    truths = list(map(truth_of, labels.ravel().tolist()))
    if None in truths or not encoder.detects_findings:
        unknown = next((v for v in values if v not in encoder.classes), values[0])
        raise BagwiseError(
            f"The label {unknown!r} is none of this model's, which are "
            f"{', '.join(map(str, encoder.classes))}."
        )
    targets[:, 0] = truths
    return targets


def _is_blank(value: object) -> bool:
    return value is None or str(value).strip() in {"", "nan", "<NA>"}


def _positive_class(classes: tuple[Label, ...], pos_label: Label | None) -> Label:
    if pos_label is None:
        named = [label for label in classes if truth_of(label)]
    else:
        named = [label for label in classes if label == pos_label or str(label) == str(pos_label)]
    if len(named) != 1:
        raise BagwiseError(
            f"Which of {classes[0]!r} and {classes[1]!r} is the positive class? "
            "Name it with --positive, or pos_label= in Python."
        )
    return named[0]


def _multilabel_targets(
    labels: np.ndarray, names: list[str], names_any: Callable[[str], bool]
) -> np.ndarray:
    targets = np.full(labels.shape, np.nan)
    for (bag, column), value in np.ndenumerate(labels):
        if not _is_blank(value):
            if (truth := truth_of(value)) is None:
                raise BagwiseError(
                    f"Label {names[column]!r} of bag {bag} is {value!r}. "
                    "With several labels, each is 0, 1 or blank."
                )
            targets[bag, column] = truth
    overall = [column for column, name in enumerate(names) if names_any(name)]
    ruled_out = (targets == 0).all(axis=1) | (targets[:, overall] == 0).any(axis=1)
    finding = np.select([(targets == 1).any(axis=1), ruled_out], [1.0, 0.0], np.nan)
    return np.column_stack([finding, targets])


def _several_labels(
    labels: np.ndarray, names: list[str], names_any: Callable[[str], bool]
) -> tuple[LabelEncoder, np.ndarray]:
    targets = _multilabel_targets(labels, names, names_any)
    if not {0, 1} <= set(targets[:, 0]):
        raise BagwiseError(
            "The labels hold only one class. Training needs bags with some label, and bags "
            "that are known to have none."
        )
    return MultilabelEncoder(tuple(names)), targets
