"""How the layers after a trained encoder learn: on whole scans, which are encoded once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bagwise.nn.network import Network, as_tensor
from bagwise.training.recipes import BagBatch, MicroBatch, Recipe

EPOCHS = 4
_STEPS_PER_EPOCH = 40


@dataclass(kw_only=True)
class PoolingRecipe(Recipe[BagBatch]):
    """Trains attention, GPs and the head. The encoder stays as it is."""

    batch_size: int = 16
    _features: list[np.ndarray] = field(default_factory=list)

    @torch.no_grad()
    def _encode(self, network: Network) -> None:
        encoder = network.encoder.eval()
        self._features = self._features or [
            encoder(network.input_for([bag])).features.cpu().numpy() for bag in self.data.bags
        ]

    def initialize(self, network: Network, rng: np.random.Generator) -> None:
        """A GP starts on each scan's two best slices, which decide it, and on one other."""
        self._encode(network)
        sample = [
            bag[[*bag[:, 0].argsort()[-2:], rng.integers(len(bag))]] for bag in self._features
        ]
        network.eval().start_gps(as_tensor(sample, network))

    def setup(self, network: Network) -> None:
        network.encoder.requires_grad_(False)
        self._encode(network)

    def schedule(self, progress: float) -> float:
        return 0.5 + 0.5 * math.cos(math.pi * progress)

    def plan_epoch(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[MicroBatch[BagBatch]]]:
        scans = len(self.data)
        steps = max(min(scans, _STEPS_PER_EPOCH), scans // self.batch_size)
        return [
            [MicroBatch(1 / processes, seed, partial(self._load, seed)) for seed in step]
            for step in rng.integers(2**31, size=(steps, processes)).tolist()
        ]

    def _load(self, seed: int) -> BagBatch:
        bags = np.random.default_rng(seed).permutation(len(self.data))[: self.batch_size]
        features = [self._features[bag] for bag in bags]
        return BagBatch(
            torch.from_numpy(np.concatenate(features)),
            [len(bag) for bag in features],
            torch.from_numpy(self.data.targets[bags]).float(),
            self.instance_targets(bags),
        )

    def loss(self, network: Network, batch: BagBatch) -> Tensor:
        loss = self.bag_loss(network, network.pool(batch.instances, batch.sizes), batch.targets)
        return loss + self.instance_loss(network, batch.instances, batch)
