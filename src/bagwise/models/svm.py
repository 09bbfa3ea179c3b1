"""Support vector machines for bags, with Hering's count threshold."""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from bagwise.bags import Bags
from bagwise.models.counting import Zeta, mean_of_top
from bagwise.models.kernels import Expansion, Nystrom, Scaling, balanced_centres
from bagwise.models.relabelling import RelabellingClassifier
from bagwise.models.results import TrainingSet
from bagwise.models.settings import Positive
from bagwise.models.storage import State
from bagwise.models.svm_solvers import ExactSolver, PrimalSolver

MOST_FOR_EXACT_KERNEL = 8000
_FOLDS = 3


@dataclass(kw_only=True, eq=False, repr=False)
class MiSVM(RelabellingClassifier):
    """mi-SVM (Andrews et al. 2002): an SVM on all instances, whose labels it finds as it goes.

    Instances start with their bag's label. Each round relabels those of positive bags by their
    scores, and forces the best ζ of each to be positive. A bag's score is its ζ-th largest.

    Args:
        kernel: On standardised features.
        C: The cost of a margin violation.
        gamma: Of the RBF kernel exp(−γ |a − b|²). By default 1 / features.
        landmarks: The rank of the Nyström approximation, used above 8,000 instances.
    """

    name = "mi-svm"

    kernel: Literal["rbf", "linear"] = "rbf"
    C: Positive = 1.0
    gamma: Positive | None = None
    landmarks: Annotated[int, Field(ge=2, le=4096)] = 256

    def _fit(self, data: TrainingSet) -> np.ndarray | None:
        bags = data.features
        self.scaling_ = Scaling.fit(bags.instances)
        rows, owners, first_labels = self._start(data)
        solver = self._solver(self.scaling_(rows, np.float32), data.positive[owners])
        folds = [np.isin(owners, held) for _, held in data.splits(_FOLDS, seed=self.random_state)]
        guesses = np.zeros((1 + len(folds), len(rows)), np.float32)
        count = len(bags.instances)

        def solve(labels: np.ndarray, guess: np.ndarray, held: np.ndarray | None) -> Expansion:
            padded = np.pad(labels, (0, len(rows) - len(labels)))
            solution = solver.solve(padded if held is None else padded * ~held, self.C, guess)
            guess[:] = solution.scores
            return solution.function

        def in_sample(labels: np.ndarray) -> np.ndarray:
            self.function_ = solve(labels, guesses[0], None)
            return guesses[0, :count].copy()

        def out_of_sample(labels: np.ndarray) -> np.ndarray:
            scores = np.full(len(rows), np.nan)
            for held, guess in zip(folds, guesses[1:], strict=True):
                solve(labels, guess, held)
                scores[held] = guess[held]
            return scores[:count]

        if self.zeta == 1 or len(folds) < _FOLDS:
            labels, _ = self._relabel(in_sample, first_labels, data)
            guesses[1:] = guesses[0]
            held_out = out_of_sample(labels)
        else:
            labels, held_out = self._relabel(out_of_sample, first_labels, data)
            guesses[0] = guesses[1]
            in_sample(labels)
        return self._bag_logits(held_out, bags)

    def _start(self, data: TrainingSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows to learn from (the instances come first), their bags, and their first labels."""
        bags = data.features
        return bags.instances, bags.owners, _signs(data.positive[bags.owners])

    def _solver(self, scaled: np.ndarray, in_positive: np.ndarray) -> ExactSolver | PrimalSolver:
        if self.kernel == "linear":
            return PrimalSolver(scaled, None)
        gamma = self.gamma or 1 / self.scaling_.width
        if len(scaled) <= MOST_FOR_EXACT_KERNEL:
            return ExactSolver(scaled, gamma)
        rng = np.random.default_rng(self.random_state)
        centres = balanced_centres(scaled, in_positive, self.landmarks, rng)
        return PrimalSolver(scaled, Nystrom.at(centres, gamma))

    def _labels(self, margins: np.ndarray, data: TrainingSet, step: int) -> np.ndarray:
        return _signs(margins > 0)

    def _scores(self, instances: np.ndarray) -> np.ndarray:
        return self.function_(self.scaling_(instances))

    def _learned(self) -> State:
        parts = {"scaling": asdict(self.scaling_), "function": asdict(self.function_)}
        return parts | {"zeta": self.zeta_, "cut": self.cut_}

    def _restore(self, learned: State) -> None:
        self.scaling_ = Scaling(**learned["scaling"])
        self.function_ = Expansion(**learned["function"])
        self.zeta_, self.cut_ = learned["zeta"], learned["cut"]


@dataclass(kw_only=True, eq=False, repr=False)
class WitnessSVM(MiSVM):
    """MI-SVM (Andrews et al. 2002): a positive bag is represented by its ζ best instances alone.

    Every instance of a negative bag has a slack of its own. With ζ = 1 a positive bag starts as
    its centroid; otherwise the first round is mi-SVM's.
    """

    name = "witness-svm"

    def _start(self, data: TrainingSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        instances, owners, labels = super()._start(data)
        if self.zeta != 1:
            return instances, owners, labels
        positives = np.flatnonzero(data.positive)
        centroids = np.array([data.features[bag].mean(axis=0) for bag in positives])
        return (
            np.concatenate([instances, centroids]),
            np.concatenate([owners, positives]),
            np.concatenate([np.minimum(labels, 0), np.ones(len(positives), np.int8)]),
        )

    def _labels(self, margins: np.ndarray, data: TrainingSet, step: int) -> np.ndarray:
        negative = ~data.positive[data.features.owners] & (margins <= 0)
        return np.isposinf(margins).astype(np.int8) - negative


@dataclass(kw_only=True, eq=False, repr=False)
class TopKSVM(WitnessSVM):
    """k-top-MI-SVM (Li and Vasconcelos 2015): MI-SVM that scores a bag by its top ζ's mean."""

    name = "top-k-svm"

    zeta: Zeta = 3

    def _bag_scores(self, scores: np.ndarray, bags: Bags) -> np.ndarray:
        return mean_of_top(scores, bags, self.zeta_)


def _signs(positive: np.ndarray) -> np.ndarray:
    return np.where(positive, np.int8(1), np.int8(-1))
