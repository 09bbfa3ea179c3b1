"""The area under the ROC curve, with DeLong's interval and paired test.

DeLong, DeLong and Clarke-Pearson (1988) estimate the variance from each case's placement: the
share of the other class that it is ranked correctly against. Placements are summed by patient, as
in Obuchowski (1997), which is DeLong's own formula when each patient has one case.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.bootstrap import number_patients
from bagwise.stats.estimate import TAIL, Estimate

_NORMAL = NormalDist()


@dataclass(frozen=True, eq=False)
class Placements:
    """Each case's placement, whose mean over either class is the AUC."""

    positive: np.ndarray
    values: np.ndarray
    patients: np.ndarray

    @classmethod
    def of(
        cls, y_true: ArrayLike, y_score: ArrayLike, groups: ArrayLike | None = None
    ) -> "Placements":
        """`y_score` may be `(runs, cases)`; the AUC is then the mean over the runs."""
        positive = np.asarray(y_true) == 1
        runs = np.atleast_2d(np.asarray(y_score, dtype=float))
        values = np.full(runs.shape, np.nan)
        if 0 < positive.sum() < len(positive):
            for placed, run in zip(values, runs, strict=True):
                placed[positive] = _share_below(run[positive], run[~positive])
                placed[~positive] = 1 - _share_below(run[~positive], run[positive])
        return cls(positive, values.mean(axis=0), number_patients(groups, len(positive)))

    def auc(self) -> Estimate:
        estimate = self._estimate(self.values, lowest=0.0)[0]
        return estimate.with_exact_bound(min(self._patients_by_class()))

    def against(self, other: "Placements") -> tuple[Estimate, float]:
        """This AUC minus the other's on the same cases, and the two-sided p-value."""
        difference, error = self._estimate(self.values - other.values, lowest=-1.0)
        if error == 0:
            return difference, 1.0 if difference.value == 0 else np.nan
        return difference, 2 * _NORMAL.cdf(-abs(difference.value) / error)

    def _patients_by_class(self) -> list[int]:
        sides = (self.positive, ~self.positive)
        return [int(np.count_nonzero(np.bincount(self.patients[side]))) for side in sides]

    def _estimate(self, values: np.ndarray, *, lowest: float) -> tuple[Estimate, float]:
        counts = self._patients_by_class()
        if min(counts) == 0:
            return Estimate(), np.nan
        mean = float(values[self.positive].mean())
        if min(counts) == 1:
            return Estimate(mean), np.nan
        positives, negatives = (
            np.bincount(self.patients, (values - mean) * side / side.sum())
            for side in (self.positive, ~self.positive)
        )
        variance = (
            counts[0] / (counts[0] - 1) * positives @ positives
            + counts[1] / (counts[1] - 1) * negatives @ negatives
            + 2 * len(positives) / (len(positives) - 1) * positives @ negatives
        )
        error = float(np.sqrt(max(variance, 0)))
        margin = _NORMAL.inv_cdf(1 - TAIL) * error
        return Estimate(mean, max(mean - margin, lowest), min(mean + margin, 1.0)), error


def auc(y_true: ArrayLike, y_score: ArrayLike, groups: ArrayLike | None = None) -> Estimate:
    """The AUC of `y_score` for `y_true` (0 or 1), with DeLong's interval. Ties count a half."""
    return Placements.of(y_true, y_score, groups).auc()


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)
    twice = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return twice / (2 * len(ordered))
