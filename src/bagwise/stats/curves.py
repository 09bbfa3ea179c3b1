"""The points of the curves that reports draw."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.estimate import TAIL


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Reliability(NamedTuple):
    """For each bin: its mean probability, its share of positives, and Wilson's interval of that."""

    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class Ranking:
    """Cases from the highest score down, to be cut wherever the score changes.

    Attributes:
        order: The cases' indices.
        positive: Their labels, in that order.
        cuts: How many cases lie above each cut, from none to all.
    """

    order: np.ndarray
    positive: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, y_true: ArrayLike, y_score: ArrayLike) -> "Ranking":
        values = np.asarray(y_score, dtype=float)
        order = np.argsort(-values, kind="stable")
        cuts = np.flatnonzero(np.diff(values[order], prepend=np.inf, append=-np.inf))
        return cls(order, np.asarray(y_true)[order] == 1, cuts)

    def at_corners(self) -> "Ranking":
        """Without the cuts inside a run of negatives, which change no area and no sensitivity."""
        gains = np.diff(self._positives_above()) > 0
        return replace(self, cuts=self.cuts[np.r_[True, gains] | np.r_[gains, True]])

    def counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of positives and of negatives above each cut: two `(resamples, cuts)`."""

        def above(cases: np.ndarray, count: np.ndarray) -> np.ndarray:
            totals = np.zeros((len(weights), len(cases) + 1))
            np.cumsum(weights.take(cases, axis=1), axis=1, out=totals[:, 1:])
            return totals.take(count, axis=1)

        positives = self._positives_above()
        return (
            above(self.order[self.positive], positives),
            above(self.order[~self.positive], self.cuts - positives),
        )

    def _positives_above(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self.positive)][self.cuts]


def roc_curve(y_true: ArrayLike, y_score: ArrayLike) -> Curve:
    """Sensitivity against the false-positive rate. Both classes must be there."""
    tp, fp = _plain_counts(Ranking.of(y_true, y_score).at_corners())
    return Curve(fp / fp[-1], tp / tp[-1])


def precision_recall_curve(y_true: ArrayLike, y_score: ArrayLike) -> Curve:
    """Precision against recall, to be drawn as steps that hold back to the point before."""
    tp, fp = _plain_counts(Ranking.of(y_true, y_score).at_corners())
    precision = tp[1:] / (tp + fp)[1:]
    return Curve(tp / tp[-1], np.r_[precision[0], precision])


def error_curve(wrong: ArrayLike, uncertainty: ArrayLike) -> Curve:
    """The error rate against the share of scans that are kept, the most certain first."""
    errors, right = _plain_counts(Ranking.of(wrong, -np.asarray(uncertainty, dtype=float)))
    kept = (errors + right)[1:]
    return Curve(kept / kept[-1], errors[1:] / kept)


def reliability_curve(y_true: ArrayLike, y_score: ArrayLike) -> Reliability:
    """Three to ten bins of about equal counts, with 15 scans or more each if there are enough."""
    positive, probability = np.asarray(y_true) == 1, np.asarray(y_score, dtype=float)
    quantiles = np.linspace(0, 1, np.clip(len(probability) // 15, 3, 10) + 1)[1:-1]
    bins = np.unique(
        np.digitize(probability, np.quantile(probability, quantiles)), return_inverse=True
    )[1]
    counts = np.bincount(bins)
    observed = np.bincount(bins, positive) / counts
    pull = NormalDist().inv_cdf(TAIL) ** 2 / counts
    centre = (observed + pull / 2) / (1 + pull)
    margin = np.sqrt(pull * (observed * (1 - observed) + pull / 4)) / (1 + pull)
    return Reliability(
        np.bincount(bins, probability) / counts, observed, centre - margin, centre + margin
    )


def _plain_counts(ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    tp, fp = ranking.counts(np.ones((1, len(ranking.order))))
    return tp[0], fp[0]
