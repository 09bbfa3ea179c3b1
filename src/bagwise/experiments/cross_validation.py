"""Out-of-fold predictions of one model."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bagwise.data.dataset import Dataset
from bagwise.data.inputs import Bag
from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.experiments.folds import Split, given_splits, random_splits
from bagwise.experiments.runs import RunSpec, run_all
from bagwise.models.base import BagClassifier
from bagwise.models.prediction import Predictions
from bagwise.stats.assessment import score
from bagwise.stats.bootstrap import RESAMPLES
from bagwise.stats.estimate import Estimate
from bagwise.utils.files import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OutOfFold:
    """Each bag's prediction from a model that never saw its patient, beside its label.

    Attributes:
        answers: One `Prediction` per bag. `answers.probability` has them as a `(bags,)` array.
        bags: `(bags,)`, each bag's place in the data.
        folds: `(bags,)`, the name of the fold that tested each.
        groups: `(bags,)`. Equal numbers mark the bags of one patient.
        y_true: `(bags,)` places in `label_encoder.class_names`, and NaN where it is unknown.
    """

    answers: Predictions
    bags: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    y_true: np.ndarray
    label_encoder: LabelEncoder

    def __repr__(self) -> str:
        return f"OutOfFold({len(self.bags):,} bags in {len(set(self.folds))} folds)"

    @classmethod
    def pool(
        cls, data: Dataset, splits: Sequence[Split], parts: Sequence[Predictions]
    ) -> "OutOfFold":
        """The predictions for the folds of one repeat, in the data's order."""
        bags = np.concatenate([split.test for split in splits])
        pooled = cls(
            answers=Predictions(chain(*parts)),
            bags=bags,
            folds=np.array([split.fold for split in splits for _ in split.test]),
            groups=data.groups[bags],
            y_true=data.y_true[bags],
            label_encoder=data.label_encoder,
        )
        return pooled.take(np.argsort(bags))

    def to_frame(self) -> "pd.DataFrame":
        """A row per bag, by its place in the data: its fold, its label and its prediction."""
        import pandas as pd

        names = self.label_encoder.class_names
        labels = [None if np.isnan(number) else names[int(number)] for number in self.y_true]
        known = pd.DataFrame({"fold": self.folds, "label": labels})
        return known.join(self.answers.to_frame()).set_axis(pd.Index(self.bags, name="bag"))

    def take(self, chosen: ArrayLike) -> "OutOfFold":
        """A subset, by indices or by a mask."""
        rows = np.arange(len(self.bags))[np.asarray(chosen)]
        arrays = {name: getattr(self, name)[rows] for name in ("bags", "folds", "groups", "y_true")}
        return replace(self, answers=self.answers.take(rows), **arrays)

    @property
    def y_score(self) -> np.ndarray:
        """With `y_true` and `y_pred`, the arrays that `stats.assessment.score` takes."""
        if not self.answers:
            classes = len(self.label_encoder.classes)
            return np.empty((0, *np.shape(self.label_encoder.y_score(0, np.zeros(classes)))))
        return self.answers.y_score

    @property
    def y_pred(self) -> np.ndarray:
        return self.answers.y_pred

    def metrics(
        self, slice_labels: Sequence[ArrayLike] | None = None, *, resamples: int = RESAMPLES
    ) -> dict[str, Estimate]:
        """All metrics of the pooled predictions. With several labels, they are about having any.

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
            slice_scores=[] if slice_labels is None else [p.slice_scores for p in self.answers],
            resamples=resamples,
        ).metrics


def cross_validate(
    model: BagClassifier,
    bags: Iterable[Bag] | Dataset,
    y: Any = None,
    *,
    folds: int | Iterable[Any] = 5,
    groups: Iterable[Any] | None = None,
    seed: int = 0,
    keep: PathLike | None = None,
) -> OutOfFold:
    """Train a copy of `model` without each fold, and predict that fold.

    One patient's bags, and identical bags, always share a fold. Scans are preprocessed once, for
    all folds.

    Args:
        bags, y: As for `fit`.
        folds: How many stratified folds to draw, or each bag's fold.
        groups: Each bag's patient. Scans bring their own.
        seed: Of the drawn folds. The model's own seed is its `random_state`.
        keep: A folder for finished folds, which a later call with the same inputs reuses.

    Example:
        >>> held_out = cross_validate(bagwise.make_model("vgpmil"), bags, y, folds=3)
        >>> held_out.metrics()["auc"], held_out.answers.probability[:3]
    """
    if not isinstance(model, BagClassifier):
        raise BagwiseError(
            "cross_validate takes a model from bagwise.make_model. For a search or a pipeline, "
            "use scikit-learn's own, with groups."
        )
    if not isinstance(folds, Integral | Iterable):
        raise BagwiseError("folds is a number of folds, or each bag's fold. It takes no splitter.")
    data = model.make_dataset(bags, y, groups)
    if isinstance(folds, Iterable):
        splits, moved = given_splits(data, folds)
        if len(moved):
            warnings.warn(f"Bags {moved.tolist()} moved to their patient's fold.", stacklevel=2)
    else:
        splits = random_splits(data, int(folds), seed=seed)
    runs = [RunSpec(model, data, split) for split in splits]
    results = run_all(runs, keep=Path(keep) if keep else None)
    return OutOfFold.pool(data, splits, [result.predictions[0] for result in results])
