"""Support vector machines for bags, with Hering's count threshold."""

from typing import ClassVar, Literal

import numpy as np

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.classical.counting import Zeta, mean_of_top
from bagwise.models.classical.relabelling import RelabellingClassifier
from bagwise.models.classical.svm_solvers import MOST_FOR_EXACT_KERNEL, ExactSolver, PrimalSolver
from bagwise.models.kernels import Expansion, Landmarks, Nystrom, Scaling, balanced_centres
from bagwise.models.settings import Positive

_FOLDS = 3


class _InstanceSVM(RelabellingClassifier):
    """An SVM on instances, fitted anew to each round's labels.

    Args:
        kernel: On standardised features.
        C: The cost of a margin violation.
        gamma: Of the RBF kernel exp(−γ |a − b|²). By default 1 / features.
        landmarks: The rank of the Nyström approximation, used above 8,000 instances.
    """

    stored: ClassVar = {"scaling_": Scaling, "function_": Expansion, **RelabellingClassifier.stored}

    kernel: Literal["rbf", "linear"] = "rbf"
    C: Positive = 1.0
    gamma: Positive | None = None
    landmarks: Landmarks = 256

    def _fit(self, data: Dataset) -> None:
        bags = data.features
        in_positive = data.positive[bags.owners]
        self.scaling_ = Scaling.fit(bags.instances)
        solver = self._solver(self.scaling_(bags.instances, np.float32), in_positive)
        splits = [] if self.zeta == 1 else data.splits(_FOLDS, seed=self.random_state)
        folds = [np.isin(bags.owners, held) for _, held in splits]
        guesses = np.zeros((1 + len(folds), len(in_positive)), np.float32)

        def in_sample(labels: np.ndarray) -> np.ndarray:
            self.function_, scores = solver.solve(labels, self.C, guesses[0])
            guesses[0] = scores
            return scores

        def out_of_sample(labels: np.ndarray) -> np.ndarray:
            scores = np.empty(len(labels))
            for held, guess in zip(folds, guesses[1:], strict=True):
                guess[:] = solver.solve(labels * ~held, self.C, guess).scores
                scores[held] = guess[held]
            return scores

        if len(folds) == _FOLDS:
            labels, guesses[0] = self._relabel(out_of_sample, _signs(in_positive), data)
            in_sample(labels)
        else:
            self._relabel(in_sample, _signs(in_positive), data)

    def _solver(self, scaled: np.ndarray, in_positive: np.ndarray) -> ExactSolver | PrimalSolver:
        if self.kernel == "linear":
            return PrimalSolver(scaled, None)
        gamma = self.gamma or 1 / self.scaling_.width
        if len(scaled) <= MOST_FOR_EXACT_KERNEL:
            return ExactSolver(scaled, gamma)
        rng = np.random.default_rng(self.random_state)
        centres = balanced_centres(scaled, in_positive, self.landmarks, rng)
        return PrimalSolver(scaled, Nystrom.at(centres, gamma))

    def _scores(self, instances: np.ndarray) -> np.ndarray:
        return self.function_(self.scaling_(instances))


class MiSVM(_InstanceSVM):
    """mi-SVM (Andrews et al. 2002): an SVM on all instances, whose labels it finds as it goes.

    It minimises ½|w|² + C Σ_i max(0, 1 − y_i f(h_i)) over f and the labels y. Instances start with
    their bag's label. Each round relabels those of positive bags by their scores, and forces the
    best ζ of each to be positive (Hering 2017). A bag's score is its ζ-th largest f(h_i).
    """

    name = "mi-svm"

    def _labels(self, margins: np.ndarray, data: Dataset, step: int) -> np.ndarray:
        return _signs(margins > 0)


class WitnessSVM(_InstanceSVM):
    """MI-SVM (Andrews et al. 2002): a positive bag is represented by its ζ best instances alone.

    A bag's score is its ζ-th largest f(h_i).

    Every instance of a negative bag has a slack of its own. The first witnesses come from an SVM
    on the bags' labels, as in Hering's form: the centroids of Andrews et al. lie where no instance
    does, and an RBF kernel then learns just that.
    """

    name = "witness-svm"

    def _labels(self, margins: np.ndarray, data: Dataset, step: int) -> np.ndarray:
        return _witness_labels(margins, data)


class TopKSVM(_InstanceSVM):
    """k-top-MI-SVM (Li and Vasconcelos 2015): MI-SVM that scores a bag by Σ_top-ζ f(h_i) / ζ."""

    name = "top-k-svm"

    zeta: Zeta = 3

    def _labels(self, margins: np.ndarray, data: Dataset, step: int) -> np.ndarray:
        return _witness_labels(margins, data)

    def _bag_scores(self, scores: np.ndarray, bags: Bags) -> np.ndarray:
        return mean_of_top(scores, bags, self.zeta_)


def _witness_labels(margins: np.ndarray, data: Dataset) -> np.ndarray:
    negative = ~data.positive[data.features.owners] & (margins <= 0)
    return np.isposinf(margins).astype(np.int8) - negative


def _signs(positive: np.ndarray) -> np.ndarray:
    return np.where(positive, np.int8(1), np.int8(-1))
