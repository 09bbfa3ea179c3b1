"""Turning held-out scores into probabilities and a decision threshold."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

FEWEST_PER_CLASS = 5
_LEAST_SLOPE = 0.05


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: calibrated logit = slope · score + intercept."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.slope * scores + self.intercept

    @classmethod
    def fit(cls, scores: np.ndarray, truth: np.ndarray) -> "Calibration":
        """Fit with Platt's softened targets, which keep separable scores from giving 0 and 1.

        The slope stays positive, so calibration never reverses or erases a ranking.
        """
        positives, negatives = np.sum(truth == 1), np.sum(truth == 0)
        soft = np.where(truth == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        centre, scale = float(scores.mean()), float(scores.std()) or 1.0
        design = np.column_stack([(scores - centre) / scale, np.ones(len(scores))])

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            logits = design @ line
            return np.sum(np.logaddexp(0, logits) - soft * logits), (expit(logits) - soft) @ design

        bounds = [(_LEAST_SLOPE, None), (None, None)]
        slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12).x
        return cls(float(slope / scale), float(intercept - slope * centre / scale))


def can_calibrate(truth: np.ndarray) -> bool:
    return bool(min(np.sum(truth == 1), np.sum(truth == 0)) >= FEWEST_PER_CLASS)


def threshold_for_sensitivity(positives: np.ndarray, sensitivity: float) -> float:
    """The highest threshold that a new positive is expected to reach at the given rate.

    A new positive falls below the k-th lowest of n held-out positives with chance k / (n + 1).
    With too few positives for the rate, the lowest of them is the threshold.
    """
    rank = int((1 - sensitivity) * (len(positives) + 1) + 1e-9)
    return float(np.sort(positives)[np.clip(rank, 1, len(positives)) - 1])
