"""The two-stage strategy: attention MIL for the features, then a GP on them."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import nn

from bagwise.bags import Bags
from bagwise.data.dataset import TrainingSet
from bagwise.models.base import BagClassifier
from bagwise.models.kernels import Landmarks
from bagwise.models.neural.attention import AttMIL
from bagwise.models.neural.ensemble import as_tensor
from bagwise.models.prediction import ModelOutput
from bagwise.models.registry import make_model, restore_model
from bagwise.models.settings import Count
from bagwise.nn.network import Stages
from bagwise.utils.progress import track
from bagwise.utils.state import State


@dataclass(kw_only=True, eq=False, repr=False)
class TwoStage(AttMIL):
    """2SS (Wu et al. 2021): train Att-MIL, freeze it, and fit a GP to its instances' features.

    Neither stage learns from the validation bags, so the whole is calibrated on them.

    Args:
        second_stage: The GP model. `epochs` also limits DGPMIL's.
        weighted: Multiply each instance's features by its attention ("Aw"), or not ("nAw").
        gp_width: The number of features that the first stage hands on.
        inducing_points: Of the GP. By default 200 for VGPMIL, and DGPMIL's own default.
    """

    name: ClassVar[str] = "2ss"
    takes_several_outputs: ClassVar[bool] = False

    second_stage: Literal["vgpmil", "dgpmil"] = "vgpmil"
    weighted: bool = False
    gp_width: Count = 8
    inducing_points: Landmarks | None = None
    members: Annotated[int, Field(ge=1, le=1)] = 1

    def _stages(self, width: int, outputs: int) -> Stages:
        narrow = self.gp_width
        head = nn.Linear(narrow, outputs)
        return Stages(self._attention(narrow), [nn.Linear(width, narrow)], head=head)

    def _gp(self) -> BagClassifier:
        settings: dict[str, float] = {"random_state": self.random_state}
        if self.second_stage == "vgpmil":
            settings |= {"inducing_points": 200, "length_scale": 2, "variance": 0.5}
        elif self.epochs:
            settings["epochs"] = min(self.epochs, 30)
        if self.inducing_points:
            settings["inducing_points"] = self.inducing_points
        return make_model(self.second_stage, **settings)

    def _fit(self, data: TrainingSet) -> np.ndarray:
        held_out = super()._fit(data)
        bags = track(data.bags, "Computing features", total=len(data.bags))
        features = replace(data, bags=Bags.join(map(self.embed_instances, bags)))
        kept, held = self._splits(data)[0]
        self.gp_ = self._gp().fit_prepared(
            features.take(kept), self.label_encoder_, calibrate=False
        )
        if len(held):
            held_out[held] = [
                answer.logits for answer in self.gp_._infer(features.take(held).features)
            ]
        return held_out

    @torch.no_grad()
    def _first_stage(self, instances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the GP receives for one bag, and the bag's attention."""
        (network,) = self._networks_on_device()
        encoded = network.encoder(as_tensor([self._encoder_input(instances)], network)).features
        logits = network.pool(encoded, [len(encoded)]).attention_logits
        assert logits is not None
        features, attention = network.per_instance(encoded), logits.flatten().softmax(0)
        if self.weighted:
            features = features * attention[:, None]
        return features.cpu().numpy(), attention.cpu().numpy()

    def embed_instances(self, instances: np.ndarray) -> np.ndarray:
        return self._first_stage(instances)[0]

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        firsts = [self._first_stage(bag) for bag in bags]
        answers = self.gp_._infer(Bags.join(features for features, _ in firsts))
        return [
            replace(
                answer,
                attention=attention,
                embedding=features.sum(axis=0) if self.weighted else attention @ features,
                unfamiliar=self.familiarity_.objection(bag) if self.familiarity_ else None,
            )
            for answer, (features, attention), bag in zip(answers, firsts, bags, strict=True)
        ]

    def _learned(self) -> State:
        return super()._learned() | {"gp": self.gp_.state()}

    def _restore(self, learned: State) -> None:
        super()._restore(learned)
        self.gp_ = restore_model(learned["gp"])
