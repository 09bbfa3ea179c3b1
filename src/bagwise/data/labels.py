"""Users' labels as the 0/1 outputs that models learn, and probabilities as labels again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.labels.yes_no import label_meaning, truth_of

Label = bool | int | float | str
_NO_FINDING = {"none", "normal", "healthy", "control", "benign"}


@dataclass(frozen=True)
class LabelEncoder:
    """What a model's outputs mean. Output 0 always answers "is the bag positive at all?".

    With several labels or more than two classes, one further output follows for each.

    Attributes:
        classes: The sorted classes, or the labels' names in the order given.
        positive: The class that output 0 stands for, when there are two.
    """

    kind: Literal["binary", "multiclass", "multilabel"]
    classes: tuple[Label, ...]
    positive: Label | None = None

    @property
    def count(self) -> int:
        return 1 if self.kind == "binary" else 1 + len(self.classes)

    @property
    def negative(self) -> Label | None:
        """The class that means "nothing found", where one can be told."""
        if self.kind == "binary":
            return next(label for label in self.classes if label != self.positive)
        plain = [c for c in self.classes if truth_of(c) is False or str(c).lower() in _NO_FINDING]
        return plain[0] if self.kind == "multiclass" and len(plain) == 1 else None

    def in_own_words(self, y: Any) -> Any:
        """Labels with each other spelling of a class replaced by the class."""
        if self.kind == "multilabel":
            return y
        own = {label_meaning(label): label for label in self.classes}
        given = np.ravel(y).tolist()
        return [v if v in self.classes else own.get(label_meaning(v), v) for v in given]

    def explained(self, logits: np.ndarray) -> int:
        """The output that instance scores speak for: any finding, else the likeliest class."""
        has_no_negative = self.kind == "multiclass" and self.negative is None
        return 1 + int(logits[1:].argmax()) if has_no_negative else 0

    def class_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """`(bags, outputs)` probabilities as the columns of `predict_proba`."""
        if self.kind == "multilabel":
            return outputs[:, 1:]
        if self.kind == "multiclass":
            # Output 0 divides the whole between no finding and the findings.
            is_negative = np.array([label == self.negative for label in self.classes])
            findings = np.where(is_negative, 0, outputs[:, 1:])
            shares = findings / findings.sum(axis=1, keepdims=True)
            if self.negative is None:
                return shares
            return np.where(is_negative, 1 - outputs[:, :1], outputs[:, :1] * shares)
        is_positive = np.array([label == self.positive for label in self.classes])
        return np.where(is_positive, outputs, 1 - outputs)

    def decide(self, outputs: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """A label a bag, or with several labels a row of 0 and 1."""
        if self.kind == "multilabel":
            return (outputs[:, 1:] >= thresholds[1:]).astype(int)
        if self.kind == "multiclass":
            return np.array(self.classes)[self.class_probabilities(outputs).argmax(axis=1)]
        return np.array([self.negative, self.positive])[(outputs[:, 0] >= thresholds[0]) * 1]


def encode_labels(
    y: Any, pos_label: Label | None, names_any: Callable[[str], bool]
) -> tuple[LabelEncoder, np.ndarray]:
    """The outputs that `y` calls for, and their `(bags, outputs)` targets: 0, 1, or NaN if unknown.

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
        return LabelEncoder("binary", classes, positive), one_hot[:, [classes.index(positive)]]
    if any(isinstance(label, float) and not label.is_integer() for label in classes):
        raise BagwiseError("The labels are continuous numbers. bagwise learns classes.")
    outputs = LabelEncoder("multiclass", classes)
    finding = np.full(len(values), np.nan)
    if outputs.negative is not None:
        finding = 1 - one_hot[:, classes.index(outputs.negative)]
    return outputs, np.column_stack([finding, one_hot])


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


def _several_labels(
    labels: np.ndarray, names: list[str], names_any: Callable[[str], bool]
) -> tuple[LabelEncoder, np.ndarray]:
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
    if not {0, 1} <= set(finding):
        raise BagwiseError(
            "The labels hold only one class. Training needs bags with some label, and bags "
            "that are known to have none."
        )
    return LabelEncoder("multilabel", tuple(names)), np.column_stack([finding, targets])
