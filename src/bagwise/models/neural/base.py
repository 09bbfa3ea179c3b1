"""What all neural models share: an ensemble of networks, which a `Trainer` trains."""

import copy
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.neural import inference
from bagwise.models.neural.out_of_distribution import OutOfDistributionCheck
from bagwise.models.neural.settings import TrainingSettings
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count
from bagwise.models.warm_start import inherited_task, initial_model, initial_path
from bagwise.nn.encoders import ImageEncoder
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights, load_weights, weights_of
from bagwise.tasks.base import Task
from bagwise.training.devices import inference_device, private_rng
from bagwise.training.recipes import Recipe

if TYPE_CHECKING:
    from bagwise.training.trainer import TrainingResult

_MOVING = threading.Lock()


class NeuralClassifier(TrainingSettings, BagClassifier):
    """An ensemble of `Network`s. A subclass implements `_build_network` and `_recipe`.

    Args:
        members: Networks in the ensemble. Each holds out another part of the patients. Unset, there
            are four for a small cohort of feature bags or with the encoder "bleed-net", else one.
    """

    takes_images = True
    takes_slice_labels = True
    takes_several_outputs = True
    validates_itself = True
    not_inherited: ClassVar[set[str]] = {"members"}
    stored: ClassVar = {
        "weights_": list,
        "ood_check_": OutOfDistributionCheck | None,
        "max_pooling_": bool,
        "history_": list,
    }

    members: Count | None = None

    @abstractmethod
    def _build_network(self, outputs: int, member: int) -> Network:
        """An untrained network for `instance_shape_`. The members need not be alike."""

    @abstractmethod
    def _recipe(self, member: int, data: Dataset) -> Recipe[Any]:
        """How to train this member on its training bags."""

    def _initial_model(self) -> "NeuralClassifier | None":
        """The fitted model whose weights and preprocessing training starts from."""
        path = initial_path(self.init)
        source: Any = initial_model(path, type(self)) if path else None
        return source

    def _initial_weights(self, data: Dataset) -> list[Weights]:
        """For a warm start. The members take them in turn."""
        source = self._initial_model()
        if source is None:
            return []
        if source.instance_shape_ != self.instance_shape_:
            raise BagwiseError(
                f"{self.init} takes instances of shape {source.instance_shape_}, "
                f"and these have {self.instance_shape_}."
            )
        weights = source.weights_
        with private_rng():
            ours = weights_of(self._build_network(source.label_encoder_.n_outputs, 0))
        if _shapes(ours) != _shapes(weights[0]):
            raise BagwiseError(f"init needs the same architecture settings as {self.init}.")
        self._inherit_digests(source)
        return weights

    def _inherit_digests(self, source: BagClassifier) -> None:
        if seen := len(source.training_digests_ & self.training_digests_):
            self.notes_.append(
                f"The initial model was trained on {seen} of these scans, so the held-out figures "
                "and the calibration are optimistic."
            )
        self.training_digests_ |= source.training_digests_

    def _task_settings(self) -> dict[str, Any]:
        shortcuts = {"image_size": self.image_size, "windows": self.windows}
        return super()._task_settings() | {k: v for k, v in shortcuts.items() if v is not None}

    def _unfitted_task(self) -> Task:
        if source := self._initial_model():
            return inherited_task(source, str(self.init), self._task_settings())
        return super()._unfitted_task()

    def _fit(self, data: Dataset) -> np.ndarray:
        of_images = len(self.instance_shape_) > 1
        self.ood_check_ = OutOfDistributionCheck.fit(data.bags) if of_images else None
        self.max_pooling_ = False
        data = self._network_data(data)
        result = self._train(data, self._build_network, self._recipe, self._initial_weights(data))
        self.weights_, self.history_ = result.weights, result.history
        return result.held_out

    def _train(
        self,
        data: Dataset,
        build_network: Callable[[int, int], Network],
        recipe: Callable[[int, Dataset], Recipe[Any]],
        starts: Sequence[Weights | None],
        stage: object = None,
    ) -> "TrainingResult":
        """Train every member. `stage` tells apart the checkpoints of several calls in one fit."""
        # Importing Fabric takes time that predicting should not pay.
        from bagwise.training.trainer import Member, Trainer

        members = [
            Member(
                partial(build_network, data.label_encoder.n_outputs, member),
                partial(recipe, member),
                starts[member % len(starts)] if starts else None,
            )
            for member in range(self._member_count())
        ]
        trainer = Trainer(
            members=members,
            validation_fraction=self.validation_fraction,
            device=self.device,
            seed=self.random_state,
        )
        result = trainer.fit(data, key=[self.settings_key(), stage, starts])
        self.notes_ += result.notes
        self._checkpoints += [result.checkpoint] if result.checkpoint else []
        return result

    def _member_count(self) -> int:
        return self.members or 1

    def _network_data(self, data: Dataset) -> Dataset:
        """The training bags after any frozen stage that comes before the networks."""
        return data

    def _network_input(self, bag: np.ndarray) -> np.ndarray:
        """One bag after that stage."""
        return bag

    @property
    def weights_(self) -> list[Weights]:
        """Each network's weights. Setting them builds `networks_`."""
        return [weights_of(network) for network in self.networks_]

    @weights_.setter
    def weights_(self, members: list[Weights]) -> None:
        outputs = self.label_encoder_.n_outputs
        with private_rng():
            self.networks_ = [self._build_network(outputs, n) for n in range(len(members))]
        for network, weights in zip(self.networks_, members, strict=True):
            load_weights(network.eval().requires_grad_(False), weights)

    def _networks_on_device(self) -> list[Network]:
        device = inference_device(self.device)
        with _MOVING:
            if next(self.networks_[0].parameters()).device.type != device:
                for network in self.networks_:
                    network.to(device)
        for network in self.networks_:
            if isinstance(network.encoder, ImageEncoder):
                is_advised = network.encoder.is_slow_in_float32 and device == "cpu"
                is_chosen = is_advised if self.precision == "auto" else self.precision == "bfloat16"
                network.encoder.predicts_in_bfloat16 = is_chosen
        return self.networks_

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        return inference.infer(
            self._networks_on_device(),
            map(self._network_input, bags),
            self.label_encoder_,
            max_pooling=self.max_pooling_,
        )

    def _ood_warning(self, bag: np.ndarray) -> str | None:
        return self.ood_check_.warning(bag) if self.ood_check_ else None

    def embed_instances(self, instances: np.ndarray) -> np.ndarray:
        return inference.embed(self._networks_on_device(), self._network_input(instances))

    def with_max_pooling(self) -> Self:
        """A copy that scores each bag by its highest instance, without retraining."""
        self._require_fitted()
        swapped = copy.copy(self)
        swapped.max_pooling_ = True
        return swapped


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in weights.items()}
