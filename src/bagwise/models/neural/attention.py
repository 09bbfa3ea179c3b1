"""The published attention models, each as the stages that follow the encoder."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from bagwise.models.neural.staged import Composed
from bagwise.models.settings import Count, NonNegative
from bagwise.nn import pooling
from bagwise.nn.gp import Draws, SparseGP
from bagwise.nn.network import Output, Stages


@dataclass(kw_only=True, eq=False, repr=False)
class _Attending(Composed):
    """Pools by learned attention.

    Args:
        attention_units: The width of the attention network's hidden layer.
        gated: Multiply that layer by a sigmoid gate.
    """

    attention_units: Count = 50
    gated: bool = False

    def _attention(self, width: int) -> pooling.WeightedPooling:
        kind = pooling.GatedAttentionPooling if self.gated else pooling.AttentionPooling
        return kind(width, self.attention_units)


class AttMIL(_Attending):
    """Attention pooling and a linear head."""

    name: ClassVar[str] = "att-mil"

    def _stages(self, width: int, outputs: int) -> Stages:
        return Stages(self._attention(width), head=nn.Linear(width, outputs))


@dataclass(kw_only=True, eq=False, repr=False)
class SmoothAtt(AttMIL):
    """Att-MIL with `smoothing` · Σ(fᵢ − fᵢ₊₁)² over neighbouring attention logits in the loss.

    Args:
        smoothing: The weight of that penalty.
    """

    name: ClassVar[str] = "smooth-att"

    smoothing: NonNegative = 0.01

    def _extra_loss(self, output: Output) -> Tensor:
        logits = output.attention_logits
        assert logits is not None
        real = logits.isfinite()
        steps = torch.where(real, logits, 0).diff() * real[..., 1:]
        return self.smoothing * steps.square().sum(-1).mean()


class Additive(_Attending):
    """A bag's logit is the sum of its attention-weighted instances' own logits."""

    name: ClassVar[str] = "additive"

    def _stages(self, width: int, outputs: int) -> Stages:
        # Without biases, an instance that gets no attention adds nothing, however many there are.
        predictor = nn.Sequential(
            nn.Linear(width, 32, bias=False), nn.ReLU(), nn.Linear(32, outputs, bias=False)
        )
        return Stages(
            pooling.AdditivePooling(self._attention(width).scorer, predictor),
            per_bag=[_Offset(outputs)],
        )


class _Offset(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias


@dataclass(kw_only=True, eq=False, repr=False)
class _WithGP(_Attending):
    """Has a sparse GP on projected features.

    Args:
        inducing_points: The points that summarise each GP.
        gp_width: The features that go into a GP, and come out of it.
    """

    inducing_points: Annotated[int, Field(ge=2, le=2000)] = 100
    gp_width: Count = 8

    def _gp(self) -> SparseGP:
        return SparseGP(self.gp_width, self.gp_width, self.inducing_points)


class AttGP(_WithGP):
    """E2E-Att-GP: attention pooling, then a GP on each bag's projected features."""

    name: ClassVar[str] = "att-gp"

    def _stages(self, width: int, outputs: int) -> Stages:
        per_bag = [nn.Linear(width, self.gp_width), self._gp()]
        head = nn.Linear(self.gp_width, outputs)
        return Stages(self._attention(width), per_bag=per_bag, head=head)


class GPAtt(_WithGP):
    """E2E-GP-Att: a GP on each instance's projected features, then attention over its draws."""

    name: ClassVar[str] = "gp-att"

    def _stages(self, width: int, outputs: int) -> Stages:
        latent = self.gp_width
        stage = [nn.Linear(width, latent), self._gp(), Draws(latent), nn.Linear(latent, latent)]
        return Stages(self._attention(latent), stage, head=nn.Linear(latent, outputs))


@dataclass(kw_only=True, eq=False, repr=False)
class AttDGP(_WithGP):
    """E2E-Att-GP with `depth` GP layers, sampled from one to the next.

    Args:
        depth: The number of GP layers.
    """

    name: ClassVar[str] = "att-dgp"

    depth: Annotated[int, Field(ge=2, le=8)] = 2

    def _stages(self, width: int, outputs: int) -> Stages:
        per_bag: list[nn.Module] = [nn.Linear(width, self.gp_width), self._gp()]
        for layer in range(1, self.depth):
            per_bag += [Draws(self.gp_width, stream=layer), self._gp()]
        head = nn.Linear(self.gp_width, outputs)
        return Stages(self._attention(width), per_bag=per_bag, head=head)


@dataclass(kw_only=True, eq=False, repr=False)
class AGP(Composed):
    """A scalar GP on a 32-unit sigmoid layer gives the attention logits.

    Args:
        inducing_points: The points that summarise the GP.
    """

    name: ClassVar[str] = "agp"

    inducing_points: Annotated[int, Field(ge=2, le=2000)] = 64

    def _stages(self, width: int, outputs: int) -> Stages:
        gp = SparseGP(32, 1, self.inducing_points, mean="linear")
        scorer = nn.Sequential(nn.Linear(width, 32), nn.Sigmoid(), gp, Draws(1))
        return Stages(pooling.WeightedPooling(scorer), head=nn.Linear(width, outputs))
