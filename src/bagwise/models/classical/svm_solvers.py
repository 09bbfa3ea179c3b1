"""Solving one SVM many times over, on the same instances with changing labels.

Labels are +1, −1, or 0 for an instance that is left out. Only instances on or inside the margin
shape an SVM, so both solvers start from those that a guess of the scores puts there.
"""

from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from bagwise.models.kernels import Expansion, Nystrom, chunks, rbf

MOST_FOR_EXACT_KERNEL = 8000
_TOLERANCE = 1e-3
_NEAR_MARGIN = 1.2
_NEWTON_STEPS = 30


class Solution(NamedTuple):
    function: Expansion
    scores: np.ndarray


class ExactSolver:
    """libsvm on one kernel matrix: min ½|w|² + C Σ max(0, 1 − y f)."""

    def __init__(self, scaled: np.ndarray, gamma: float) -> None:
        self._scaled, self._gamma, self._gram = scaled, gamma, rbf(scaled, scaled, gamma)

    def solve(self, labels: np.ndarray, cost: float, guess: np.ndarray) -> Solution:
        used = labels != 0
        working = used & (labels * guess < _NEAR_MARGIN)
        if len(np.unique(labels[working])) < 2:
            working = used
        while True:
            rows = np.flatnonzero(working)
            gram = self._gram.take(rows, axis=0).take(rows, axis=1)
            with config_context(assume_finite=True, skip_parameter_validation=True):
                svm = SVC(kernel="precomputed", C=cost, tol=_TOLERANCE).fit(gram, labels[rows])
            support, bias = rows[svm.support_], float(svm.intercept_[0])
            weights = svm.dual_coef_[0]
            scores = weights.astype(np.float32) @ self._gram[support] + bias
            if not np.any(used & ~working & (labels * scores < 1 - _TOLERANCE)):
                function = Expansion(self._scaled[support], weights, bias, self._gamma)
                return Solution(function, scores)
            working = working | used & (labels * scores < _NEAR_MARGIN)


class PrimalSolver:
    """Newton's method on linear or Nyström features: min ½|w|² + C Σ max(0, 1 − y f)².

    Each step is a ridge regression on the instances inside the margin (Keerthi and DeCoste 2005).
    liblinear has the same objective, but cannot start from a guess and takes four times the memory.
    """

    def __init__(self, scaled: np.ndarray, basis: Nystrom | None) -> None:
        self._basis, self._features = basis, basis(scaled, np.float32) if basis else scaled

    def solve(self, labels: np.ndarray, cost: float, guess: np.ndarray) -> Solution:
        def inside(scores: np.ndarray) -> np.ndarray:
            return (labels != 0) & (labels * scores < 1)

        def loss(plane: np.ndarray, scores: np.ndarray) -> float:
            slack = np.maximum(np.abs(labels) - labels * scores, 0).astype(np.float64)
            return plane @ plane / 2 + cost * slack @ slack

        plane, scores = self._ridge(inside(guess), labels, cost)
        current = loss(plane, scores)
        for _ in range(_NEWTON_STEPS):
            aim, aimed = self._ridge(inside(scores), labels, cost)
            for share in (0.5**halvings for halvings in range(12)):
                trial = plane + share * (aim - plane), scores + share * (aimed - scores)
                if (reached := loss(*trial)) <= current:
                    plane, scores = trial
                    break
            if reached > current * (1 - _TOLERANCE):
                break
            current = reached
        weights, bias, basis = plane[:-1], float(plane[-1]), self._basis
        if basis is None:
            return Solution(Expansion(None, weights, bias, 0.0), scores)
        function = Expansion(basis.centres, basis.whitening @ weights, bias, basis.gamma)
        return Solution(function, scores)

    def _ridge(
        self, chosen: np.ndarray, labels: np.ndarray, cost: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights with the bias last, and their scores. As in liblinear, the bias is penalised."""
        rows, width = np.flatnonzero(chosen), self._features.shape[1]
        moments = np.zeros((width + 2, width + 2))
        for part in (rows[run] for run in chunks(len(rows))):
            block = np.column_stack([self._features[part], np.ones(len(part)), labels[part]])
            moments += block.T @ block
        plane = np.linalg.solve(
            moments[:-1, :-1] + np.eye(width + 1) / (2 * cost), moments[:-1, -1]
        )
        return plane, self._features @ plane[:-1].astype(np.float32) + float(plane[-1])
