"""Gaussian-process MIL with closed-form variational updates."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import sgemv, ssyrk, strmm
from scipy.special import expit

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.classical.counting import instance_weights
from bagwise.models.kernels import Landmarks, Nystrom, Scaling, balanced_centres, chunks
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count, Positive
from bagwise.utils.progress import track

Strictness = Annotated[float, Field(gt=1, allow_inf_nan=False)]
FIRST_BELIEF = 0.05
_INTERCEPT_VARIANCE = 10.0


class VGPMIL(BagClassifier):
    """A sparse GP over instances, for bags that are positive when any instance is.

    Haußmann et al. 2017. With A = K_ZZ⁻¹ K_ZX and θ(ξ) = tanh(ξ/2) / 2ξ, one sweep is

        S = (K_ZZ⁻¹ + A diag θ(ξ) A')⁻¹     m = S A (π − ½)     ξ_n² = E[f_n²]
        π_n = σ(a_n'm + log H · (2T_b − 1)(1 − the largest other π of the bag))

    Args:
        inducing_points: The number of k-means centres Z.
        length_scale: Of the RBF kernel on standardised features. By default √features.
        variance: Of the kernel. By default features / 8, and at least 1, so that f may be as steep
            along one feature however many there are.
        intercept: Add a constant to the kernel. Without it, f returns to 0 far from the data, so
            any unusual instance gives its bag a probability of one half.
        balance_bags: Let no bag weigh more than twice the median bag.
        strictness: H: the odds that a bag's label is the largest of its instances' labels.
        sweeps: The number of updates.
        gamma_prior: (α, β) for G-VGPMIL (Castro-Macías et al. 2024): θ(ξ) = α / (β + ξ²/2).
    """

    name = "vgpmil"
    stored: ClassVar = {
        "scaling_": Scaling,
        "basis_": Nystrom,
        "weights_": np.ndarray,
        "root_": np.ndarray,
    }

    inducing_points: Landmarks = 100
    length_scale: Positive | None = None
    variance: Positive | None = None
    intercept: bool = True
    balance_bags: bool = True
    strictness: Strictness = 100.0
    sweeps: Count = 20
    gamma_prior: tuple[Positive, Positive] | None = None

    def _fit(self, data: Dataset) -> None:
        bags = data.features
        self.scaling_ = Scaling.fit(bags.instances)
        scaled = self.scaling_(bags.instances, np.float32)
        rng = np.random.default_rng(self.random_state)
        centres = balanced_centres(scaled, data.positive[bags.owners], self.inducing_points, rng)
        squared_scale = self.length_scale**2 if self.length_scale else self.scaling_.width
        self.basis_ = Nystrom.at(centres, 1 / (2 * squared_scale))
        features, residual = self._features(scaled, np.float32)
        shares = instance_weights(bags) if self.balance_bags else 1.0
        beliefs, xi = np.full(len(features), FIRST_BELIEF), np.ones(len(features))
        for _ in track(range(self.sweeps), "Fitting the GP"):
            self._update_posterior(features, shares * self._theta(xi), shares * (beliefs - 0.5))
            mean, variance = self._training_moments(features)
            xi = np.sqrt(mean**2 + variance + residual)
            beliefs = updated_beliefs(mean, beliefs, bags, data.positive, self.strictness)

    def _theta(self, xi: np.ndarray) -> np.ndarray:
        if self.gamma_prior:
            alpha, beta = self.gamma_prior
            return alpha / (beta + xi**2 / 2)
        return np.tanh(xi / 2) / (2 * xi)

    @property
    def _variance(self) -> float:
        return self.variance or max(1.0, self.scaling_.width / 8)

    def _features(self, scaled: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray]:
        """φ, and the prior variance that the inducing points leave unexplained."""
        count = len(self.basis_.centres)
        features: np.ndarray = np.empty((len(scaled), count + self.intercept), dtype)
        features[:, count:] = np.sqrt(_INTERCEPT_VARIANCE / self._variance)
        residual: np.ndarray = np.empty(len(scaled), dtype)
        for rows in chunks(len(scaled)):
            features[rows, :count] = local = self.basis_(scaled[rows], dtype)
            residual[rows] = np.maximum(1 - np.einsum("ij,ij->i", local, local), 0)
        return features, self._variance * residual

    def _update_posterior(
        self, features: np.ndarray, theta: np.ndarray, centred: np.ndarray
    ) -> None:
        """The same update for w in f = φ'w, whose covariance is `root_ @ root_.T`.

        Symmetric and triangular float32 products take a quarter of the time of general float64
        ones. Their sums over chunks are float64, so the error does not grow with the data.
        """
        identity = np.eye(features.shape[1])
        precision, pull = identity / self._variance, np.zeros(len(identity))
        weights, centred = np.sqrt(theta).astype(np.float32), centred.astype(np.float32)
        for rows in chunks(len(features)):
            precision += ssyrk(1, (features[rows] * weights[rows, None]).T)
            pull += sgemv(1, features[rows].T, centred[rows])
        self.root_ = solve_triangular(cholesky(precision), identity)
        self.weights_ = self.root_ @ (pull @ self.root_)

    def _training_moments(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = np.empty(len(features)), np.empty(len(features))
        weights, root = self.weights_.astype(np.float32), np.asfortranarray(self.root_, np.float32)
        for rows in chunks(len(features)):
            mean[rows] = sgemv(1, features[rows].T, weights, trans=True)
            projected = strmm(1, root, features[rows].T, trans_a=True)
            variance[rows] = np.einsum("ij,ij->j", projected, projected)
        return mean, variance

    def latent(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and variance of each instance's logit."""
        mean, variance = np.empty(len(instances)), np.empty(len(instances))
        for rows in chunks(len(instances)):
            features, residual = self._features(self.scaling_(instances[rows]), np.float64)
            mean[rows] = features @ self.weights_
            variance[rows] = ((features @ self.root_) ** 2).sum(axis=1) + residual
        return mean, variance

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        return outputs_by_maximum(bags, *self.latent(bags.instances))


def updated_beliefs(
    logits: np.ndarray, beliefs: np.ndarray, bags: Bags, positive: np.ndarray, strictness: float
) -> np.ndarray:
    """The new π of every instance, from its logit and the previous π of the rest of its bag."""
    starts, owners = bags.offsets[:-1], bags.owners
    largest = np.maximum.reduceat(beliefs, starts)[owners]
    leads = beliefs == largest
    runner_up = np.maximum.reduceat(np.where(leads, 0, beliefs), starts)[owners]
    leads_alone = leads & (np.bincount(owners, leads) == 1)[owners]
    others = np.where(leads_alone, runner_up, largest)
    return expit(logits + np.log(strictness) * np.where(positive, 1, -1)[owners] * (1 - others))


def outputs_by_maximum(bags: Bags, mean: np.ndarray, variance: np.ndarray) -> list[ModelOutput]:
    """A bag is as likely as its likeliest instance; E[σ(f)] is the probit approximation."""
    logits = bags.split(mean / np.sqrt(1 + np.pi * variance / 8))
    return [
        ModelOutput(logits=z.max(keepdims=True), scores=expit(z), logit_std=stds[z.argmax()])
        for z, stds in zip(logits, bags.split(np.sqrt(variance)), strict=True)
    ]
