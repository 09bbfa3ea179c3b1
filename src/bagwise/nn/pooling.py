"""Pooling layers: `(..., bags, instances, features)` to `(..., bags, features)`.

Each takes an optional `(bags, instances)` mask that is true for real instances. What the masked
places hold never reaches a result or a gradient. `OverPixels` applies any of them to score maps.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bagwise.nn.layers import Linear, Tanh
from bagwise.nn.layout import BagLayout


def _masked(x: Tensor, mask: Tensor | None, fill: float) -> Tensor:
    return x if mask is None else torch.where(mask.bool().unsqueeze(-1), x, fill)


def _count(x: Tensor, mask: Tensor | None) -> Tensor:
    return x.new_full((1,), x.shape[-2]) if mask is None else mask.sum(-1, keepdim=True).to(x)


def _sum_of_top(x: Tensor, mask: Tensor | None, k: int) -> Tensor:
    # While a model is traced for export, a size is a tensor, which `min` would make a constant.
    size: Any = x.shape[-2]
    count = size.clamp(max=k) if isinstance(size, Tensor) else min(size, k)
    top = _masked(x, mask, -torch.inf).topk(count, dim=-2).values  # type: ignore[arg-type]
    real = torch.arange(top.shape[-2], device=x.device) < _count(x, mask)
    return _masked(top, real, 0).sum(-2)


def _mean_of_top(x: Tensor, mask: Tensor | None, k: int) -> Tensor:
    return _sum_of_top(x, mask, k) / _count(x, mask).clamp(max=k)


class MaxPooling(nn.Module):
    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _masked(x, mask, -torch.inf).amax(-2)


class SumPooling(nn.Module):
    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _masked(x, mask, 0).sum(-2)


class MeanPooling(nn.Module):
    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _masked(x, mask, 0).sum(-2) / _count(x, mask)


class TopKPooling(nn.Module):
    """The mean of the `k` highest scores, or of all where a bag has fewer."""

    def __init__(self, k: int = 3) -> None:
        super().__init__()
        self.k = k

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _mean_of_top(x, mask, self.k)


class LSEPooling(nn.Module):
    """(log Σ exp(r·s) − log n) / r: the mean for small r, the maximum for large.

    Pinheiro and Collobert 2015.
    """

    def __init__(self, r: float = 5.0) -> None:
        super().__init__()
        self.r = r

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        total = _masked(self.r * x, mask, -torch.inf).logsumexp(-2)
        return (total - _count(x, mask).log()) / self.r


class NoisyAndPooling(nn.Module):
    """[σ(a(p̄ − b)) − σ(−ab)] / [σ(a(1 − b)) − σ(−ab)], from probabilities to a probability.

    p̄ is the instances' mean, and the threshold b in [0, 1] is learned for each class.
    Kraus et al. 2016.
    """

    def __init__(self, classes: int = 1, a: float = 10.0) -> None:
        super().__init__()
        self.a = a
        self.mean = MeanPooling()
        self.threshold_logit = nn.Parameter(torch.zeros(classes))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        b = self.threshold_logit.sigmoid()
        floor = torch.sigmoid(-self.a * b)
        rise = torch.sigmoid(self.a * (self.mean(x, mask) - b)) - floor
        return rise / (torch.sigmoid(self.a * (1 - b)) - floor)


class WeldonPooling(nn.Module):
    """The sum of the `k` highest scores and of the `m` lowest. Durand et al. 2016."""

    def __init__(self, k: int = 3, m: int = 3) -> None:
        super().__init__()
        self.k, self.m = k, m

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _sum_of_top(x, mask, self.k) - _sum_of_top(-x, mask, self.m)


class WildcatPooling(nn.Module):
    """The mean of the `k` highest scores plus α times the mean of the `m` lowest.

    Each run of `maps` features is first averaged into one class. Durand et al. 2017.
    """

    def __init__(self, k: int = 3, m: int = 3, alpha: float = 0.6, maps: int = 1) -> None:
        super().__init__()
        self.k, self.m, self.alpha, self.maps = k, m, alpha, maps

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x = x.unflatten(-1, (-1, self.maps)).mean(-1)
        return _mean_of_top(x, mask, self.k) - self.alpha * _mean_of_top(-x, mask, self.m)


class WeightedPooling(nn.Module):
    """Σ softmax(f(h))ᵢ hᵢ, for any `scorer` f from an instance's features to one logit."""

    def __init__(self, scorer: nn.Module) -> None:
        super().__init__()
        self.scorer = scorer

    def attend(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The pooled features, and the `(..., bags, instances)` logits, −∞ where masked."""
        x = _masked(x, mask, 0)
        logits = _masked(self.scorer(x), mask, -torch.inf).squeeze(-1)
        return self._combine(x, logits.softmax(-1), mask), logits

    def _combine(self, x: Tensor, weights: Tensor, mask: Tensor | None) -> Tensor:
        return (weights.unsqueeze(-2) @ x).squeeze(-2)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.attend(x, mask)[0]


class Pooled(NamedTuple):
    """What a `PackedPooling` gives.

    Attributes:
        features: `(bags, features)`.
        attention_logits: `(bags, branches or heads, instances)`, −∞ past a bag's end.
        loss: A further term of the loss, as a function of the `(bags, outputs)` targets.
    """

    features: Tensor
    attention_logits: Tensor
    loss: Callable[[Tensor], Tensor] | None = None


class PackedPooling(nn.Module):
    """A layer whose `pool` takes the instances end to end, so that it spends no work on padding."""

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        raise NotImplementedError

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        bags = x.reshape(-1, *x.shape[-2:])
        real = x.new_ones(1, dtype=torch.bool) if mask is None else mask.bool()
        real = real.expand(x.shape[:-1]).reshape(bags.shape[:-1])
        layout = BagLayout.of_sizes(real.sum(-1).tolist(), x.device)
        return self.pool(bags[real], layout).features.reshape(*x.shape[:-2], -1)


class AttentionPooling(WeightedPooling, PackedPooling):
    """Attention with the logit w'tanh(Vh). Ilse et al. 2018.

    Args:
        branches: Separate vectors w. `pool` gives their pooled features side by side.
    """

    def __init__(self, features: int, units: int = 50, branches: int = 1) -> None:
        hidden = self._hidden_layer(features, units)
        super().__init__(nn.Sequential(*hidden, nn.Linear(units, branches, bias=False)))

    @staticmethod
    def _hidden_layer(features: int, units: int) -> list[nn.Module]:
        return [Linear(features, units), Tanh()]

    def logits(self, rows: Tensor, layout: BagLayout) -> Tensor:
        return layout.padded(self.scorer(rows), -torch.inf).mT

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        logits = self.logits(rows, layout)
        return Pooled((logits.softmax(-1) @ layout.padded(rows)).flatten(1), logits)


class GatedAttentionPooling(AttentionPooling):
    """Attention with the logit w'(tanh(Vh) ⊙ σ(Uh)). Ilse et al. 2018."""

    @staticmethod
    def _hidden_layer(features: int, units: int) -> list[nn.Module]:
        return [Linear(features, 2 * units), _Gate()]


class _Gate(Tanh):
    def forward(self, x: Tensor) -> Tensor:
        value, gate = x.chunk(2, dim=-1)
        return super().forward(value) * gate.sigmoid()


class AdditivePooling(WeightedPooling):
    """Σ predictor(aᵢhᵢ), so each instance's share of the logit is exact. Javed et al. 2022."""

    def __init__(self, scorer: nn.Module, predictor: nn.Module) -> None:
        super().__init__(scorer)
        self.predictor = predictor

    def shares(self, x: Tensor, weights: Tensor, mask: Tensor | None) -> Tensor:
        return _masked(self.predictor(weights.unsqueeze(-1) * x), mask, 0)

    def _combine(self, x: Tensor, weights: Tensor, mask: Tensor | None) -> Tensor:
        return self.shares(x, weights, mask).sum(-2)


class OverPixels(nn.Module):
    """Applies a pooling layer to the pixels of score maps.

    Without a mask, `(maps, classes, *pixels)` gives `(maps, classes)`. With a `(bags, slices)`
    mask, `(bags, slices, classes, *pixels)` is pooled over slices and pixels at once.
    """

    def __init__(self, pooling: nn.Module) -> None:
        super().__init__()
        self.pooling = pooling

    def forward(self, maps: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return self.pooling(maps.flatten(2).mT)
        pixels = maps.flatten(3).mT
        return self.pooling(pixels.flatten(1, 2), mask.repeat_interleave(pixels.shape[2], dim=1))


class OnLogits(nn.Module):
    """Lets a pooling of probabilities, such as Noisy-AND, take and give logits."""

    def __init__(self, pooling: nn.Module) -> None:
        super().__init__()
        self.pooling = pooling

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # Squeezed rather than clipped, so that a confident mistake still has a gradient.
        return (1e-6 + (1 - 2e-6) * self.pooling(_masked(x, mask, 0).sigmoid(), mask)).logit()
