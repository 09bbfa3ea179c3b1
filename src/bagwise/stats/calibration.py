"""Turning held-out scores into probabilities and a decision threshold."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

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
    def fit(
        cls, scores: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None
    ) -> "Calibration":
        """Fit with Platt's softened targets, which keep separable scores from giving 0 and 1.

        The slope stays positive, so calibration never reverses or erases a ranking.
        """
        counts = np.ones(len(scores)) if weights is None else weights
        positives, negatives = counts @ (truth == 1), counts @ (truth == 0)
        soft = np.where(truth == 1, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        centre, scale = float(scores.mean()), float(scores.std()) or 1.0
        design = np.column_stack([(scores - centre) / scale, np.ones(len(scores))])

        def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
            logits = design @ line
            losses = np.logaddexp(0, logits) - soft * logits
            return np.sum(counts * losses), (counts * (expit(logits) - soft)) @ design

        bounds = [(_LEAST_SLOPE, None), (None, None)]
        slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12).x
        return cls(float(slope / scale), float(intercept - slope * centre / scale))


def can_calibrate(truth: np.ndarray, patients: np.ndarray | None = None) -> bool:
    units = np.arange(len(truth)) if patients is None else patients
    return all(len(set(units[truth == label])) >= FEWEST_PER_CLASS for label in (0, 1))


def patient_weights(patients: np.ndarray) -> np.ndarray:
    """Each scan's weight, such that those of one patient sum to 1. Patients count from 0."""
    return 1 / np.bincount(patients)[patients]


def shift_to_mean(logits: np.ndarray, mean: float) -> float:
    """What to add to the logits for their probabilities to have this mean."""
    low, high = logit(mean) - logits.max() - 1, logit(mean) - logits.min() + 1
    return float(brentq(lambda shift: expit(logits + shift).mean() - mean, low, high))


def threshold_for_sensitivity(
    positives: np.ndarray, sensitivity: float, patients: np.ndarray | None = None
) -> float:
    """The highest threshold that a new positive is expected to reach at the given rate.

    A new positive falls below the k-th lowest of n held-out positives with chance k / (n + 1).
    With too few positives for the rate, the lowest of them is the threshold. With `patients`,
    k and n count patients, of whom each scan is a share.
    """
    order = np.argsort(positives)
    weights = np.ones(len(order)) if patients is None else patient_weights(patients)[order]
    ranks = 1 + np.cumsum(weights) - weights
    allowed = np.count_nonzero(ranks <= (1 - sensitivity) * (weights.sum() + 1) + 1e-9)
    return float(positives[order[max(int(allowed), 1) - 1]])
