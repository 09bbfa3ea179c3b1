"""An SVM on whole bags."""

from typing import ClassVar

import numpy as np
from scipy.special import expit
from sklearn.svm import SVC

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.classical.svm_solvers import MOST_FOR_EXACT_KERNEL, PrimalSolver
from bagwise.models.kernels import (
    Expansion,
    Landmarks,
    Nystrom,
    Scaling,
    balanced_centres,
    chunks,
    rbf,
)
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import MarginSettings, Positive

_MOST_FOR_EXACT_NORM = 2048


class SetSVM(MarginSettings, BagClassifier):
    """An SVM with the normalised set kernel of Gärtner et al. 2002.

    K(A, B) = Σ_a Σ_b k(a, b), scaled so that K(A, A) = 1. An instance scores as a bag of one.

    Args:
        C: The cost of a margin violation.
        gamma: Of the RBF kernel k on standardised features. By default 1 / features.
        landmarks: The rank of the Nyström approximation, used above 8,000 instances.
    """

    name = "set-svm"
    stored: ClassVar = {"scaling_": Scaling, "function_": Expansion}

    C: Positive = 10.0
    gamma: Positive | None = None
    landmarks: Landmarks = 256

    def _fit(self, data: Dataset) -> None:
        self.scaling_ = Scaling.fit(data.features.instances)
        scaled = Bags(self.scaling_(data.features.instances, np.float32), data.features.offsets)
        gamma = self.gamma or 1 / self.scaling_.width
        exact = len(scaled.instances) <= MOST_FOR_EXACT_KERNEL
        solve = self._solve_exactly if exact else self._solve_on_landmarks
        self.function_ = solve(scaled, data.positive, _norms(scaled, gamma), gamma)

    def _solve_exactly(
        self, scaled: Bags, positive: np.ndarray, norms: np.ndarray, gamma: float
    ) -> Expansion:
        points, starts = scaled.instances, scaled.offsets[:-1]
        to_bags = [
            np.add.reduceat(rbf(points[rows], points, gamma), starts, axis=1)
            for rows in chunks(len(points))
        ]
        gram = np.add.reduceat(np.concatenate(to_bags), starts) / np.outer(norms, norms)
        svm = SVC(kernel="precomputed", C=self.C).fit(gram, positive)
        weights = (np.bincount(svm.support_, svm.dual_coef_[0], len(scaled)) / norms)[scaled.owners]
        return Expansion(points[weights != 0], weights[weights != 0], svm.intercept_[0], gamma)

    def _solve_on_landmarks(
        self, scaled: Bags, positive: np.ndarray, norms: np.ndarray, gamma: float
    ) -> Expansion:
        rng = np.random.default_rng(self.random_state)
        centres = balanced_centres(scaled.instances, positive[scaled.owners], self.landmarks, rng)
        basis = Nystrom.at(centres, gamma)
        sums = np.array([rbf(bag, centres, gamma).sum(axis=0) for bag in scaled]) @ basis.whitening
        solver = PrimalSolver((sums / norms[:, None]).astype(np.float32), None)
        linear = solver.solve(np.where(positive, 1, -1), self.C, np.zeros(len(scaled))).function
        return Expansion(centres, basis.whitening @ linear.weights, linear.bias, gamma)

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        scaled, bias = Bags(self.scaling_(bags.instances), bags.offsets), self.function_.bias
        margins = bags.split(self.function_(scaled.instances))
        return [
            ModelOutput(
                logits=(margin - bias).sum(keepdims=True) / norm + bias, scores=expit(margin)
            )
            for margin, norm in zip(margins, _norms(scaled, self.function_.gamma), strict=True)
        ]


def _norms(scaled: Bags, gamma: float) -> np.ndarray:
    """√K(A, A) before normalising. A very large bag is thinned, to keep the cost linear."""
    thinned = (bag[:: 1 + (len(bag) - 1) // _MOST_FOR_EXACT_NORM] for bag in scaled)
    return scaled.sizes * np.sqrt([rbf(bag, bag, gamma).mean() for bag in thinned])
