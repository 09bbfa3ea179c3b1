"""Tests between two sets of predictions for the same scans."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.bootstrap import bootstrap, number_patients
from bagwise.stats.delong import Placements
from bagwise.stats.estimate import Estimate

Scores = tuple[np.ndarray, np.ndarray]
"""`y_score` and `y_pred`, as `stats.assessment.score` takes them."""


class PairedTest(NamedTuple):
    """`difference` is `first` minus `second`, over `scans` scans, and `p` is two-sided."""

    method: str
    metric: str
    scans: int
    first: float
    second: float
    difference: Estimate
    p: float


def paired_tests(
    y_true: np.ndarray, first: Scores, second: Scores, groups: ArrayLike | None = None
) -> list[PairedTest]:
    """DeLong's test of the AUC, and McNemar's of the sensitivity, specificity and accuracy.

    A choice among more than two classes has only the last. Indeterminate counts as wrong.
    """
    patients, tests = number_patients(groups, len(y_true)), []
    rates = {"accuracy": np.ones(len(y_true), dtype=bool)}
    if first[0].ndim == 1:
        rates = {"sensitivity": y_true == 1, "specificity": y_true == 0} | rates
        one, other = (Placements.of(y_true, y_score, patients) for y_score, _ in (first, second))
        aucs = one.auc().value, other.auc().value
        tests.append(PairedTest("delong", "auc", len(y_true), *aucs, *one.against(other)))
    for metric, among in rates.items():
        if among.any():
            right = np.array([first[1] == y_true, second[1] == y_true])[:, among]
            tests.append(_rates_compared(metric, right, patients[among]))
    return tests


def _rates_compared(metric: str, right: np.ndarray, patients: np.ndarray) -> PairedTest:
    gains = np.subtract(*right, dtype=float)
    difference = bootstrap(
        lambda weights: {"gain": weights @ gains / weights.sum(axis=1)},
        number_patients(patients, len(gains)),
    )["gain"]
    if difference.low == difference.high:
        # Every resample is the same, which says nothing of how far the difference could be off.
        difference = Estimate(difference.value)
    first, second = right.mean(axis=1).tolist()
    p = mcnemar(right[0], right[1], patients)
    return PairedTest("mcnemar", metric, len(gains), first, second, difference, p)


def mcnemar(first: ArrayLike, second: ArrayLike, groups: ArrayLike | None = None) -> float:
    """McNemar's exact two-sided p-value, from whether each of two tests is right about each scan.

    If the tests are equally good, each patient's lead could as well have had the other sign. With
    one scan per patient, counting those signs is the usual binomial test.
    """
    from scipy.special import gammaln

    gains = np.subtract(first, second, dtype=float)
    leads = np.bincount(number_patients(groups, len(gains)), gains).astype(int)
    chances = np.ones(1)  # Of each sum of the leads that go to the first test.
    for size, count in Counter(np.abs(leads[leads != 0]).tolist()).items():
        log_factorials = gammaln(np.arange(count + 1) + 1)
        log_ways = log_factorials[-1] - log_factorials - log_factorials[::-1]
        binomial = np.zeros(size * count + 1)
        binomial[::size] = np.exp(log_ways - count * math.log(2))
        chances = np.convolve(chances, binomial)
    smaller = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))
