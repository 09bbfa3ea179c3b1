"""Paired tests between runs, and their correction for many comparisons."""

import math

import numpy as np
from numpy.typing import ArrayLike

LEVEL = 0.05


def wilcoxon(first: ArrayLike, second: ArrayLike) -> float:
    """The two-sided p-value of the signed-rank test, over the runs in which both are defined."""
    from scipy import stats

    # Rounding lets equal figures tie whatever order their sums were taken in.
    differences = np.round(np.subtract(first, second, dtype=float), 12)
    differences = differences[~np.isnan(differences)]
    if not differences.any():
        return 1.0 if len(differences) else math.nan
    return float(stats.wilcoxon(differences[differences != 0]).pvalue)


def runs_for_significance(comparisons: int) -> int:
    """The fewest paired runs whose smallest p-value, 2 / 2ⁿ, survives Holm's correction."""
    return math.floor(math.log2(2 * comparisons / LEVEL)) + 1


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's (1979) adjusted p-values. A test that is NaN stays so, and still counts."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw)
    adjusted = np.empty(len(raw))
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return np.minimum(adjusted, 1)
