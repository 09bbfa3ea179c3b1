"""An SVM on each bag's summary: the statistics of its features, and a few of its instances."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.svm import SVC

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.classical.svm_solvers import PrimalSolver
from bagwise.models.kernels import Landmarks, Scaling
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import MarginSettings, Positive

_MOST_FOR_EXACT_KERNEL = 1000
_MOST_SAMPLED_INSTANCES = 4096
_LARGEST_DEVIATION = 3
_SMALLEST_EIGENVALUE = 1e-3


class SummarySVM(MarginSettings, BagClassifier):
    """An SVM whose kernel is the mean of exp(−d / d̄) for two distances d between bags.

    One is the L1 distance of the features' minima, maxima, means and standard deviations, which
    gives a statistic kernel (Gärtner et al. 2002). The other is the mean distance from an instance
    to the nearest one of the other bag, on a sample of each large bag. d̄ is the mean in training.

    Features are standardised and clipped at ±3 first, so that a few rare values cannot decide. The
    instances are ranked by a linear form of the SVM, and a bag's best one has the bag's score.

    Args:
        C: The cost of a margin violation.
        landmarks: The rank of the Nyström approximation, used above 1,000 bags.
    """

    name = "summary-svm"
    stored: ClassVar = {
        "scaling_": Scaling,
        "sample_size_": int,
        "statistics_": np.ndarray,
        "samples_": Bags,
        "lengths_": np.ndarray,
        "weights_": np.ndarray,
        "bias_": float,
        "direction_": np.ndarray,
    }

    C: Positive = 10.0
    landmarks: Landmarks = 256

    def _fit(self, data: Dataset) -> None:
        self.scaling_ = Scaling.fit(data.features.instances)
        is_exact, points = len(data) <= _MOST_FOR_EXACT_KERNEL, np.arange(len(data))
        if not is_exact:
            points = np.random.default_rng(self.random_state).permutation(points)[: self.landmarks]
        self.sample_size_ = _MOST_SAMPLED_INSTANCES // len(points)
        summaries = [self._summary(self._scaled(data.features[bag])) for bag in points.tolist()]
        self.statistics_ = np.array([statistics for statistics, _ in summaries])
        self.samples_ = Bags.join([sample.astype(np.float32) for _, sample in summaries])
        distances = self._distances(map(self._scaled, data.features))
        self.lengths_ = distances.mean(axis=(0, 2))[:, None].clip(min=1e-3)
        kernel = np.exp(-distances / self.lengths_).mean(axis=1)
        if is_exact:
            self._solve_exactly(kernel, data.positive)
        else:
            self._solve_on_landmarks(kernel, points, data.positive)
        self.direction_ = self._linear_direction()

    def _solve_exactly(self, gram: np.ndarray, positive: np.ndarray) -> None:
        svm = SVC(kernel="precomputed", C=self.C).fit(gram, positive)
        self.statistics_ = self.statistics_[svm.support_]
        self.samples_ = self.samples_.take(svm.support_)
        self.weights_, self.bias_ = svm.dual_coef_[0], float(svm.intercept_[0])

    def _solve_on_landmarks(
        self, kernel: np.ndarray, points: np.ndarray, positive: np.ndarray
    ) -> None:
        # The kernel of nearest instances can have negative eigenvalues, so Cholesky would fail.
        values, vectors = np.linalg.eigh(kernel[points])
        kept = values > _SMALLEST_EIGENVALUE
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        solver = PrimalSolver((kernel @ whitening).astype(np.float32), None)
        linear = solver.solve(np.where(positive, 1, -1), self.C, np.zeros(len(kernel))).function
        self.weights_, self.bias_ = whitening @ linear.weights, float(linear.bias)

    def _linear_direction(self) -> np.ndarray:
        """What the same weights would give with a linear kernel, in units of the margin."""
        centred = self.statistics_ - self.statistics_.mean(axis=0)
        slopes = self.weights_ @ centred
        # A bag of one instance has it as its minimum, maximum and mean, and has no deviation.
        return slopes.reshape(4, -1)[:3].sum(axis=0) / ((centred @ slopes).std() or 1.0)

    def _scaled(self, bag: np.ndarray) -> np.ndarray:
        return self.scaling_(bag).clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)

    def _summary(self, bag: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sample is evenly spaced from the most unusual instance to the most usual one."""
        statistics = [bag.min(axis=0), bag.max(axis=0), bag.mean(axis=0), bag.std(axis=0)]
        ranks = np.linspace(0, len(bag) - 1, min(len(bag), self.sample_size_)).astype(int)
        return np.concatenate(statistics), bag[np.argsort(-_squares(bag))[ranks]]

    def _distances(self, scaled: Iterable[np.ndarray]) -> np.ndarray:
        """`(bags, 2, stored bags)`: by the statistics, and by the nearest instances."""
        others, starts = self.samples_.instances.astype(float), self.samples_.offsets[:-1]
        squares, distances = _squares(others), []
        for statistics, sample in map(self._summary, scaled):
            apart = _squares(sample)[:, None] + squares - 2 * sample @ others.T
            there = np.sqrt(np.minimum.reduceat(apart, starts, axis=1).clip(min=0)).mean(axis=0)
            back = np.add.reduceat(np.sqrt(apart.min(axis=0).clip(min=0)), starts)
            by_statistics = cdist(statistics[None], self.statistics_, "cityblock")[0]
            distances.append([by_statistics, (there + back / self.samples_.sizes) / 2])
        return np.array(distances)

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        kernel = np.exp(-self._distances(map(self._scaled, bags)) / self.lengths_).mean(axis=1)
        margins = (kernel * self.weights_).sum(axis=1, keepdims=True) + self.bias_
        heights = (self._scaled(bag) @ self.direction_ for bag in bags)
        return [
            ModelOutput(logits=margin, scores=expit(margin + height - height.max()))
            for margin, height in zip(margins, heights, strict=True)
        ]


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
