"""Standardised features, RBF kernels and their low-rank form, all as plain arrays."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.cluster.vq import kmeans2
from scipy.linalg import cholesky, solve_triangular

Landmarks = Annotated[int, Field(ge=2, le=4096)]
JITTER = 1e-6
_CHUNK = 2048
_SAMPLES_PER_CENTRE = 20


def chunks(count: int) -> Iterator[slice]:
    """Runs of rows that are short enough for their products to stay in the processor's cache."""
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each feature to mean 0 and variance 1. A feature that never varied is ignored."""

    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, instances: np.ndarray) -> "Scaling":
        mean = instances.mean(axis=0, dtype=np.float64)
        squares = sum(((instances[rows] - mean) ** 2).sum(0) for rows in chunks(len(instances)))
        varies = instances.max(axis=0) > instances.min(axis=0)
        return cls(mean, varies / np.where(varies, np.sqrt(squares / len(instances)), 1))

    @property
    def width(self) -> int:
        """The number of features that count: half the mean squared distance of two instances."""
        return max(1, int(np.count_nonzero(self.factor)))

    def __call__(self, instances: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        scaled: np.ndarray = np.empty(instances.shape, dtype)
        for rows in chunks(len(instances)):
            scaled[rows] = (instances[rows] - self.mean) * self.factor
        return scaled


def rbf(left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """exp(−γ |a − b|²) for every row a of `left` and b of `right`."""
    exponent = left @ (2 * gamma * right).T
    exponent -= gamma * np.einsum("ij,ij->i", left, left)[:, None]
    exponent -= gamma * np.einsum("ij,ij->i", right, right)
    # The floor keeps subnormal numbers, which are very slow, out of later products.
    return np.exp(np.clip(exponent, -40, 0, out=exponent), out=exponent)


@dataclass(frozen=True, eq=False)
class Expansion:
    """f(x) = Σ_j weights_j k(x, points_j) + bias; without points, f(x) = weights'x + bias."""

    points: np.ndarray | None
    weights: np.ndarray
    bias: float
    gamma: float

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        if self.points is None:
            return scaled @ self.weights + self.bias
        points = self.points.astype(scaled.dtype)
        parts = [rbf(scaled[r], points, self.gamma) @ self.weights for r in chunks(len(scaled))]
        return np.concatenate(parts) + self.bias


@dataclass(frozen=True, eq=False)
class Nystrom:
    """Features φ(x) = L⁻¹ k(Z, x) with LL' = K_ZZ, whose dot products approximate the kernel.

    No φ is longer than 1, so float32 holds them well even where K_ZZ is nearly singular.
    """

    centres: np.ndarray
    whitening: np.ndarray
    gamma: float

    @classmethod
    def at(cls, centres: np.ndarray, gamma: float) -> "Nystrom":
        identity = np.eye(len(centres))
        lower = cholesky(rbf(centres, centres, gamma) + JITTER * identity, lower=True)
        return cls(centres, solve_triangular(lower, identity, lower=True).T.copy(), gamma)

    def __call__(self, scaled: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        features: np.ndarray = np.empty((len(scaled), len(self.centres)), dtype)
        for rows in chunks(len(scaled)):
            kernel = rbf(scaled[rows].astype(np.float64), self.centres, self.gamma)
            features[rows] = kernel @ self.whitening
        return features


def balanced_centres(
    scaled: np.ndarray, in_positive_bag: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `count` k-means centres: half of negative bags' instances, half of positive bags'."""
    centres = []
    for side, wanted in ((~in_positive_bag, count // 2), (in_positive_bag, count - count // 2)):
        chosen = rng.permutation(np.flatnonzero(side))[: wanted * _SAMPLES_PER_CENTRE]
        sample = scaled[chosen].astype(np.float64)
        distinct = list({row.tobytes(): row for row in sample}.values())
        if distinct:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "One of the clusters is empty")
                centres.append(kmeans2(sample, np.array(distinct[:wanted]), minit="matrix")[0])
    return np.concatenate(centres)
