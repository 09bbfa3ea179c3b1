"""The one network: encoder, per-instance stage, pooling, per-bag stage, head."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from bagwise.nn.encoders import Encoder
from bagwise.nn.gp import Gaussian, SparseGP
from bagwise.nn.layout import BagLayout
from bagwise.nn.pooling import AdditivePooling, PackedPooling, WeightedPooling

_PADDED_INSTANCES_AT_ONCE = 4096
_GAUSS_HERMITE = np.array(np.polynomial.hermite_e.hermegauss(20))


class Stages(NamedTuple):
    """What follows the encoder. Stages see `(draws, bags, instances, features)`.

    A pooling layer always gets `(bags, instances, features)` and a mask, with the draws among the
    bags. It returns `(bags, features)`, or those and `(bags, instances)` attention logits.
    """

    pooling: nn.Module
    per_instance: Sequence[nn.Module] = ()
    per_bag: Sequence[nn.Module] = ()
    head: nn.Module | None = None


@dataclass(frozen=True)
class NetworkOutput:
    """The distribution of each bag's logits, as weighted draws or quadrature nodes.

    Attributes:
        logits: `(draws, bags, outputs)`; one draw for a network without a GP.
        weights: `(draws, 1, 1)`, summing to 1.
        embeddings: `(bags, features)`, the mean input of the head.
        attention_logits: `(draws, bags, instances)`, −∞ past a bag's end; None without attention.
            Heads or branches take the place of draws.
        pooling_loss: The pooling layer's own term of the loss, as a function of the targets.
    """

    logits: Tensor
    weights: Tensor
    embeddings: Tensor
    attention_logits: Tensor | None
    pooling_loss: Callable[[Tensor], Tensor] | None = None

    def expected(self, values: Tensor) -> Tensor:
        return (self.weights * values).sum(0)

    def predictive_logits(self) -> Tensor:
        """The logit of the expected probability."""
        log_weights = self.weights.log()
        yes, no = ((log_weights + logsigmoid(z)).logsumexp(0) for z in (self.logits, -self.logits))
        return yes - no

    def logit_variances(self) -> Tensor:
        return self.expected((self.logits - self.expected(self.logits)) ** 2)

    def cross_entropy(self, targets: Tensor) -> Tensor:
        """Each bag's expected cross-entropy, summed over its outputs. NaN targets add nothing."""
        known = ~targets.isnan()
        signs = torch.where(targets == 1, 1.0, -1.0)
        return -(self.expected(logsigmoid(signs * self.logits)) * known).sum(-1)

    def mean_cross_entropy(self, targets: Tensor) -> Tensor:
        """`cross_entropy(targets).mean()`, in fewer operations."""
        weights = self.weights * ~targets.isnan() / targets.shape[0]
        known = targets.nan_to_num().to(self.logits.dtype).expand_as(self.logits)
        return binary_cross_entropy_with_logits(self.logits, known, weights, reduction="sum")


