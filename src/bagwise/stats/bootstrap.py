"""Percentile intervals from resampling whole patients.

A resample is a row of weights, how often each case was drawn, so a statistic takes many
resamples in a few array operations and sorts its scores only once.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.estimate import TAIL, Estimate

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 200_000

Statistics = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From `(resamples, cases)` weights to one value per resample for each name; NaN if undefined."""


def number_patients(groups: ArrayLike | None, cases: int) -> np.ndarray:
    """Each case's patient, counted from 0. Without groups, each case is a patient."""
    if groups is None:
        return np.arange(cases)
    return np.unique(np.asarray(groups), return_inverse=True)[1]


def bootstrap(
    statistics: Statistics, patients: np.ndarray, *, resamples: int = RESAMPLES, seed: int = 0
) -> dict[str, Estimate]:
    """Each statistic with its interval, over the resamples in which it is defined."""
    count = int(patients.max(initial=-1)) + 1
    random = np.random.default_rng(seed)
    step = max(1, _WEIGHTS_AT_ONCE // max(1, len(patients)))
    batches = []
    one_case_each = np.array_equal(patients, np.arange(count))
    with np.errstate(divide="ignore", invalid="ignore"):
        values = statistics(np.ones((1, len(patients))))
        for start in range(0, resamples if count > 1 else 0, step):
            rows = min(step, resamples - start)
            drawn = random.integers(count, size=(rows, count))
            drawn += count * np.arange(rows)[:, None]
            times = np.bincount(drawn.ravel(), minlength=rows * count).reshape(rows, count)
            weights = times.astype(float)
            batches.append(statistics(weights if one_case_each else weights.take(patients, axis=1)))
    return {
        name: _with_interval(float(value[0]), [batch[name] for batch in batches])
        for name, value in values.items()
    }


def _with_interval(value: float, batches: list[np.ndarray]) -> Estimate:
    draws = np.concatenate([[], *batches])
    draws = draws[np.isfinite(draws)]
    if np.isnan(value) or not len(draws):
        return Estimate(value)
    low, high = np.quantile(draws, [TAIL, 1 - TAIL]).tolist()
    return Estimate(value, min(low, value), max(high, value))
