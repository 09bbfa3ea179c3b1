"""Neural models that give each instance a score, and pool the scores by a fixed rule."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from bagwise.errors import BagwiseError
from bagwise.models.neural.staged import Composed
from bagwise.models.settings import Count, NonNegative, Positive
from bagwise.nn import pooling
from bagwise.nn.encoders.base import Encoder, ImageEncoder, ScoreMap, SmallCNN
from bagwise.nn.network import Network, Stages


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
        outputs = self.label_encoder_.count
        return ImageEncoder(cnn, ScoreMap(cnn.width, outputs, self._map_rule(outputs)), outputs)

    def _map_rule(self, outputs: int) -> nn.Module:
        """The rule for one score an output."""
        return self._rule(outputs)

    def _network(self) -> Network:
        if not self.pool_pixels:
            return super()._network()
        if self._encoder_kind != "small":
            raise BagwiseError("pool_pixels needs images and encoder=small.")
        return Network(self._encoder(), Stages(self._map_rule(self.label_encoder_.count)))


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
    """The mean of the `k` highest instance scores.

    Args:
        k: How many; a smaller bag gives all that it has.
    """

    name: ClassVar[str] = "top-k"

    k: Count = 3

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.TopKPooling(self.k)


@dataclass(kw_only=True, eq=False, repr=False)
class LSEMIL(_ScorePooling):
    """The log-sum-exp of the instance scores, with the sharpness `r`.

    Args:
        r: Near 0 it gives the mean, and when large the maximum.
    """

    name: ClassVar[str] = "lse"

    r: Positive = 5.0

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.LSEPooling(self.r)


@dataclass(kw_only=True, eq=False, repr=False)
class NoisyAndMIL(_ScorePooling):
    """Positive once the mean instance probability passes a learned threshold, with the slope `a`.

    Args:
        a: How steeply the bag's probability rises at the threshold.
    """

    name: ClassVar[str] = "noisy-and"

    a: Positive = 10.0

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.OnLogits(pooling.NoisyAndPooling(outputs, self.a))


@dataclass(kw_only=True, eq=False, repr=False)
class Weldon(_ScorePooling):
    """The sum of the `k` highest and the `m` lowest instance scores.

    Args:
        k: How many of the highest scores count.
        m: How many of the lowest.
    """

    name: ClassVar[str] = "weldon"

    k: Count = 3
    m: Count = 3

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.WeldonPooling(self.k, self.m)


@dataclass(kw_only=True, eq=False, repr=False)
class Wildcat(_ScorePooling):
    """The mean of the `k` highest scores plus `low_weight` times that of the `m` lowest.

    Args:
        k: How many of the highest scores count.
        m: How many of the lowest.
        low_weight: The weight of the lowest scores' mean.
        maps: Each score is the mean of this many.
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
