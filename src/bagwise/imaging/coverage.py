"""From a score an instance to a score a slice."""

import numpy as np


def best_instances(scores: np.ndarray, spans: np.ndarray, slices: int) -> np.ndarray:
    """For each slice, the highest-scoring instance among those that cover it, or -1."""
    best = np.full(slices, -1)
    for instance in np.argsort(-scores, kind="stable")[::-1]:
        best[spans[instance, 0] : spans[instance, 1]] = instance
    return best
