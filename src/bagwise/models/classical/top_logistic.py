"""Logistic regression on each bag's best instances."""

from typing import ClassVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.classical.counting import mean_of_top, top_instances
from bagwise.models.kernels import Expansion, Scaling
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count, Positive

_STEPS = 50


class TopLogistic(BagClassifier):
    """A bag's logit is the mean of the k largest of w'x + b, on standardised features.

    The loss has local minima, so the fit starts from the convex one on the bags' means. New
    values are clipped to the training range: a rare feature can lie hundreds of deviations out.

    Args:
        k: The number of instances that count.
        prior_scale: The standard deviation of a logit under the Gaussian prior on w.
    """

    name = "top-logistic"
    stored: ClassVar = {"scaling_": Scaling, "function_": Expansion, "range_": np.ndarray}

    k: Count = 1
    prior_scale: Positive = 3.0

    def _fit(self, data: Dataset) -> None:
        bags = data.features
        self.scaling_ = Scaling.fit(bags.instances)
        scaled = self.scaling_(bags.instances, np.float32)
        self.range_ = np.array([scaled.min(axis=0), scaled.max(axis=0)])
        means = np.array([bag.mean(axis=0) for bag in bags.split(scaled)])
        precision = self.scaling_.width / self.prior_scale**2

        def top_means(weights: np.ndarray) -> np.ndarray:
            top = top_instances(scaled @ weights.astype(np.float32), bags, self.k)
            counts = np.minimum(bags.sizes, self.k)
            return np.add.reduceat(scaled[top], counts.cumsum() - counts) / counts[:, None]

        def loss(parameters: np.ndarray, on_top: bool) -> tuple[float, np.ndarray]:
            weights = parameters[:-1]
            rows = top_means(weights) if on_top else means
            logits = rows @ weights + parameters[-1]
            errors = expit(logits) - data.positive
            fit = np.sum(np.logaddexp(0, logits) - data.positive * logits)
            gradient = np.append(errors @ rows + precision * weights, errors.sum())
            return fit + precision * weights @ weights / 2, gradient

        parameters = np.zeros(scaled.shape[1] + 1)
        for on_top in (False, True):
            limits = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "ftol": 1e-5}
            parameters = minimize(
                loss, parameters, (on_top,), "L-BFGS-B", jac=True, options=limits
            ).x
        self.function_ = Expansion(None, parameters[:-1], float(parameters[-1]), 0.0)

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        logits = self.function_(self.scaling_(bags.instances).clip(*self.range_))
        pairs = zip(mean_of_top(logits, bags, self.k)[:, None], bags.split(logits), strict=True)
        return [ModelOutput(logits=logit, scores=expit(z)) for logit, z in pairs]
