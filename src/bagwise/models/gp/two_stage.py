"""The two-stage strategy: attention MIL for the features, then a GP on them."""

from dataclasses import replace
from typing import ClassVar, Literal, cast

import numpy as np
import torch
from torch import nn

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.kernels import Landmarks
from bagwise.models.neural.settings import AttentionSettings, TrainingSettings, WholeBagSettings
from bagwise.models.neural.staged import StagedClassifier
from bagwise.models.prediction import ModelOutput
from bagwise.models.registry import make_model
from bagwise.models.settings import Count
from bagwise.models.warm_start import initial_model, initial_path
from bagwise.nn.network import Stages
from bagwise.tasks.base import Task
from bagwise.utils.progress import track

_MOST_GP_INSTANCES = 250_000


class _FirstStage(AttentionSettings, StagedClassifier):
    """Attention MIL with a narrow layer, whose output is what the GP receives."""

    name = "2ss"
    # The class of the whole model, which may be a user's. An annotation would make it a setting.
    _part_of = cast("type[TwoStage] | None", None)

    gp_width: Count = 8

    def _stages(self, width: int, outputs: int) -> Stages:
        narrow = self.gp_width
        head = nn.Linear(narrow, outputs)
        return Stages(self._attention(narrow), [nn.Linear(width, narrow)], head=head)

    def _member_count(self) -> int:
        return 1

    def _initial_model(self) -> "_FirstStage | None":
        path = initial_path(self.init)
        source = initial_model(path, self._part_of or TwoStage) if path else None
        return source.first_stage_ if isinstance(source, TwoStage) else None

    @torch.no_grad()
    def features_and_attention(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (network,) = self._networks_on_device()
        encoded = network.encoder(network.input_for([self._network_input(instances)])).features
        logits = network.pool(encoded, [len(encoded)]).attention_logits
        assert logits is not None
        features, attention = network.per_instance(encoded), logits.flatten().softmax(0)
        return features.cpu().numpy(), attention.cpu().numpy()


class TwoStage(AttentionSettings, WholeBagSettings, TrainingSettings, BagClassifier):
    """2SS (Wu et al. 2021): train attention MIL, freeze it, and fit a GP to its features.

    A bag's probability is max_i σ(f(W h_i)) for the GP f. Neither stage learns from the validation
    bags, so the whole is calibrated on them. The fitted stages are `first_stage_` and `gp_`.

    Args:
        second_stage: The GP model. `epochs` also limits DGPMIL's.
        weighted: Multiply each instance's features by its attention ("Aw"), or not ("nAw").
        gp_width: The number of features that the first stage hands on.
        inducing_points: Of the GP. By default 200 for VGPMIL, and DGPMIL's own default.
    """

    name = "2ss"
    takes_images = True
    validates_itself = True
    takes_slice_labels = True
    stored: ClassVar = {"first_stage_": _FirstStage, "gp_": BagClassifier, "history_": list}

    second_stage: Literal["vgpmil", "dgpmil"] = "vgpmil"
    weighted: bool = False
    gp_width: Count = 8
    inducing_points: Landmarks | None = None

    def _new_first_stage(self) -> _FirstStage:
        shared = _FirstStage().get_params().keys()
        stage = _FirstStage(**{k: v for k, v in self.checked_params().items() if k in shared})
        stage._part_of = type(self)
        return stage

    def _new_gp(self) -> BagClassifier:
        settings: dict[str, float] = {"random_state": self.random_state}
        if self.second_stage == "vgpmil":
            settings |= {"inducing_points": 200, "length_scale": 2, "variance": 0.5}
            settings |= {"intercept": False, "balance_bags": False}
        elif self.epochs:
            settings["epochs"] = min(self.epochs, 30)
        if self.inducing_points:
            settings["inducing_points"] = self.inducing_points
        return make_model(self.second_stage, **settings)

    def _unfitted_task(self) -> Task:
        return self._new_first_stage()._unfitted_task()

    def _task_settings(self) -> dict[str, object]:
        return self._new_first_stage()._task_settings()

    def _fit(self, data: Dataset) -> np.ndarray:
        self.first_stage_ = self._new_first_stage().fit_uncalibrated(data)
        self._adopt(self.first_stage_)
        self.history_ = self.first_stage_.history_
        assert self.first_stage_.held_out_ is not None
        held_out = self.first_stage_.held_out_.copy()
        is_held = ~np.isnan(held_out[:, 0])
        training = data.take(np.flatnonzero(~np.isin(data.groups, data.groups[is_held])))
        most = int(training.bags.sizes.max())
        if training.bags.sizes.sum() > _MOST_GP_INSTANCES:
            most = max(2, _MOST_GP_INSTANCES // len(training))
            self.notes_.append(f"The GP learns from a sample of {most:,} instances per bag.")
        bags = track(training.bags, "Computing features", total=len(training))
        features = Bags.join(_sample(*self._gp_input(bag), most) for bag in bags)
        training = replace(training, bags=features, scans=[], task=None, feature_names=None)
        self.gp_ = self._new_gp().fit_uncalibrated(training)
        if is_held.any():
            held_out[is_held] = self._logits_of(data, np.flatnonzero(is_held))
        return held_out

    def _gp_input(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the GP receives for one bag, and the bag's attention."""
        features, attention = self.first_stage_.features_and_attention(instances)
        return features * attention[:, None] if self.weighted else features, attention

    def embed_instances(self, instances: np.ndarray) -> np.ndarray:
        return self._gp_input(instances)[0]

    def _ood_warning(self, bag: np.ndarray) -> str | None:
        return self.first_stage_._ood_warning(bag)

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        inputs = [self._gp_input(bag) for bag in bags]
        outputs = self.gp_._infer(Bags.join(features for features, _ in inputs))
        return [
            replace(
                output,
                attention=attention,
                embedding=features.sum(axis=0) if self.weighted else attention @ features,
            )
            for output, (features, attention) in zip(outputs, inputs, strict=True)
        ]


def _sample(features: np.ndarray, attention: np.ndarray, most: int) -> np.ndarray:
    """Half are the most attended instances, and half are spread evenly over the other ranks."""
    if len(features) <= most:
        return features
    top = most // 2
    ranks = np.r_[:top, np.linspace(top, len(features) - 1, most - top).astype(int)]
    return features[np.sort(np.argsort(-attention, kind="stable")[ranks])]
