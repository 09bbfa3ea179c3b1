"""Out-of-fold answers of one model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.experiments.answers import Answers
from bagwise.experiments.dataset import Dataset
from bagwise.experiments.folds import Split, given_splits, random_splits
from bagwise.experiments.runs import Run, run_all
from bagwise.models.base import Bag, BagClassifier
from bagwise.stats.assessment import score
from bagwise.stats.bootstrap import RESAMPLES
from bagwise.stats.estimate import Estimate
from bagwise.utils.files import PathLike


@dataclass(frozen=True, kw_only=True, eq=False)
class OutOfFold:
    """Each bag's answer from a model that never saw its patient, beside the truth.

    Attributes:
        bags: Each bag's place in the data.
        targets: `(bags, outputs)` of 0, 1 and NaN. Column 0 says whether the bag is positive.
        groups: Equal numbers mark the bags of one patient.
    """

    answers: Answers
    bags: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    targets: np.ndarray
    outputs: LabelEncoder

    @classmethod
    def pool(cls, data: Dataset, splits: Sequence[Split], parts: Sequence[Answers]) -> "OutOfFold":
        """The answers for the folds of one repeat, in the data's order."""
        bags = np.concatenate([split.test for split in splits])
        pooled = cls(
            answers=Answers.join(parts),
            bags=bags,
            folds=np.array([split.fold for split in splits for _ in split.test]),
            groups=data.groups[bags],
            targets=data.targets[bags],
            outputs=data.outputs,
        )
        return pooled.take(np.argsort(bags))

    def take(self, chosen: ArrayLike) -> "OutOfFold":
        """A subset, by indices or by a mask."""
        rows = np.arange(len(self.bags))[np.asarray(chosen)]
        return OutOfFold(
            answers=self.answers.take(rows),
            bags=self.bags[rows],
            folds=self.folds[rows],
            groups=self.groups[rows],
            targets=self.targets[rows],
            outputs=self.outputs,
        )

    @property
    def y_true(self) -> np.ndarray:
        """With `y_score` and `y_pred`, the arrays that `stats.assessment.score` describes."""
        is_multiclass = self.outputs.kind == "multiclass"
        return self.targets[:, 1:].argmax(axis=1) if is_multiclass else self.targets[:, 0]

    @property
    def y_score(self) -> np.ndarray:
        is_multiclass = self.outputs.kind == "multiclass"
        return self.answers.probabilities if is_multiclass else self.answers.probability

    @property
    def y_pred(self) -> np.ndarray:
        answers = self.answers
        is_multiclass = self.outputs.kind == "multiclass"
        predicted = answers.called.argmax(axis=1) if is_multiclass else answers.positive
        y_pred = np.where(answers.indeterminate, np.nan, predicted)
        if self.outputs.kind == "multilabel":
            y_pred[answers.called.any(axis=1)] = 1
        return y_pred

    def metrics(
        self, slice_labels: Sequence[ArrayLike] | None = None, *, resamples: int = RESAMPLES
    ) -> dict[str, Estimate]:
        """All metrics of the pooled answers. With several labels, they are about having any.

        Args:
            slice_labels: For each bag, 0, 1 or NaN for each slice.
            resamples: 0 skips the bootstrap.
        """
        return score(
            self.y_true,
            self.y_score,
            self.y_pred,
            groups=self.groups,
            uncertainty=self.answers.uncertainty,
            slice_labels=slice_labels,
            slice_scores=self.answers.slice_scores,
            resamples=resamples,
        ).metrics


def cross_validate(
    model: BagClassifier,
    bags: Iterable[Bag],
    y: Any,
    *,
    folds: int | Iterable[Any] = 5,
    groups: Iterable[Any] | None = None,
    seed: int = 0,
    keep: PathLike | None = None,
) -> OutOfFold:
    """Train a copy of `model` without each fold, and answer for that fold.

    One patient's bags, and identical bags, always share a fold.

    Args:
        folds: How many stratified folds to draw, or each bag's fold.
        groups: Each bag's patient. Scans bring their own.
        seed: Of the drawn folds. The model's own seed is its `random_state`.
        keep: A folder for finished folds, which a later call with the same inputs reuses.
    """
    if not isinstance(model, BagClassifier):
        raise BagwiseError(
            "cross_validate takes a model from bagwise.make_model. For a search or a pipeline, "
            "use scikit-learn's own, with groups."
        )
    if not isinstance(folds, Integral | Iterable):
        raise BagwiseError("folds is a number of folds, or each bag's fold. It takes no splitter.")
    data = Dataset.of(bags, y, groups, model)
    if isinstance(folds, Iterable):
        splits, moved = given_splits(data, folds)
        if len(moved):
            warnings.warn(f"Bags {moved.tolist()} moved to their patient's fold.", stacklevel=2)
    else:
        splits = random_splits(data, int(folds), seed=seed)
    runs = [Run(model, split) for split in splits]
    outcomes = run_all(runs, data, keep=Path(keep) if keep else None)
    return OutOfFold.pool(data, splits, [outcome.answers[0] for outcome in outcomes])
