"""The one scoring function, which `evaluate`, `compare` and `train` all call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats import curves
from bagwise.stats.bootstrap import RESAMPLES, number_patients
from bagwise.stats.estimate import Estimate
from bagwise.stats.metrics import (
    SPECIFICITY,
    certainty_metrics,
    class_metrics,
    predicted_classes,
    scan_metrics,
    slice_metrics,
)
from bagwise.stats.prevalence import DecisionCurve, decision_curve, predictive_values

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Assessment:
    """The metrics and curves of some scans, with the arrays of `score` for the labelled ones.

    A curve is None where it cannot be drawn: all but `errors` need a binary prediction, and
    `roc`, `precision_recall` and `decision_curve` need scans of both classes.
    """

    metrics: dict[str, Estimate]
    y_true: np.ndarray
    y_score: np.ndarray
    y_pred: np.ndarray
    uncertainty: np.ndarray | None
    prevalence: float | None = None

    def __repr__(self) -> str:
        return f"Assessment({self.count:,} scans, AUC {self.metrics['auc']})"

    def to_frame(self) -> "pd.DataFrame":
        """A row per metric: its `value`, and the `low` and `high` end of its interval."""
        import pandas as pd

        rows = {name: vars(estimate) for name, estimate in self.metrics.items()}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("metric")

    @property
    def count(self) -> int:
        return len(self.y_true)

    @property
    def class_counts(self) -> list[int]:
        return self.confusion.sum(axis=1).tolist()

    @property
    def indeterminate(self) -> int:
        return int(self.confusion[:, -1].sum())

    @cached_property
    def confusion(self) -> np.ndarray:
        """`(classes, classes + 1)` counts by label and prediction; indeterminate comes last."""
        classes = self.y_score.shape[1] if self.y_score.ndim > 1 else 2
        cells = self.y_true * (classes + 1) + np.nan_to_num(self.y_pred, nan=classes).astype(int)
        return np.bincount(cells, minlength=classes * (classes + 1)).reshape(classes, -1)

    @cached_property
    def roc(self) -> curves.Curve | None:
        can_rank = self.y_score.ndim == 1 and all(self.class_counts)
        return curves.roc_curve(self.y_true, self.y_score) if can_rank else None

    @property
    def precision_recall(self) -> curves.Curve | None:
        return curves.precision_recall_curve(self.y_true, self.y_score) if self.roc else None

    @property
    def decision_curve(self) -> DecisionCurve | None:
        return decision_curve(self.y_true, self.y_score, self.prevalence) if self.roc else None

    @property
    def reliability(self) -> curves.Reliability | None:
        is_binary = self.y_score.ndim == 1
        return curves.reliability_curve(self.y_true, self.y_score) if is_binary else None

    @property
    def errors(self) -> curves.Curve | None:
        """The error rate of the decided scans against their uncertainty."""
        decided = ~np.isnan(self.y_pred)
        if self.uncertainty is None or not decided.any():
            return None
        return curves.error_curve((self.y_true != self.y_pred)[decided], self.uncertainty[decided])


def score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    y_pred: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    uncertainty: ArrayLike | None = None,
    slice_labels: Sequence[ArrayLike] | None = None,
    slice_scores: Sequence[ArrayLike] = (),
    specificity: float = SPECIFICITY,
    prevalence: float | None = None,
    resamples: int = RESAMPLES,
) -> Assessment:
    """Score predictions against labels, with every metric that the arguments allow.

    Args:
        y_true: `(scans,)` class numbers, 0 and 1 if there are two. NaN is an unknown label, and
            such a scan counts only with its slices.
        y_score: `(scans,)` probabilities of class 1, or `(scans, classes)` for more classes.
        y_pred: `(scans,)` class numbers, and NaN for indeterminate. By default the likeliest.
        groups: Each scan's patient, whose scans are resampled together.
        uncertainty: `(scans,)`, higher where an error is likelier.
        slice_labels, slice_scores: One array per scan. NaN marks a slice without a value.
        specificity: Where on the ROC curve to read `sensitivity_at_specificity`.
        prevalence: Adds the predictive values of a binary prediction at this prevalence.
        resamples: 0 skips the bootstrap.

    Example:
        >>> score([0, 0, 1], [0.1, 0.2, 0.9], [0, np.nan, 1]).metrics["specificity"].value
        0.5
    """
    labels, scores = np.asarray(y_true, dtype=float), np.asarray(y_score, dtype=float)
    known, patients = ~np.isnan(labels), number_patients(groups, len(labels))
    actual, predicted = labels[known].astype(int), predicted_classes(scores, y_pred)[known]
    metrics = (class_metrics if scores.ndim > 1 else scan_metrics)(
        actual,
        scores[known],
        predicted,
        groups=patients[known],
        specificity=specificity,
        resamples=resamples,
    )
    if prevalence is not None and scores.ndim == 1:
        metrics |= predictive_values(
            actual, predicted, prevalence, groups=patients[known], resamples=resamples
        )
    uncertain = None if uncertainty is None else np.asarray(uncertainty, dtype=float)[known]
    if uncertain is not None:
        # An indeterminate scan is both wrong and uncertain by rule, which would flatter these.
        decided = ~np.isnan(predicted)
        metrics |= certainty_metrics(
            (actual != predicted)[decided],
            uncertain[decided],
            groups=patients[known][decided],
            resamples=resamples,
        )
    if slice_labels is not None:
        metrics |= slice_metrics(slice_labels, slice_scores, groups=patients, resamples=resamples)
    return Assessment(
        metrics=metrics,
        y_true=actual,
        y_score=scores[known],
        y_pred=predicted,
        uncertainty=uncertain,
        prevalence=prevalence,
    )
