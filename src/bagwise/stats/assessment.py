"""Everything that a report says about one yes-or-no output."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats import curves
from bagwise.stats.bootstrap import RESAMPLES
from bagwise.stats.estimate import Estimate
from bagwise.stats.metrics import SPECIFICITY, scan_metrics


@dataclass(frozen=True, kw_only=True, eq=False)
class Assessment:
    """Metrics and curves. The curves that need both classes are None without them.

    Attributes:
        confusion: Counts by truth (rows) and call (columns), the negative class first.
    """

    metrics: dict[str, Estimate]
    confusion: np.ndarray
    roc: curves.Curve | None
    precision_recall: curves.Curve | None
    reliability: curves.Reliability

    @classmethod
    def of(
        cls,
        truth: ArrayLike,
        probability: ArrayLike,
        called: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        specificity: float = SPECIFICITY,
        resamples: int = RESAMPLES,
    ) -> "Assessment":
        """The arguments are those of `scan_metrics`."""
        positive, chance = np.asarray(truth) == 1, np.asarray(probability, dtype=float)
        calls = chance >= 0.5 if called is None else np.asarray(called, dtype=bool)
        metrics = scan_metrics(
            positive, chance, calls, groups=groups, specificity=specificity, resamples=resamples
        )
        has_both = positive.any() and not positive.all()
        return cls(
            metrics=metrics,
            confusion=confusion_matrix(positive, calls, 2),
            roc=curves.roc_curve(positive, chance) if has_both else None,
            precision_recall=curves.precision_recall_curve(positive, chance) if has_both else None,
            reliability=curves.reliability_curve(positive, chance),
        )

    @property
    def count(self) -> int:
        return int(self.confusion.sum())

    @property
    def positives(self) -> int:
        return int(self.confusion[1].sum())


def confusion_matrix(truth: np.ndarray, called: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(truth * classes + called, minlength=classes**2).reshape(classes, classes)
