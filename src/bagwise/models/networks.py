"""The published neural models, each as the stages that follow the encoder."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from bagwise.errors import BagwiseError
from bagwise.models.composed import Composed
from bagwise.models.settings import Count, NonNegative, Positive
from bagwise.nn import pooling
from bagwise.nn.encoders import Encoder, ImageEncoder, ScoreMap, SmallCNN
from bagwise.nn.gp import Draws, SparseGP
from bagwise.nn.network import Network, Output, Stages


@dataclass(kw_only=True, eq=False, repr=False)
class _Attending(Composed):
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
    """Att-MIL with `smoothing` · Σ(fᵢ − fᵢ₊₁)² over neighbouring attention logits in the loss."""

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
    """E2E-Att-GP with `depth` GP layers, sampled from one to the next."""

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
    """A scalar GP on a 32-unit sigmoid layer gives the attention logits."""

    name: ClassVar[str] = "agp"

    inducing_points: Annotated[int, Field(ge=2, le=2000)] = 64

    def _stages(self, width: int, outputs: int) -> Stages:
        gp = SparseGP(32, 1, self.inducing_points, mean="linear")
        scorer = nn.Sequential(nn.Linear(width, 32), nn.Sigmoid(), gp, Draws(1))
        return Stages(pooling.WeightedPooling(scorer), head=nn.Linear(width, outputs))


@dataclass(kw_only=True, eq=False, repr=False)
class _ScorePooling(Composed):
    """Each instance gets a score, and a fixed rule pools the scores.

    Args:
        pool_pixels: Score each pixel instead, and pool by the same rule over pixels and then over
            instances. This gives heat maps, and needs the small encoder.
    """

    pool_pixels: bool = False

    @abstractmethod
    def _rule(self, outputs: int) -> nn.Module: ...

    def _scores_for(self, outputs: int) -> int:
        return outputs

    def _stages(self, width: int, outputs: int) -> Stages:
        return Stages(self._rule(outputs), [nn.Linear(width, self._scores_for(outputs))])

    def _small_encoder(self, cnn: SmallCNN) -> Encoder:
        if not self.pool_pixels:
            return super()._small_encoder(cnn)
        outputs = self.outputs_.count
        return ImageEncoder(cnn, ScoreMap(cnn.width, outputs, self._map_rule(outputs)), outputs)

    def _map_rule(self, outputs: int) -> nn.Module:
        """The rule for one score an output."""
        return self._rule(outputs)

    def _network(self) -> Network:
        if not self.pool_pixels:
            return super()._network()
        if self._encoder_kind != "small":
            raise BagwiseError("pool_pixels needs images and encoder=small.")
        return Network(self._encoder(), Stages(self._map_rule(self.outputs_.count)))


class MaxMIL(_ScorePooling):
    """The highest instance score."""

    name: ClassVar[str] = "max"

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.MaxPooling()


class MeanMIL(_ScorePooling):
    """The mean instance score."""

    name: ClassVar[str] = "mean"

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.MeanPooling()


class SumMIL(_ScorePooling):
    """The sum of the instance scores."""

    name: ClassVar[str] = "sum"

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.SumPooling()


@dataclass(kw_only=True, eq=False, repr=False)
class TopKMIL(_ScorePooling):
    """The mean of the `k` highest instance scores."""

    name: ClassVar[str] = "top-k"

    k: Count = 3

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.TopKPooling(self.k)


@dataclass(kw_only=True, eq=False, repr=False)
class LSEMIL(_ScorePooling):
    """The log-sum-exp of the instance scores, with the sharpness `r`."""

    name: ClassVar[str] = "lse"

    r: Positive = 5.0

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.LSEPooling(self.r)


@dataclass(kw_only=True, eq=False, repr=False)
class NoisyAndMIL(_ScorePooling):
    """Positive once the mean instance probability passes a learned threshold, with the slope `a`."""

    name: ClassVar[str] = "noisy-and"

    a: Positive = 10.0

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.OnLogits(pooling.NoisyAndPooling(outputs, self.a))


@dataclass(kw_only=True, eq=False, repr=False)
class Weldon(_ScorePooling):
    """The sum of the `k` highest and the `m` lowest instance scores."""

    name: ClassVar[str] = "weldon"

    k: Count = 3
    m: Count = 3

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.WeldonPooling(self.k, self.m)


@dataclass(kw_only=True, eq=False, repr=False)
class Wildcat(_ScorePooling):
    """The mean of the `k` highest scores plus `low_weight` times that of the `m` lowest.

    A score is the mean of `maps` scores.
    """

    name: ClassVar[str] = "wildcat"

    k: Count = 3
    m: Count = 3
    low_weight: NonNegative = 0.6
    maps: Count = 4

    def _scores_for(self, outputs: int) -> int:
        return outputs * self.maps

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.WildcatPooling(self.k, self.m, self.low_weight, self.maps)

    def _map_rule(self, outputs: int) -> nn.Module:
        return pooling.WildcatPooling(self.k, self.m, self.low_weight)
