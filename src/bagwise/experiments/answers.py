"""A model's answers for bags that it was not trained on."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bagwise.io.scan import Scan
from bagwise.models.base import Bag, BagClassifier
from bagwise.models.inputs import scans_in
from bagwise.models.prediction import Prediction
from bagwise.tasks.slice_scores import scores_by_slice
from bagwise.utils.parallel import parallel_map

_NOTHING = np.empty(0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Answers:
    """One entry a bag in each attribute, most of them as in `Prediction`.

    Attributes:
        called: `(bags, classes)`: whether each column of `probabilities` was predicted.
        slice_scores: For each slice, the highest score of the instances that cover it, or 0.
            The slices of a feature bag or of a single picture are its instances.
        spans, attention: Empty for feature bags, and for models without attention.
    """

    probability: np.ndarray
    probabilities: np.ndarray
    uncertainty: np.ndarray
    positive: np.ndarray
    called: np.ndarray
    doubts: list[str | None]
    scores: list[np.ndarray]
    slice_scores: list[np.ndarray]
    spans: list[np.ndarray]
    attention: list[np.ndarray]

    @classmethod
    def of(cls, model: BagClassifier, bags: Sequence[Bag]) -> "Answers":
        if scans := scans_in(bags):
            found = list(parallel_map(partial(_explain_scan, model), scans, "Predicting"))
        else:
            found = [(answer, answer.scores, _NOTHING) for answer in model.explain_all(bags)]
        answers, slice_scores, spans = map(list, zip(*found, strict=True))
        predictions = np.array([answer.prediction for answer in answers])
        if predictions.ndim == 1:
            predictions = predictions[:, None] == model.classes_
        return cls(
            probability=np.array([answer.probability for answer in answers]),
            probabilities=np.array([answer.probabilities for answer in answers]),
            uncertainty=np.array([answer.uncertainty for answer in answers]),
            positive=np.array([answer.positive for answer in answers]),
            called=predictions.astype(bool),
            doubts=[answer.warning for answer in answers],
            scores=[answer.scores for answer in answers],
            slice_scores=slice_scores,
            spans=spans,
            attention=[_NOTHING if a.attention is None else a.attention for a in answers],
        )

    @classmethod
    def join(cls, parts: Sequence["Answers"]) -> "Answers":
        joined: dict[str, Any] = {}
        for name, first in vars(parts[0]).items():
            values = [getattr(part, name) for part in parts]
            is_list = isinstance(first, list)
            joined[name] = [x for v in values for x in v] if is_list else np.concatenate(values)
        return cls(**joined)

    def take(self, bags: np.ndarray) -> "Answers":
        taken: dict[str, Any] = {
            name: [values[bag] for bag in bags] if isinstance(values, list) else values[bags]
            for name, values in vars(self).items()
        }
        return Answers(**taken)

    @property
    def indeterminate(self) -> np.ndarray:
        return np.array([doubt is not None for doubt in self.doubts], dtype=bool) & ~self.positive


def _explain_scan(model: BagClassifier, scan: Scan) -> tuple[Prediction, np.ndarray, np.ndarray]:
    answer = model.explain(scan)
    assert answer.instances is not None
    spans = answer.instances.spans
    by_slice = scores_by_slice(answer.scores, spans, len(scan.sources))
    return dataclasses.replace(answer, instances=None, heatmaps=None), by_slice, spans
