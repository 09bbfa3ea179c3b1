"""Training recipes: how a network starts, the batches of each epoch, and their loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.data.slice_labels import InstanceTargets
from bagwise.nn.augment import augment
from bagwise.nn.encoders import FeatureEncoder
from bagwise.nn.network import Network, NetworkOutput, as_tensor
from bagwise.training.instance_loss import InstanceLoss

Batch = TypeVar("Batch")

_PADDED_INSTANCES_AT_ONCE = 8192
_MOST_INSTANCES_READ = 500_000


class MicroBatch(NamedTuple, Generic[Batch]):
    """What one forward and backward pass takes. A step sums the gradients of its micro-batches.

    Attributes:
        weight: Its share of the step's loss.
        seed: For its dropout and draws, so that it does not matter which process takes it.
        load: Makes the batch, a named tuple. It may run ahead of the step, in another thread.
    """

    weight: float
    seed: int
    load: Callable[[], Batch]


class BagBatch(NamedTuple):
    instances: Tensor
    sizes: list[int]
    targets: Tensor
    instance_targets: Sequence[InstanceTargets] = ()


@dataclass(kw_only=True)
class Recipe(ABC, Generic[Batch]):
    """The training of one network. A subclass implements `plan_epoch` and `loss`.

    An epoch must depend on nothing but the network and its `rng`, because the recipe is made anew
    after an interruption, and for each epoch in a worker process.

    Attributes:
        data: The training bags. They are the recipe's own copy, which it may change.
        kl_weight: α in (1 − α)·CE + α·KL; None for the ELBO.
        patience: Epochs without a better `monitor` before stopping; None to go to the end and
            keep the last weights.
        min_epochs: Early stopping neither stops before this epoch, nor goes back beyond it.
        monitor: The validation metric that early stopping watches.
        muon: Update convolutions by Muon, which needs far fewer steps than AdamW.
    """

    data: Dataset
    epochs: int
    learning_rate: float
    weight_decay: float
    kl_weight: float | None = None
    patience: int | None = None
    min_epochs: int = 1
    monitor: Literal["loss", "auc"] = "loss"
    muon: bool = False

    @abstractmethod
    def plan_epoch(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[MicroBatch[Batch]]]:
        """The steps of one epoch. Every process plans the same, and takes its turn in each step."""

    @abstractmethod
    def loss(self, network: Network, batch: Batch) -> Tensor: ...

    def initialize(self, network: Network, rng: np.random.Generator) -> None:
        """Fit the scales and inducing points of a new network to instances of many bags."""
        of_features = len(self.data.bags.instance_shape) == 1
        wanted = 4096 if of_features else 96
        chosen = rng.permutation(len(self.data))[: wanted // 4]
        if of_features:
            # Each bag is read whole for its few instances, so fewer are taken of slides.
            is_affordable = self.data.bags.sizes[chosen].cumsum() <= _MOST_INSTANCES_READ
            chosen = chosen[: max(32, int(is_affordable.sum()))]
        bags = (network.transform(self.data.bags[bag]) for bag in chosen)
        per_bag = -(-wanted // len(chosen))
        sample = np.concatenate([bag[rng.permutation(len(bag))[:per_bag]] for bag in bags])
        rng.shuffle(sample)
        instances = as_tensor([sample], network)
        network.encoder.start_from(instances)
        if network.gps:
            with torch.no_grad():
                network.eval().start_gps(network.encoder(instances).features)

    def setup(self, network: Network) -> None:
        """Called before the first epoch, once the network has its initial or resumed weights."""

    def schedule(self, progress: float) -> float:
        """The factor on the learning rate once this share of training is done."""
        return 1.0

    @property
    def prefers_workers(self) -> bool:
        """Whether an ensemble is quicker with each network in a worker process of its own."""
        return False

    def instance_targets(self, bags: np.ndarray) -> list[InstanceTargets]:
        """For each of these bags, or none if there are no slice labels."""
        return [self.data.instance_targets(bag) for bag in bags] if self.data.slice_labels else []

    def instance_loss(self, network: Network, features: Tensor, batch: BagBatch) -> Tensor | float:
        """What slice labels add to the loss. They speak of the first output: any finding."""
        if not batch.instance_targets:
            return 0.0
        logits = network.instance_logits(features, batch.sizes)[:, 0]
        return self._instance_loss(logits, batch.instance_targets)

    @cached_property
    def _instance_loss(self) -> InstanceLoss:
        return InstanceLoss.balanced_for(self.data)

    @property
    def reads_files(self) -> bool:
        """Whether loading a batch waits for the disk, so that reading ahead pays on a CPU too."""
        return False

    def bag_loss(self, network: Network, output: NetworkOutput, targets: Tensor) -> Tensor:
        """The negative ELBO per bag, mean CE + KL / bags; or (1 − α)·CE + α·KL."""
        cross_entropy = output.mean_cross_entropy(targets)
        if output.pooling_loss:
            cross_entropy = cross_entropy + output.pooling_loss(targets)
        if self.kl_weight is None:
            return cross_entropy + network.kl() / len(self.data) if network.gps else cross_entropy
        return (1 - self.kl_weight) * cross_entropy + self.kl_weight * network.kl()


@dataclass(kw_only=True)
class WholeBagRecipe(Recipe[BagBatch]):
    """Each epoch shows every bag once. Large bags go one at a time, to bound memory.

    Attributes:
        max_instances: Train on a random sample of this many instances per bag.
        augmentation: The kinds of random change that `augment` applies.
        penalty: A further term of the loss.
    """

    batch_size: int
    max_instances: int | None = None
    augmentation: Set[str] = frozenset()
    penalty: Callable[[NetworkOutput], Tensor | float] | None = None
    _standardised_as: torch.dtype | None = field(default=None, init=False)

    def setup(self, network: Network) -> None:
        """Features in memory are standardised once, in place of at every step."""
        encoder, bags = network.encoder, self.data.bags
        in_place = isinstance(bags, Bags) and network.transform is np.asarray
        if in_place and isinstance(encoder, FeatureEncoder) and encoder.mean.is_cpu:
            ready = encoder.for_training(
                torch.from_numpy(self.data.features.instances), in_place=True
            )
            # NumPy has no bfloat16, so it holds those values' bits.
            stored = ready.view(torch.int16) if ready.dtype == torch.bfloat16 else ready
            self.data = replace(self.data, bags=Bags(stored.numpy(), self.data.features.offsets))
            self._standardised_as = ready.dtype

    def plan_epoch(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[MicroBatch[BagBatch]]]:
        order = rng.permutation(len(self.data))
        batches = np.array_split(order, math.ceil(len(order) / self.batch_size))
        return [list(self._split(network, bags, processes, rng)) for bags in batches]

    @property
    def reads_files(self) -> bool:
        return not self.data.scans and not isinstance(self.data.bags, Bags)

    def _split(
        self, network: Network, bags: np.ndarray, processes: int, rng: np.random.Generator
    ) -> Iterator[MicroBatch[BagBatch]]:
        count = len(bags)
        if len(self.data.bags.instance_shape) == 1:
            longest = int(self.data.bags.sizes[bags].max())
            longest = min(longest, self.max_instances or longest)
            at_once = max(1, _PADDED_INSTANCES_AT_ONCE // longest)
            count = min(count, max(processes, math.ceil(count / at_once)))
        for some in np.array_split(bags, count):
            seed = int(rng.integers(2**31))
            yield MicroBatch(len(some) / len(bags), seed, partial(self._load, network, some, seed))

    def _load(self, network: Network, bags: np.ndarray, seed: int) -> BagBatch:
        loaded = (network.transform(self.data.bags[bag]) for bag in bags)
        labelled = self.instance_targets(bags)
        if limit := self.max_instances:
            rng = np.random.default_rng(seed)
            samples = [np.sort(rng.permutation(n)[:limit]) for n in self.data.bags.sizes[bags]]
            loaded = (bag[sample] for bag, sample in zip(loaded, samples, strict=True))
            labelled = list(map(InstanceTargets.take, labelled, samples))
        arrays = list(loaded)
        is_own_copy = (self.reads_files or self._standardised_as) and len(arrays) == 1
        return BagBatch(
            torch.from_numpy(arrays[0] if is_own_copy else np.concatenate(arrays)),
            [len(bag) for bag in arrays],
            torch.from_numpy(self.data.targets[bags]).float(),
            labelled,
        )

    def loss(self, network: Network, batch: BagBatch) -> Tensor:
        instances, encoder = batch.instances, network.encoder
        if not isinstance(encoder, FeatureEncoder):
            features = encoder(augment(instances, self.augmentation)).features
        elif self._standardised_as:
            features = encoder.of_standardised(instances.view(self._standardised_as)).features
        else:
            features = encoder(instances).features
        output = network.pool(features, batch.sizes)
        loss = self.bag_loss(network, output, batch.targets)
        penalty = self.penalty(output) if self.penalty else 0.0
        for term in (self.instance_loss(network, features, batch), penalty):
            if isinstance(term, Tensor):
                loss = loss + term
        return loss
