"""Pooling layers that add a loss of their own to the bag's: CLAM, DSMIL and DTFD-MIL.

Targets are `(bags, outputs)` of 0, 1 and NaN. An unknown target adds nothing to a loss.
"""

import math
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from bagwise.nn.layout import BagLayout
from bagwise.nn.pooling import AttentionPooling, PackedPooling, Pooled

Distillation = Literal["afs", "max", "maxmin"]


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return softplus(torch.where(targets == 1, -logits, logits)) * ~targets.isnan()


class CLAMPooling(PackedPooling):
    """Attention whose extremes train an instance classifier for each class (Lu et al. 2021).

    For a bag's own class, the `k` most attended instances count as positive and the `k` least as
    negative, under the smooth SVM loss log(1 + exp(1 − margin)). One output makes two classes,
    absent and present. Several outputs are one class each.

    Args:
        attention: With one branch, or with one for each class.
        weight: Of the instance loss, against the bag's cross-entropy.
        subtyping: The classes exclude one another, so the `k` most attended instances also count
            as negative for the other classes.
    """

    def __init__(
        self,
        attention: AttentionPooling,
        width: int,
        outputs: int,
        *,
        k: int = 8,
        weight: float = 3 / 7,
        subtyping: bool = False,
    ) -> None:
        super().__init__()
        self.attention, self.outputs = attention, outputs
        self.k, self.weight, self.subtyping = k, weight, subtyping
        self.margins = nn.Linear(width, max(2, outputs))

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        features, logits, _ = self.attention.pool(rows, layout)
        loss = partial(self._instance_loss, rows, layout, logits.detach())
        return Pooled(features, logits[:, -self.outputs :], loss)

    def _instance_loss(
        self, rows: Tensor, layout: BagLayout, logits: Tensor, targets: Tensor
    ) -> Tensor:
        classes = torch.cat([1 - targets, targets], dim=1) if self.outputs == 1 else targets
        # In a small bag, no instance may be among both the most and the least attended.
        counts, k = (layout.sizes // 2).clamp(max=self.k), min(self.k, layout.longest)
        ends = torch.stack([logits, torch.where(logits.isinf(), logits, -logits)]).topk(k).indices
        numbers = layout.padded(torch.arange(len(rows), device=rows.device), 0)
        chosen = numbers[None, :, None].take_along_dim(ends, dim=-1)
        features = rows.index_select(0, chosen.flatten()).view(*chosen.shape, -1)
        most, least = (features * self.margins.weight[:, None]).sum(-1) + self.margins.bias[:, None]
        inside, outside = classes == 1, (classes == 0) & self.subtyping
        losses = inside[..., None] * (softplus(1 - most) + softplus(1 + least)) / 2
        losses = losses + outside[..., None] * softplus(1 + most)
        counted = torch.arange(k, device=rows.device) < counts[:, None]
        terms = (counts * (inside | outside).sum(-1)).clamp(min=1)
        return self.weight * ((losses.sum(1) * counted).sum(-1) / terms).mean()


class BranchHead(nn.Module):
    """A linear score of each branch's own features. One output is the difference of two scores."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.outputs, self.scores = outputs, nn.Linear(width, max(2, outputs))

    def forward(self, x: Tensor) -> Tensor:
        weight = self.scores.weight
        scores = (x.unflatten(-1, weight.shape) * weight).sum(-1) + self.scores.bias
        return scores[..., 1:] - scores[..., :1] if self.outputs == 1 else scores


class DualStreamPooling(PackedPooling):
    """For each output, attention by likeness to its highest-scoring instance (Li et al. 2021).

    It gives each output's pooled features, and then each output's highest score, as
    `DualStreamHead` takes them. Its own loss is the cross-entropy of the highest scores.
    """

    def __init__(self, width: int, outputs: int, units: int = 128) -> None:
        super().__init__()
        self.scores, self.query = nn.Linear(width, outputs), nn.Linear(width, units)

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        x = layout.padded(rows)
        with torch.no_grad():
            best = layout.masked(self.scores(x).mT).argmax(-1)
        starts = layout.longest * torch.arange(layout.count, device=x.device)[:, None]
        critical = x.flatten(0, 1).index_select(0, (starts + best).flatten()).view(*best.shape, -1)
        highest = (critical * self.scores.weight).sum(-1) + self.scores.bias
        # q_i'q_m is h_i'W'q_m plus a constant, so no other instance's query is ever computed.
        direction = self.query(critical) @ self.query.weight / math.sqrt(self.query.out_features)
        logits = layout.masked((x @ direction.mT).mT)
        features = torch.cat([(logits.softmax(-1) @ x).flatten(1), highest], dim=1)
        return Pooled(features, logits, lambda y: _cross_entropy(highest, y).sum(-1).mean())


class DualStreamHead(nn.Module):
    """The mean of the pooled features' score and the highest instance score."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.scores = nn.Linear(outputs * width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        pooled, highest = x.split([self.scores.in_features, self.scores.out_features], dim=-1)
        return (self.scores(pooled) + highest) / 2


class DoubleTierPooling(PackedPooling):
    """Attention within pseudo-bags, and then over what is distilled from them (Zhang et al. 2022).

    Training deals a bag's instances out at random. Prediction deals them out in the order of
    their attention, so it is repeatable and ignores the order of the bag. Its own loss is the
    cross-entropy of the pseudo-bags, which take their bag's label.

    Args:
        distill: What a pseudo-bag hands on: its pooled features ("afs"), its most positive
            instance ("max"), or that and its least positive ("maxmin").
    """

    def __init__(
        self,
        first: AttentionPooling,
        second: AttentionPooling,
        width: int,
        outputs: int,
        *,
        pseudo_bags: int = 5,
        distill: Distillation = "afs",
    ) -> None:
        super().__init__()
        self.first, self.second, self.scores = first, second, nn.Linear(width, outputs)
        self.pseudo_bags, self.distill = pseudo_bags, distill

    def pool(self, rows: Tensor, layout: BagLayout) -> Pooled:
        x, logits = layout.padded(rows), self.first.logits(rows, layout)
        if self.training and layout.count == 1:
            ranks = torch.randperm(layout.longest, device=x.device)
        else:
            keys = layout.masked(torch.rand_like(logits)) if self.training else logits.detach()
            ranks = keys.argsort(descending=True).argsort()
        count = self.pseudo_bags if layout.is_traced else min(self.pseudo_bags, layout.longest)
        numbers = torch.arange(count, device=x.device)
        filled = numbers < layout.sizes[:, None]
        # A bag with fewer instances than pseudo-bags repeats its last. `filled` leaves those out.
        dealt = ranks % self.pseudo_bags == numbers.minimum(layout.sizes[:, None] - 1)[..., None]
        within = torch.where(dealt, logits, -torch.inf)
        weights = within.softmax(-1)
        pooled = weights @ x
        distilled, real = pooled, filled
        if self.distill != "afs":
            distilled = self._extremes(x, weights, within.isfinite())
            real = filled.repeat(1, 1 + (self.distill == "maxmin"))
        second = torch.where(real[:, None], self.second.scorer(distilled).mT, -torch.inf)

        def loss(targets: Tensor) -> Tensor:
            losses = _cross_entropy(self.scores(pooled), targets[:, None]).sum(-1)
            return ((losses * filled).sum(-1) / filled.sum(-1)).mean()

        return Pooled((second.softmax(-1) @ distilled).squeeze(1), logits, loss)

    def _extremes(self, x: Tensor, weights: Tensor, members: Tensor) -> Tensor:
        """An instance's evidence is its share of the pseudo-bag's logit, a_i w'h_i (Grad-CAM)."""
        with torch.no_grad():
            evidence = weights * (x @ self.scores.weight.T).amax(-1)[:, None]
            signed = [evidence, -evidence] if self.distill == "maxmin" else [evidence]
            chosen = [torch.where(members, values, -torch.inf).argmax(-1) for values in signed]
        return x.gather(1, torch.cat(chosen, dim=1)[..., None].expand(-1, -1, x.shape[-1]))
