"""The networks of `bleed-net`."""

from typing import Literal

from torch import nn

from bagwise.nn.encoders import ScoreMap, SmallCNN
from bagwise.nn.encoders.evidence import (
    EvidenceAttention,
    EvidenceEncoder,
    LesionEncoder,
    Scores,
    SmoothAlongScan,
)
from bagwise.nn.encoders.resnet import ShallowResNet
from bagwise.nn.gp import SparseGP
from bagwise.nn.network import Network, Stages
from bagwise.nn.pooling import MaxPooling, WeightedPooling
from bagwise.tasks.hemorrhage.simulation.bleeds import SUBTYPES
from bagwise.tasks.hemorrhage.simulation.crops import with_neighbours

Backbone = Literal["small", "resnet"]

_SMALL_LAYERS = [(16, 2, 1), (32, 2, 1), (32, 1, 1), (64, 2, 1), (64, 1, 1), (64, 1, 2)]


def lesion_encoder(
    backbone: Backbone, windows: int, outputs: int, judged_slices: int | None = None
) -> LesionEncoder:
    channels = 3 * windows
    cnn = ShallowResNet(channels) if backbone == "resnet" else SmallCNN(channels, _SMALL_LAYERS)
    return LesionEncoder(cnn, channels, outputs, len(SUBTYPES), judged_slices)


def bleed_network(encoder: LesionEncoder, outputs: int, inducing_points: int) -> Network:
    """With `inducing_points`, a GP on all the pooled features corrects the pooled scores."""
    last: nn.Module = Scores()
    if inducing_points:
        last = SparseGP(encoder.width, outputs, inducing_points, mean=last)
    stages = Stages(WeightedPooling(EvidenceAttention()), per_bag=[last], head=_identity(outputs))
    return Network(encoder, stages, with_neighbours)


def format_1_network(windows: int, outputs: int, inducing_points: int) -> Network:
    """As model files of format 1 hold it: it pools the highest cells, and draws no outlines."""
    cnn = SmallCNN(3 * windows, _SMALL_LAYERS)
    encoder = EvidenceEncoder(cnn, ScoreMap(cnn.width, outputs, MaxPooling()), outputs)
    per_bag = [SparseGP(outputs, outputs, inducing_points)] if inducing_points else []
    pooling = WeightedPooling(EvidenceAttention())
    stages = Stages(pooling, [SmoothAlongScan()], per_bag, _identity(outputs))
    return Network(encoder, stages, with_neighbours)


def _identity(width: int) -> nn.Linear:
    head = nn.Linear(width, width)
    nn.init.eye_(head.weight)
    nn.init.zeros_(head.bias)
    return head
