"""Deep Gaussian-process MIL."""

from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import binary_cross_entropy_with_logits

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.gp.vgpmil import Strictness, outputs_by_maximum, updated_beliefs
from bagwise.models.kernels import Landmarks, Scaling, chunks
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count, Positive
from bagwise.nn.gp import DeepGP
from bagwise.nn.weights import Weights, load_weights, weights_of
from bagwise.training.devices import private_rng, seed_torch
from bagwise.utils.progress import track

_FEWEST_STEPS_AN_EPOCH = 4
_PAIRS_OF_FIXED_DRAWS = 4


class DGPMIL(BagClassifier):
    """VGPMIL with a deep GP in place of the single one (López-Pérez et al. 2022).

    Each epoch maximises mean_n[π_n E log σ(f_n) + (1 − π_n) E log σ(−f_n)] − ΣKL / N with Adam,
    and then updates π once, as VGPMIL does. π starts at the bag's label.

    Args:
        hidden: The width of each hidden layer.
        inducing_points: For each output of each layer.
        batch_size: Instances per step. A small set is cut into at least four batches.
        samples: Draws through the layers at each step.
        strictness: H: the odds that a bag's label is the largest of its instances' labels.
    """

    name = "dgpmil"
    stored: ClassVar = {"scaling_": Scaling, "weights_": dict}

    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] | Count = 3
    inducing_points: Landmarks = 32
    epochs: Count = 30
    learning_rate: Positive = 0.02
    batch_size: Count = 512
    samples: Count = 4
    strictness: Strictness = 100.0

    def _new_process(self) -> DeepGP:
        hidden = [self.hidden] if isinstance(self.hidden, int) else self.hidden
        with private_rng():
            seed_torch(self.random_state, torch.device("cpu"))
            return DeepGP(self.instance_shape_[0], hidden, self.inducing_points)

    def _fit(self, data: Dataset) -> None:
        bags = data.features
        self.scaling_ = Scaling.fit(bags.instances)
        x = torch.from_numpy(self.scaling_(bags.instances, np.float32))
        generator = torch.Generator().manual_seed(self.random_state)
        process = self._new_process()
        process.start_from(x[torch.randperm(len(x), generator=generator)[:4096]])
        optimiser = torch.optim.Adam(process.parameters(), self.learning_rate)
        size = min(self.batch_size, -(-len(x) // _FEWEST_STEPS_AN_EPOCH))
        beliefs, logits = data.positive[bags.owners].astype(float), torch.empty(len(x))
        for _ in track(range(self.epochs), "Fitting the deep GP"):
            targets = torch.from_numpy(beliefs).float()
            for batch in torch.randperm(len(x), generator=generator).split(size):
                shape = (self.samples, len(batch), process.noise_width + 1)
                noise = torch.randn(shape, generator=generator)
                f = process(x[batch], noise[..., 1:])
                draws = f.mean + f.variance.sqrt() * noise[..., 0]
                misfit = binary_cross_entropy_with_logits(draws, targets[batch].expand_as(draws))
                optimiser.zero_grad()
                (misfit + process.kl() / len(x)).backward()
                optimiser.step()
                # E log σ(f) − E log σ(−f) = E f, so the epoch's own passes give what π needs.
                logits[batch] = f.mean.detach().mean(0)
            beliefs = updated_beliefs(logits.numpy(), beliefs, bags, data.positive, self.strictness)
        self.weights_ = weights_of(process)

    @property
    def weights_(self) -> Weights:
        """Setting them builds `process_`, in float64 for prediction."""
        return weights_of(self.process_)

    @weights_.setter
    def weights_(self, weights: Weights) -> None:
        self.process_ = self._new_process().double().requires_grad_(False)
        load_weights(self.process_, weights)

    @torch.no_grad()
    def latent(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each instance's logit, over the same fixed draws for all."""
        half = np.random.RandomState(0).randn(_PAIRS_OF_FIXED_DRAWS, 1, self.process_.noise_width)
        noise = torch.from_numpy(np.concatenate([half, -half]) / np.sqrt((half**2).mean(axis=0)))
        mean, variance = np.empty(len(instances)), np.empty(len(instances))
        for rows in chunks(len(instances)):
            f = self.process_(torch.from_numpy(self.scaling_(instances[rows])), noise)
            mean[rows] = f.mean.mean(0).numpy()
            variance[rows] = (f.variance.mean(0) + f.mean.var(0, correction=0)).numpy()
        return mean, variance

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        return outputs_by_maximum(bags, *self.latent(bags.instances))
