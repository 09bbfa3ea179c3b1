"""Neural models that give each instance a score, and pool the scores by a fixed rule.

In the equations, s_i is instance i's score and n is the size of the bag.
"""

from abc import ABC, abstractmethod

from torch import nn

from bagwise.models.neural.staged import StagedClassifier
from bagwise.models.settings import Count, NonNegative, Positive, Settings
from bagwise.nn import pooling
from bagwise.nn.network import Stages


class _ScorePooling(Settings, ABC):
    """Each instance gets a score, and a fixed rule pools the scores.

    Args:
        pool_pixels: Score each pixel instead, and pool by the same rule over pixels and then over
            instances. This gives heat maps, and needs the small encoder.
    """

    pool_pixels: bool = False

    @abstractmethod
    def _rule(self, outputs: int) -> nn.Module:
        """The pooling of one score per instance and output."""

    def _stages(self, width: int, outputs: int) -> Stages:
        return Stages(self._rule(outputs), [nn.Linear(width, outputs)])

    def _pixel_pooling(self, outputs: int) -> nn.Module | None:
        return self._rule(outputs) if self.pool_pixels else None


class MaxMIL(_ScorePooling, StagedClassifier):
    """Max pooling (Oquab et al. 2015): a bag's logit is max_i s_i."""

    name = "max"

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.MaxPooling()


class MeanMIL(_ScorePooling, StagedClassifier):
    """Global average pooling (Lin et al. 2014): a bag's logit is Σ s_i / n."""

    name = "mean"

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.MeanPooling()


class SumMIL(_ScorePooling, StagedClassifier):
    """Sum pooling (Hering 2017): a bag's logit is Σ s_i."""

    name = "sum"

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.SumPooling()


class TopKMIL(_ScorePooling, StagedClassifier):
    """Top-k pooling (Li and Vasconcelos 2015): a bag's logit is Σ_top-k s_i / k.

    Args:
        k: How many; a smaller bag gives all that it has.
    """

    name = "top-k"

    k: Count = 3

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.TopKPooling(self.k)


class LSEMIL(_ScorePooling, StagedClassifier):
    """Log-sum-exp pooling (Pinheiro and Collobert 2015): (log Σ exp(r s_i) − log n) / r.

    Args:
        r: Near 0 it gives the mean, and when large the maximum.
    """

    name = "lse"

    r: Positive = 5.0

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.LSEPooling(self.r)


class NoisyAndMIL(_ScorePooling, StagedClassifier):
    """Noisy-AND pooling (Kraus et al. 2016): positive once enough of the instances are.

    A bag's probability is [σ(a(p̄ − b)) − σ(−ab)] / [σ(a(1 − b)) − σ(−ab)], where p̄ is the mean of
    σ(s_i) and the threshold b is learned.

    Args:
        a: How steeply the bag's probability rises at the threshold.
    """

    name = "noisy-and"

    a: Positive = 10.0

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.OnLogits(pooling.NoisyAndPooling(outputs, self.a))


class Weldon(_ScorePooling, StagedClassifier):
    """WELDON (Durand et al. 2016): a bag's logit is Σ_top-k s_i + Σ_bottom-m s_i.

    Args:
        k: How many of the highest scores count.
        m: How many of the lowest.
    """

    name = "weldon"

    k: Count = 3
    m: Count = 3

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.WeldonPooling(self.k, self.m)


class Wildcat(_ScorePooling, StagedClassifier):
    """WILDCAT (Durand et al. 2017): a bag's logit is Σ_top-k s_i / k + α Σ_bottom-m s_i / m.

    Args:
        k: How many of the highest scores count.
        m: How many of the lowest.
        alpha: The weight of the lowest scores' mean.
        maps: Each score is the mean of this many.
    """

    name = "wildcat"

    k: Count = 3
    m: Count = 3
    alpha: NonNegative = 0.6
    maps: Count = 4

    def _rule(self, outputs: int) -> nn.Module:
        return pooling.WildcatPooling(self.k, self.m, self.alpha)

    def _stages(self, width: int, outputs: int) -> Stages:
        rule = pooling.WildcatPooling(self.k, self.m, self.alpha, self.maps)
        return Stages(rule, [nn.Linear(width, outputs * self.maps)])
