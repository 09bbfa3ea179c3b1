"""What a test is worth where the finding has a given prevalence."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.bootstrap import RESAMPLES, bootstrap, number_patients
from bagwise.stats.estimate import Estimate, exact_rate

_THRESHOLDS = np.arange(1, 100) / 100


class DecisionCurve(NamedTuple):
    """For each threshold, the net benefit of acting on the scans that reach it, and on all."""

    threshold: np.ndarray
    net_benefit: np.ndarray
    net_benefit_of_all: np.ndarray


def decision_curve(
    y_true: ArrayLike, y_score: ArrayLike, prevalence: float | None = None
) -> DecisionCurve:
    """Net benefit (Vickers and Elkin 2006): p·TPR − (1 − p)·FPR·t / (1 − t) at threshold t.

    The prevalence p is that of `y_true` unless it is given. Both classes must be there.
    """
    positive, probability = np.asarray(y_true) == 1, np.asarray(y_score, dtype=float)
    share = positive.mean() if prevalence is None else prevalence
    found, false_alarms = (
        1 - np.sort(probability[side]).searchsorted(_THRESHOLDS) / side.sum()
        for side in (positive, ~positive)
    )
    harm = (1 - share) * _THRESHOLDS / (1 - _THRESHOLDS)
    return DecisionCurve(_THRESHOLDS, share * found - harm * false_alarms, share - harm)


def predictive_values(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    prevalence: float,
    *,
    groups: ArrayLike | None = None,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """`ppv_at_prevalence` and `npv_at_prevalence`, by Bayes' rule, with bootstrap intervals.

    An indeterminate scan (NaN in `y_pred`) is neither a positive nor a negative result.

    Example:
        >>> predictive_values([1, 1, 0, 0], [1, 1, 1, 0], 0.2)["ppv_at_prevalence"].value
        0.333...
    """
    actual, predicted = np.asarray(y_true, dtype=float), np.asarray(y_pred, dtype=float)
    patients, prior = number_patients(groups, len(actual)), (1 - prevalence, prevalence)
    results = {"ppv_at_prevalence": 1, "npv_at_prevalence": 0}

    def chance(weights: np.ndarray, label: int, result: int) -> np.ndarray:
        """Of having this label and this result."""
        among = actual == label
        return prior[label] * (weights @ (among & (predicted == result))) / (weights @ among)

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        pairs = {n: (chance(weights, r, r), chance(weights, 1 - r, r)) for n, r in results.items()}
        return {name: right / (right + wrong) for name, (right, wrong) in pairs.items()}

    values, once = bootstrap(statistics, patients, resamples=resamples), np.ones(len(actual))
    for name, result in results.items():
        if (value := values[name].value) in (0, 1) and resamples:
            # Every resample repeats a rate of 0, so its exact upper bound stands in for it.
            unseen = 1 - result if value else result
            bound = prior[unseen] * exact_rate(0, len(set(patients[actual == unseen]))).high
            share = float(bound / (bound + chance(once, 1 - unseen, result)))
            values[name] = Estimate(1.0, 1 - share, 1.0) if value else Estimate(0.0, 0.0, share)
        elif values[name].low == values[name].high:
            values[name] = Estimate(value)
    return values
