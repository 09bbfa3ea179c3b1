"""What every encoder is, and the encoder of feature bags."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from bagwise.nn.dropout import Dropout
from bagwise.nn.layers import Linear

_USUAL_BATCH_ROWS = 64
_VALUES_IN_CACHE = 2**17


class Encoded(NamedTuple):
    """`features` is `(instances, width)`; `maps` is `(instances, outputs, *pixels)` logits."""

    features: Tensor
    maps: Tensor | None = None


class Encoder(nn.Module):
    """From `(instances, ...)` to `Encoded`, whose features have `width` columns."""

    width: int

    def start_from(self, sample: Tensor) -> None:
        """Measure whatever statistics the encoder needs on instances of many training bags."""

    def following(self, first: Encoded, instances: Tensor) -> Encoded:
        """As a later member of an ensemble, which may save work by what the first one found."""
        return self(instances)

    def embed(self, instances: Tensor) -> Tensor:
        """`(instances, features)` for other models to learn from."""
        return self(instances).features


class FeatureEncoder(Encoder):
    """Standardises features, then applies one hidden layer unless `width` is 0."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, width: int, dropout: float) -> None:
        super().__init__()
        self.width = width or features
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.hidden = Linear(features, width) if width else None
        self.dropout = Dropout(dropout)

    def start_from(self, sample: Tensor) -> None:
        deviation, mean = torch.std_mean(sample, dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_(torch.where(deviation > 1e-6 * mean.abs() + 1e-20, 1 / deviation, 1.0))

    def forward(self, x: Tensor) -> Encoded:
        return self.of_standardised(self.for_training(x) if self.training else self.standardised(x))

    def standardised(self, x: Tensor, *, out: Tensor | None = None) -> Tensor:
        # A feature that was almost constant in training can lie hundreds of deviations out.
        return torch.sub(x, self.mean, out=out).mul_(self.scale).clamp_(-5, 5)

    def for_training(self, x: Tensor, *, in_place: bool = False) -> Tensor:
        """`standardised`, and in bfloat16 if the hidden layer would take a usual batch in it."""
        if x.requires_grad or not (self.hidden and self.hidden.is_mixed(_USUAL_BATCH_ROWS)):
            return self.standardised(x, out=x if in_place else None)
        rounded, rows = torch.empty_like(x, dtype=torch.bfloat16), _VALUES_IN_CACHE // x.shape[1]
        for some, place in zip(x.split(rows or 1), rounded.split(rows or 1), strict=True):
            place.copy_(self.standardised(some))
        return rounded

    def of_standardised(self, x: Tensor) -> Encoded:
        hidden, dropout = self.hidden, self.dropout
        return Encoded(dropout(x) if hidden is None else hidden.rectified(x, dropout))
