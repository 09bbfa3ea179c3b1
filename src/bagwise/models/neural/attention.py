"""The published attention models, each as the stages that follow the encoder.

In the equations, h_i are instance i's features and a = softmax(w'tanh(V h)) is the attention.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bagwise.models.neural.bleeds.paper_models import PaperModel
from bagwise.models.neural.settings import AttentionSettings, KLSettings
from bagwise.models.neural.staged import StagedClassifier
from bagwise.models.settings import Count, NonNegative, Settings
from bagwise.nn import pooling
from bagwise.nn.gp import Draws, SparseGP
from bagwise.nn.network import NetworkOutput, Stages


class AttMIL(AttentionSettings, PaperModel):
    """Attention-based MIL (Ilse et al. 2018): a bag's logit is head(Σ a_i h_i).

    Example:
        >>> AttMIL(gated=True, epochs=20).fit(bags, y).explain(bags[0]).attention
    """

    name = "att-mil"

    def _stages(self, width: int, outputs: int) -> Stages:
        return Stages(self._attention(width), head=nn.Linear(width, outputs))


class SmoothAtt(AttentionSettings, StagedClassifier):
    """Smooth attention (Wu et al. 2023): attention MIL whose neighbouring instances agree.

    The loss gains `smoothing` · Σ(fᵢ − fᵢ₊₁)² over the attention logits f.

    Args:
        smoothing: The weight of that penalty.
    """

    name = "smooth-att"

    smoothing: NonNegative = 0.01

    def _stages(self, width: int, outputs: int) -> Stages:
        return Stages(self._attention(width), head=nn.Linear(width, outputs))

    def _penalty(self, output: NetworkOutput) -> Tensor:
        logits = output.attention_logits
        assert logits is not None
        real = logits.isfinite()
        steps = torch.where(real, logits, 0).diff() * real[..., 1:]
        return self.smoothing * steps.square().sum(-1).mean()


class Additive(AttentionSettings, StagedClassifier):
    """Additive MIL (Javed et al. 2022): a bag's logit is Σ head(a_i h_i), in exact shares."""

    name = "additive"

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


class _GPSettings(Settings):
    """A sparse GP on projected features.

    Args:
        inducing_points: The points that summarise each GP.
        gp_width: The features that go into a GP, and come out of it.
    """

    inducing_points: Annotated[int, Field(ge=2, le=2000)] = 100
    gp_width: Count = 8

    def _gp(self) -> SparseGP:
        return SparseGP(self.gp_width, self.gp_width, self.inducing_points)


class AttGP(_GPSettings, KLSettings, AttentionSettings, PaperModel):
    """E2E-Att-GP (Pérez-Cano et al.): a bag's logit is head(GP(W Σ a_i h_i))."""

    name = "att-gp"

    def _stages(self, width: int, outputs: int) -> Stages:
        per_bag = [nn.Linear(width, self.gp_width), self._gp()]
        head = nn.Linear(self.gp_width, outputs)
        return Stages(self._attention(width), per_bag=per_bag, head=head)


class GPAtt(_GPSettings, KLSettings, AttentionSettings, PaperModel):
    """E2E-GP-Att (Pérez-Cano et al.): a bag's logit is head(Σ a_i GP(W h_i)), over GP draws."""

    name = "gp-att"

    def _stages(self, width: int, outputs: int) -> Stages:
        latent = self.gp_width
        stage = [nn.Linear(width, latent), self._gp(), Draws(latent), nn.Linear(latent, latent)]
        return Stages(self._attention(latent), stage, head=nn.Linear(latent, outputs))


class AttDGP(_GPSettings, KLSettings, AttentionSettings, StagedClassifier):
    """E2E-Att-GP (Pérez-Cano et al.) with a deep GP: head(GP(… GP(W Σ a_i h_i))).

    Each layer takes draws from the one before (Salimbeni and Deisenroth 2017).

    Args:
        depth: The number of GP layers.
    """

    name = "att-dgp"

    depth: Annotated[int, Field(ge=2, le=8)] = 2

    def _stages(self, width: int, outputs: int) -> Stages:
        per_bag: list[nn.Module] = [nn.Linear(width, self.gp_width), self._gp()]
        for layer in range(1, self.depth):
            per_bag += [Draws(self.gp_width, stream=layer), self._gp()]
        head = nn.Linear(self.gp_width, outputs)
        return Stages(self._attention(width), per_bag=per_bag, head=head)


class AGP(KLSettings, StagedClassifier):
    """Attention by a GP (Schmidt et al. 2023): a bag's logit is head(Σ softmax(f)_i h_i).

    The attention logits f are drawn from a scalar GP on a 32-unit sigmoid layer.

    Args:
        inducing_points: The points that summarise the GP.
    """

    name = "agp"

    inducing_points: Annotated[int, Field(ge=2, le=2000)] = 64

    def _stages(self, width: int, outputs: int) -> Stages:
        gp = SparseGP(32, 1, self.inducing_points, mean="linear")
        scorer = nn.Sequential(nn.Linear(width, 32), nn.Sigmoid(), gp, Draws(1))
        return Stages(pooling.WeightedPooling(scorer), head=nn.Linear(width, outputs))
