"""What the training loop is fed: the batches of each epoch, and their loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from bagwise.data.dataset import TrainingSet
from bagwise.nn.augment import augment
from bagwise.nn.encoders.base import Encoded
from bagwise.nn.network import Network, Output

Batch = TypeVar("Batch")


class Part(NamedTuple, Generic[Batch]):
    """What one forward and backward pass takes. A step's gradient is the sum over its parts.

    Attributes:
        share: Its weight in the step's loss.
        seed: For its dropout and draws, so that it does not matter which process takes it.
        load: Makes the batch. It may run ahead of the step, in another thread.
    """

    share: float
    seed: int
    load: Callable[[], Batch]


@dataclass(kw_only=True)
class Course(ABC, Generic[Batch]):
    """The training of one network.

    Attributes:
        alpha: The weight of the KL term against the cross-entropy; None for the ELBO.
        patience: Epochs without a better validation score before stopping; None to go to the end
            and keep the last weights.
        muon: Update convolutions by Muon, which needs far fewer steps than AdamW.
    """

    data: TrainingSet
    epochs: int
    learning_rate: float
    weight_decay: float
    alpha: float | None = None
    patience: int | None = None
    stop_on: str = "loss"
    muon: bool = False

    @abstractmethod
    def steps(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[Part[Batch]]]:
        """Plan one epoch. Every process plans the same, and takes its turn of each step's parts."""

    @abstractmethod
    def loss(self, network: Network, batch: Batch) -> Tensor: ...

    def rate(self, done: float) -> float:
        """The factor on the learning rate once this share of training is done."""
        return 1.0

    def bag_loss(self, network: Network, output: Output, targets: Tensor) -> Tensor:
        """The negative ELBO a bag, mean CE + KL / bags; or the paper's (1 − α)·CE + α·KL."""
        cross_entropy = output.cross_entropy(targets).mean()
        if self.alpha is None:
            return cross_entropy + network.kl() / len(self.data.targets)
        return (1 - self.alpha) * cross_entropy + self.alpha * network.kl()


class BagBatch(NamedTuple):
    instances: Tensor
    sizes: list[int]
    targets: Tensor


@dataclass(kw_only=True)
class WholeBags(Course[BagBatch]):
    """Each epoch shows every bag once. Bags of images go one at a time, to bound memory."""

    batch_size: int
    max_instances: int | None
    augmentation: Set[str]
    encode: Callable[[Tensor], Encoded]
    extra_loss: Callable[[Output], Tensor | float]

    def steps(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[Part[BagBatch]]]:
        order = rng.permutation(len(self.data.targets))
        batches = np.array_split(order, math.ceil(len(order) / self.batch_size))
        of_images = self.data.bags[0].ndim > 2
        return [
            list(self._parts(bags, len(bags) if of_images else min(len(bags), processes), rng))
            for bags in batches
        ]

    def _parts(
        self, bags: np.ndarray, count: int, rng: np.random.Generator
    ) -> Iterator[Part[BagBatch]]:
        for some in np.array_split(bags, count):
            seed = int(rng.integers(2**31))
            yield Part(len(some) / len(bags), seed, partial(self._load, some, seed))

    def _load(self, bags: np.ndarray, seed: int) -> BagBatch:
        arrays = [self.data.bags[bag] for bag in bags]
        if limit := self.max_instances:
            rng = np.random.default_rng(seed)
            arrays = [bag[np.sort(rng.permutation(len(bag))[:limit])] for bag in arrays]
        return BagBatch(
            torch.from_numpy(np.concatenate(arrays)),
            [len(bag) for bag in arrays],
            torch.from_numpy(self.data.targets[bags]).float(),
        )

    def loss(self, network: Network, batch: BagBatch) -> Tensor:
        features = self.encode(augment(batch.instances, self.augmentation)).features
        output = network.pool(features, batch.sizes)
        return self.bag_loss(network, output, batch.targets) + self.extra_loss(output)
