"""The default model of the hemorrhage task."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from pydantic import BeforeValidator, Field

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.io.window import Window
from bagwise.models.model_file import STARTER
from bagwise.models.neural.base import NeuralClassifier
from bagwise.models.neural.bleeds import pooling_recipe, start
from bagwise.models.neural.bleeds.agreement import agreeing
from bagwise.models.neural.bleeds.networks import (
    Backbone,
    bleed_network,
    format_1_network,
    lesion_encoder,
)
from bagwise.models.neural.bleeds.pooling_recipe import PoolingRecipe
from bagwise.models.neural.bleeds.recipe import SCANS_PER_EPOCH, BleedRecipe
from bagwise.models.neural.settings import KLSettings
from bagwise.models.prediction import ModelOutput, Predictions
from bagwise.models.settings import Count, NonNegative
from bagwise.models.warm_start import initial_model, initial_path
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights
from bagwise.tasks.base import Task
from bagwise.tasks.hemorrhage.task import Hemorrhage

_MEASURED_WINDOW = Window(40, 120)
_LEARNING_RATES = {"small": 0.014, "resnet": 1e-3}
_EPOCHS, _EPOCHS_FROM_ANOTHER_MODEL = {"small": 10, "resnet": 6}, 4

Backbones = Annotated[
    tuple[Backbone, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value.split("+") if isinstance(value, str) else value),
]


class WithLesionEncoders(NeuralClassifier):
    """A model whose networks begin with a `LesionEncoder` if `backbones_` names one for each."""

    # The backbones come first, since the networks are built from them.
    stored: ClassVar = {"backbones_": list, **NeuralClassifier.stored}
    backbones_ = cast(list[Backbone] | None, None)

    def _predictions(self, outputs: list[ModelOutput], digests: Iterable[str]) -> Predictions:
        predictions = super()._predictions(outputs, digests)
        if not self.backbones_:
            return predictions
        return Predictions(agreeing(one, self.calibrator_) for one in predictions)


class BleedNet(KLSettings, WithLesionEncoders):
    """A score map of each slice among its neighbours, attention over the slices, and a GP.

    Slice i has the score s_i, which pools its map, and features h_i. With a = softmax(β s), a
    scan's logit is head(Σ a_i s_i + f(Σ a_i [s_i, h_i])) for a GP f. The attention and the GP
    follow Pérez-Cano et al.

    The encoders learn first, from bleeds painted into the negative scans and from the likeliest
    places in the positive ones. Attention and the GP then learn from whole scans. Training runs
    to its end, with no early stopping.

    Args:
        init: A model file or "starter" to start from, or "none". "auto" takes the starter, unless
            that has seen any of the scans, or other preprocessing or `backbones` are set.
        backbones: The members take these in turn, as in "resnet+small". A "resnet" starts from
            ImageNet weights, which are downloaded. Unset, they are the initial model's, or "small".
        steps_per_scan: An epoch takes this many steps for each of its scans, of which it has at
            most 64. Unset, `epochs` is 10, or 6 for a "resnet", or 4 from another model. It grows
            with larger cohorts.
        judged_slices: To predict faster, only the first network sees every slice, and the others
            judge this many of its best. Unset, every network sees every slice.
        simulate: Paint bleeds and look-alikes into crops of negative scans.
        gp: Correct the pooled score by a GP on the pooled features.
        inducing_points: Of that GP.
    """

    name = "bleed-net"
    not_inherited: ClassVar[set[str]] = {"backbones", "steps_per_scan", "judged_slices", "simulate"}

    task: Literal["hemorrhage"] = "hemorrhage"
    members: Count = 4
    weight_decay: NonNegative = 0.05
    init: str | None = "auto"
    backbones: Backbones | None = None
    steps_per_scan: Count = 5
    judged_slices: Count | None = None
    simulate: bool = True
    gp: bool = True
    inducing_points: Count = 16

    def task_for(self, scans: Sequence[Scan]) -> Task:
        task = super().task_for(scans)
        assert isinstance(task, Hemorrhage)
        if not task.windows:
            raise BagwiseError(
                "bleed-net must know which CT window these pictures show. Name it with "
                "--image-window LEVEL/WIDTH, such as 40/80."
            )
        if initial_path(self.init) or "windows" in self._task_settings():
            return task
        return start.with_best_windows(task, [s for s in scans if not s.refusal], self._starter())

    def _task_settings(self) -> dict[str, Any]:
        defaults = {"image_size": 256, "default_windows": (_MEASURED_WINDOW,)}
        return ({} if initial_path(self.init) else defaults) | super()._task_settings()

    def _starter(self) -> WithLesionEncoders | None:
        """The starter, if the settings leave the start to the data."""
        is_open = self.init == "auto" and self.backbones is None
        return encoder_source(STARTER) if is_open else None

    def _initial_model(self) -> WithLesionEncoders | None:
        path = initial_path(self.init)
        return encoder_source(path, type(self)) if path else None

    def _fit(self, data: Dataset) -> np.ndarray:
        if self.task_ is None:
            raise BagwiseError("bleed-net needs head CT scans. For feature bags, choose auto.")
        if np.isnan(data.targets[:, 0]).all():
            raise BagwiseError(
                "bleed-net must know which class has no hemorrhage. Call it none, normal or 0."
            )
        held_out = super()._fit(data)
        self.history_ = self._encoder_history
        return held_out

    def _initial_weights(self, data: Dataset) -> list[Weights]:
        """Train the encoders, from which the whole networks then start."""
        source, starter = self._initial_model(), self._starter()
        if starter and start.fits_starter(starter, data.task, data.digests):
            source = starter
            self.notes_.append("Training started from the starter. To avoid that, set init=none.")
        if source and self.backbones:
            raise BagwiseError(f"init keeps the backbones of {self.init}. Do not set others.")
        windows, starts = self.instance_shape_[0], list[Weights | None]()
        if source:
            self._inherit_digests(source)
            backbones = source.backbones_ or ["small"]
            starts += [start.encoder_weights(weights, windows) for weights in source.weights_]
        else:
            backbones = list(self.checked_params()["backbones"] or ["small"])
            starts += [
                start.imagenet_weights(windows) if b == "resnet" else None for b in backbones
            ]
        self.backbones_ = [backbones[member % len(backbones)] for member in range(self.members)]
        result = self._train(
            data,
            partial(self._build_network, with_gp=False),
            partial(self._encoder_recipe, source is not None),
            starts,
            stage="encoders",
        )
        self._encoder_history = result.history
        return [start.encoder_weights(weights) for weights in result.weights]

    def _build_network(self, outputs: int, member: int, *, with_gp: bool = True) -> Network:
        points = self.inducing_points if self.gp and with_gp else 0
        if self.backbones_ is None:
            return format_1_network(self.instance_shape_[0], outputs, points)
        encoder = lesion_encoder(
            self.backbones_[member], self.instance_shape_[0], outputs, self.judged_slices
        )
        return bleed_network(encoder, outputs, points)

    def _encoder_recipe(self, knows_blood: bool, member: int, data: Dataset) -> BleedRecipe:
        assert isinstance(data.task, Hemorrhage)
        assert data.task.windows
        assert self.backbones_
        backbone, passes = self.backbones_[member], len(data) / SCANS_PER_EPOCH
        fewest = _EPOCHS_FROM_ANOTHER_MODEL if knows_blood else _EPOCHS[backbone]
        rate = _LEARNING_RATES[backbone] / (4 if knows_blood else 1)
        return BleedRecipe(
            data=data,
            epochs=self.epochs or round(max(fewest, fewest * math.sqrt(passes), 2 * passes)),
            learning_rate=self.learning_rate or rate,
            weight_decay=self.weight_decay,
            muon=True,
            windows=data.task.windows,
            steps_per_scan=self.steps_per_scan,
            simulate=self.simulate,
            knows_blood=knows_blood,
        )

    def _recipe(self, member: int, data: Dataset) -> PoolingRecipe:
        return PoolingRecipe(
            data=data,
            epochs=min(self.epochs or pooling_recipe.EPOCHS, pooling_recipe.EPOCHS),
            learning_rate=1e-3,
            weight_decay=0,
            kl_weight=self.alpha,
        )


def encoder_source(path: str, kind: type[NeuralClassifier] | None = None) -> WithLesionEncoders:
    """A `bleed-net`, or another model with its encoders."""
    source = initial_model(path, kind, strict=False)
    if isinstance(source, BleedNet) or (
        isinstance(source, WithLesionEncoders) and source.backbones_
    ):
        return source
    raise BagwiseError(f"{path} holds a {source.name} model, not bleed-net.")
