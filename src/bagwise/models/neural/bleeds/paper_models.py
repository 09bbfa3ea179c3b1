"""Giving the paper's models the encoders of `bleed-net`, so that they too find blood."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.models.neural.bleeds import pooling_recipe, start
from bagwise.models.neural.bleeds.model import BleedNet, WithLesionEncoders, encoder_source
from bagwise.models.neural.bleeds.networks import lesion_encoder
from bagwise.models.neural.bleeds.pooling_recipe import PoolingRecipe
from bagwise.models.neural.staged import StagedClassifier
from bagwise.models.warm_start import initial_model, initial_path
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights
from bagwise.tasks.base import Task
from bagwise.tasks.hemorrhage.simulation.crops import with_neighbours
from bagwise.training.recipes import Recipe

_Encoder = Annotated[str, Field(pattern=r"^(bleed-net|paper|small|texture|density|timm/.+)$")]
_SHARED_SETTINGS = (
    *("task_settings", "image_size", "windows", "epochs", "validation_fraction"),
    *("device", "random_state"),
)


class PaperModel(StagedClassifier, WithLesionEncoders):
    """A model of Pérez-Cano et al. Under the hemorrhage task its default encoder is "bleed-net".

    A `bleed-net` is then trained first. Each member takes one of its encoders, holds out the same
    patients, and trains its own attention, GP and head on whole scans. With `encoder_weights`, the
    encoders of that model file are taken as they are.

    Args:
        encoder: "bleed-net" for hemorrhage, "paper" for the published network, or "small",
            "texture", "density" or "timm/NAME". Unset, it suits the task.
    """

    stored: ClassVar = {"backbones_": list, **StagedClassifier.stored}

    encoder: _Encoder | None = None
    init: str | None = "auto"

    def _bleed_net(self) -> BleedNet | None:
        """The untrained model that gives the encoders, if the settings call for one."""
        if self.encoder not in (None, BleedNet.name):
            return None
        init = initial_path(self.init)
        if self.encoder is None:
            source = initial_model(init, type(self), strict=False) if init else None
            is_other = isinstance(source, StagedClassifier) and not vars(source).get("backbones_")
            if is_other or not (source or self.task == BleedNet.task):
                return None
        if self.task not in (None, BleedNet.task):
            raise BagwiseError(
                f"The encoder bleed-net is for hemorrhage, not the task {self.task}."
            )
        settings = {name: getattr(self, name) for name in _SHARED_SETTINGS}
        return BleedNet(
            **settings,
            init=self.encoder_weights or self.init,
            members=self.members or BleedNet.members,
        )

    def task_for(self, scans: Sequence[Scan]) -> Task:
        bleed_net = self._bleed_net()
        return bleed_net.task_for(scans) if bleed_net else super().task_for(scans)

    def _unfitted_task(self) -> Task:
        bleed_net = self._bleed_net()
        return bleed_net._unfitted_task() if bleed_net else super()._unfitted_task()

    def _task_settings(self) -> dict[str, Any]:
        bleed_net = self._bleed_net()
        return bleed_net._task_settings() if bleed_net else super()._task_settings()

    def _network_data(self, data: Dataset) -> Dataset:
        self.backbones_ = None
        return data if self._bleed_net() else super()._network_data(data)

    def _initial_weights(self, data: Dataset) -> list[Weights]:
        bleed_net = self._bleed_net() if data.task else None
        if bleed_net is None:
            return super()._initial_weights(data)
        if self.encoder_weights:
            source = encoder_source(self.encoder_weights)
            if not source.backbones_ or source.label_encoder_.n_outputs != data.targets.shape[1]:
                raise BagwiseError(
                    f"The encoders of {self.encoder_weights} do not fit as they are. "
                    "Train on from them with init, in place of encoder_weights."
                )
            self._inherit_digests(source)
        else:
            source = bleed_net.fit_uncalibrated(data)
            self._adopt(source)
        assert source.backbones_
        count = len(source.backbones_)
        self.backbones_ = [source.backbones_[n % count] for n in range(bleed_net.members)]
        return [start.encoder_weights(weights) for weights in source.weights_]

    def _member_count(self) -> int:
        return len(self.backbones_) if self.backbones_ else super()._member_count()

    def _build_network(self, outputs: int, member: int) -> Network:
        if not self.backbones_:
            return super()._build_network(outputs, member)
        encoder = lesion_encoder(self.backbones_[member], self.instance_shape_[0], outputs)
        return Network(encoder, self._stages(encoder.width, outputs), with_neighbours)

    def _recipe(self, member: int, data: Dataset) -> Recipe[Any]:
        if not self.backbones_:
            return super()._recipe(member, data)
        return PoolingRecipe(
            data=data,
            epochs=min(self.epochs or pooling_recipe.EPOCHS, pooling_recipe.EPOCHS),
            learning_rate=self.learning_rate or 5e-3,
            weight_decay=self.weight_decay,
            kl_weight=self._kl_weight(),
            batch_size=self.batch_size or 16,
        )
