"""From a score an instance to a score a slice."""

import numpy as np


def best_instances(scores: np.ndarray, spans: np.ndarray | None, slices: int) -> np.ndarray:
    """For each slice, the highest-scoring instance among those that cover it, or -1.

    A feature bag or a single picture is no stack of slices, so its instances stand for them.
    """
    if spans is None or slices < 2:
        return np.arange(len(scores))
    best = np.full(slices, -1)
    for instance in np.argsort(-scores, kind="stable")[::-1]:
        best[spans[instance, 0] : spans[instance, 1]] = instance
    return best


def scores_by_slice(scores: np.ndarray, spans: np.ndarray | None, slices: int) -> np.ndarray:
    """Each slice has the score of the best instance that covers it, or 0 without one."""
    return np.append(scores, scores.dtype.type(0))[best_instances(scores, spans, slices)]