class Network(nn.Module):
    """Takes the instances of several bags end to end. Only their features are ever padded.

    Args:
        transform: From one stored bag to the encoder's input, such as stacking neighbouring
            slices. It keeps the number of instances.
    """

    nodes: Tensor

    def __init__(
        self,
        encoder: Encoder,
        stages: Stages,
        transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        super().__init__()
        self.encoder, self.transform = encoder, transform
        self.per_instance = nn.Sequential(*stages.per_instance)
        self.pooling = stages.pooling
        self.per_bag = nn.Sequential(*stages.per_bag)
        self.head = nn.Identity() if stages.head is None else stages.head
        self.register_buffer("nodes", torch.tensor(_GAUSS_HERMITE).float(), persistent=False)
        self.gps = [module for module in self.modules() if isinstance(module, SparseGP)]

    def forward(self, instances: Tensor, sizes: Sequence[int]) -> NetworkOutput:
        return self.pool(self.encoder(instances).features, sizes)

    def input_for(self, bags: Sequence[np.ndarray]) -> Tensor:
        """Stored bags as the encoder takes them: transformed, end to end, and on its device."""
        return as_tensor([self.transform(bag) for bag in bags], self)

    @torch.no_grad()
    def bag_logits(self, bags: Iterable[np.ndarray]) -> np.ndarray:
        """`(bags, outputs)` predictive logits of stored bags."""
        outputs = (self(self.input_for(batch), [*map(len, batch)]) for batch in batched(bags))
        # As lists, since each small tensor that is kept would pin a megabyte of the freed heap.
        rows = [row for output in outputs for row in output.predictive_logits().tolist()]
        return np.array(rows, dtype=np.float32)

    def pool(self, features: Tensor, sizes: Sequence[int]) -> NetworkOutput:
        layout = BagLayout.of_sizes(sizes, features.device)
        if self._pools_rows:
            return self._from_rows(features, layout)
        return self._from_instances(self.per_instance(layout.padded(features)[None]), layout.mask)

    def _keeps_forward_of(self, kind: type[nn.Module]) -> bool:
        """A subclass with a `forward` of its own must be called by that, and by no shortcut."""
        return type(self.pooling).forward is kind.forward

    @property
    def _pools_rows(self) -> bool:
        is_packed = isinstance(self.pooling, PackedPooling) and not self.per_instance
        return is_packed and any(map(self._keeps_forward_of, (PackedPooling, WeightedPooling)))

    def _from_rows(self, rows: Tensor, layout: BagLayout) -> NetworkOutput:
        assert isinstance(self.pooling, PackedPooling)
        pooled, attention_logits, loss = self.pooling.pool(rows, layout)
        return self._from_pooled(pooled[None], attention_logits.transpose(0, 1), loss)

    def _from_instances(self, x: Tensor, mask: Tensor | None) -> NetworkOutput:
        if isinstance(self.pooling, WeightedPooling) and self._keeps_forward_of(WeightedPooling):
            return self._from_pooled(*self.pooling.attend(x, mask))
        real = torch.ones_like(x[..., 0], dtype=torch.bool) if mask is None else mask
        real = real.expand(x.shape[:-1])
        result = self.pooling(x.flatten(0, 1), real.flatten(0, 1))
        pooled, logits = result if isinstance(result, tuple) else (result, None)
        if logits is not None:
            logits = torch.where(real, logits.reshape(real.shape), -torch.inf)
        return self._from_pooled(pooled.unflatten(0, x.shape[:2]), logits)

    def _from_pooled(
        self,
        pooled: Tensor,
        attention_logits: Tensor | None,
        pooling_loss: Callable[[Tensor], Tensor] | None = None,
    ) -> NetworkOutput:
        last = self.per_bag(pooled.unsqueeze(-2))
        if isinstance(last, Gaussian):
            logits, weights = self._quadrature(last)
            last = last.mean
        else:
            logits = self.head(last)
            weights = logits.new_full((len(logits),), 1 / len(logits))
        embeddings = last.mean(0).squeeze(-2)
        return NetworkOutput(
            logits.squeeze(-2), weights.view(-1, 1, 1), embeddings, attention_logits, pooling_loss
        )

    def _quadrature(self, f: Gaussian) -> tuple[Tensor, Tensor]:
        """A linear head keeps each logit Gaussian, so it is integrated instead of sampled."""
        assert isinstance(self.head, nn.Linear)
        deviation = (f.variance @ self.head.weight.square().T).sqrt()
        nodes, weights = self.nodes
        logits = self.head(f.mean) + nodes.view(-1, 1, 1, 1, 1) * deviation
        weights = weights.repeat_interleave(len(f.mean))
        return logits.flatten(0, 1), weights / weights.sum()

    def instance_logits(self, features: Tensor, sizes: Sequence[int]) -> Tensor:
        """`(instances, outputs)`: the logits of each instance as a bag of its own.

        Unlike attention, this compares across bags. Additive pooling gives exact shares instead.
        """
        if self._pools_rows:
            alone_each = BagLayout(features.shape[0], 1, features.device)
            return self._from_rows(features, alone_each).predictive_logits()
        layout = BagLayout.of_sizes(sizes, features.device)
        x, mask = (
            self.per_instance(layout.padded(features)[None]).mean(0, keepdim=True),
            layout.mask,
        )
        real = (0, ...) if mask is None else (0, mask)
        if isinstance(self.pooling, AdditivePooling):
            weights = self.pooling.attend(x, mask)[1].softmax(-1)
            return self.pooling.shares(x, weights, mask)[real].flatten(0, -2)
        alone = x[real].reshape(1, -1, 1, x.shape[-1])
        return self._from_instances(alone, None).predictive_logits()

    def kl(self) -> Tensor | float:
        return sum((gp.kl() for gp in self.gps), 0.0)

    @torch.no_grad()
    def start_gps(self, features: Tensor) -> None:
        """Place each GP's inducing points on what it receives for these instances."""
        hooks = [gp.register_forward_pre_hook(lambda gp, x: gp.start_from(*x)) for gp in self.gps]
        self.pool(features, [1] * len(features))
        for hook in hooks:
            hook.remove()


def batched(bags: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Feature bags in groups that stay small when padded; bags of images one at a time."""
    batch: list[np.ndarray] = []
    longest = 0
    for bag in bags:
        longest = max(longest, len(bag))
        if batch and (bag.ndim > 2 or longest * (len(batch) + 1) > _PADDED_INSTANCES_AT_ONCE):
            yield batch
            batch, longest = [], len(bag)
        batch.append(bag)
    yield batch


def as_tensor(bags: Sequence[np.ndarray], like: torch.nn.Module) -> Tensor:
    """The bags' instances end to end, on the device of a module."""
    instances = bags[0] if len(bags) == 1 and bags[0].flags.writeable else np.concatenate(bags)
    return torch.from_numpy(instances).to(next(chain(like.parameters(), like.buffers())).device)
