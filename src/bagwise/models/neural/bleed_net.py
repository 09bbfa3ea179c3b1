"""The default model of the hemorrhage task."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from torch import nn

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.io.window import Window
from bagwise.models.neural.base import NeuralClassifier
from bagwise.models.neural.bleed_recipe import SCANS_PER_EPOCH, BleedRecipe
from bagwise.models.neural.settings import KLSettings
from bagwise.models.settings import Count, NonNegative
from bagwise.nn.encoders import ScoreMap, SmallCNN
from bagwise.nn.encoders.evidence import EvidenceAttention, EvidenceEncoder, SmoothAlongScan
from bagwise.nn.gp import SparseGP
from bagwise.nn.network import Network, Stages
from bagwise.nn.pooling import TopKPooling, WeightedPooling
from bagwise.tasks.base import Task
from bagwise.tasks.hemorrhage.crops import with_neighbours
from bagwise.tasks.hemorrhage.task import Hemorrhage

_LAYERS = [(16, 2, 1), (32, 2, 1), (32, 1, 1), (64, 2, 1), (64, 1, 1), (64, 1, 2)]
_MEASURED_WINDOW = Window(40, 120)


class BleedNet(KLSettings, NeuralClassifier):
    """A score map of each slice among its neighbours, attention over the slices, and a GP.

    A scan's logit is head(GP(Σ a_i s_i)), where s_i is the highest cell of slice i's score map and
    a = softmax(β s). The attention and the GP follow Pérez-Cano et al.

    It learns what blood looks like from bleeds painted into the negative scans, and from the
    likeliest places in the positive ones. Training runs to its end, with no early stopping.

    Args:
        steps_per_scan: An epoch takes this many steps for each of its scans, of which it has at
            most 64. Unset, `epochs` is 8 and grows with larger cohorts.
        simulate: Paint bleeds and look-alikes into crops of negative scans.
        gp: Pass the pooled evidence through a GP.
        inducing_points: Of that GP.
    """

    name = "bleed-net"
    not_inherited: ClassVar[set[str]] = {"steps_per_scan", "simulate"}

    task: Literal["hemorrhage"] = "hemorrhage"
    members: Count = 4
    weight_decay: NonNegative = 0.05
    steps_per_scan: Count = 6
    simulate: bool = True
    gp: bool = True
    inducing_points: Count = 16

    def task_for(self, scans: Sequence[Scan]) -> Task:
        task = super().task_for(scans)
        if isinstance(task, Hemorrhage) and not task.windows:
            raise BagwiseError(
                "bleed-net must know which CT window these pictures show. Name it with "
                "--image-window LEVEL/WIDTH, such as 40/80."
            )
        return task

    def _task_settings(self) -> dict[str, Any]:
        defaults = {} if self.init else {"image_size": 256, "default_windows": (_MEASURED_WINDOW,)}
        return defaults | super()._task_settings()

    def _fit(self, data: Dataset) -> np.ndarray:
        if self.task_ is None:
            raise BagwiseError("bleed-net needs head CT scans. For feature bags, choose auto.")
        if np.isnan(data.targets[:, 0]).all():
            raise BagwiseError(
                "bleed-net must know which class has no hemorrhage. Call it none, normal or 0."
            )
        return super()._fit(data)

    def _build_network(self, outputs: int, member: int) -> Network:
        cnn = SmallCNN(3 * self.instance_shape_[0], _LAYERS)
        score_map = ScoreMap(cnn.width, outputs, TopKPooling(3))
        head = nn.Linear(outputs, outputs)
        nn.init.constant_(score_map.score.bias, -3)
        nn.init.eye_(head.weight)
        nn.init.zeros_(head.bias)
        per_bag = [SparseGP(outputs, outputs, self.inducing_points)] if self.gp else []
        stages = Stages(WeightedPooling(EvidenceAttention()), [SmoothAlongScan()], per_bag, head)
        return Network(EvidenceEncoder(cnn, score_map, outputs), stages, with_neighbours)

    def _recipe(self, member: int, data: Dataset) -> BleedRecipe:
        assert isinstance(data.task, Hemorrhage)
        assert data.task.windows
        passes = len(data) / SCANS_PER_EPOCH
        return BleedRecipe(
            data=data,
            epochs=self.epochs or round(max(8, 8 * math.sqrt(passes), 2 * passes)),
            learning_rate=self.learning_rate or (2e-3 if self.init else 8e-3),
            weight_decay=self.weight_decay,
            kl_weight=self.alpha,
            muon=True,
            windows=data.task.windows,
            steps_per_scan=self.steps_per_scan,
            simulate=self.simulate,
        )
