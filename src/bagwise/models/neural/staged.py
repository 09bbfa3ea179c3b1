"""Neural models that are a choice of stages after any encoder, trained on whole bags."""

import copy
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
from torch import Tensor, nn

from bagwise.data.cache import CachedBags
from bagwise.data.dataset import Dataset
from bagwise.models.neural.base import NeuralClassifier
from bagwise.models.neural.encoders import EncoderFactory, cached_features, features_of
from bagwise.models.neural.settings import WholeBagSettings
from bagwise.nn.network import Network, NetworkOutput, Stages
from bagwise.nn.weights import Weights, load_weights, weights_of
from bagwise.training.devices import inference_device, private_rng, resolve
from bagwise.training.recipes import Recipe, WholeBagRecipe

# A quarter of so few bags is too noisy to choose an epoch or to calibrate on, and too much to lose.
_SMALL_COHORT_BAGS = 400
# Beyond this, several networks and more epochs would take minutes.
_SMALL_COHORT_INSTANCES = 50_000
_SMALL_COHORT_MEMBERS, _SMALL_COHORT_EPOCHS = 4, 20


class StagedClassifier(WholeBagSettings, NeuralClassifier):
    """A subclass implements `_stages`: what follows the encoder.

    Example:
        >>> class Median(StagedClassifier):
        ...     name = "median"
        ...     def _stages(self, width, outputs):
        ...         return Stages(MedianPooling(), head=nn.Linear(width, outputs))
    """

    # A frozen encoder comes first, since the networks are built for its width.
    stored: ClassVar = {"frozen_weights_": dict, **NeuralClassifier.stored}
    _is_small_cohort = False

    @abstractmethod
    def _stages(self, width: int, outputs: int) -> Stages:
        """The layers from an encoder's `width` features per instance to a bag's logits."""

    def _pixel_pooling(self, outputs: int) -> nn.Module | None:
        """A rule that pools a score map's pixels and then the instances, in place of `_stages`."""
        return None

    def _penalty(self, output: NetworkOutput) -> Tensor | float:
        """A further term of the loss."""
        return 0.0

    def _kl_weight(self) -> float | None:
        return None

    @property
    def _encoders(self) -> EncoderFactory:
        return EncoderFactory(self, self.instance_shape_, self.task_)

    def _fit(self, data: Dataset) -> np.ndarray:
        self._is_small_cohort = (
            len(self.instance_shape_) == 1
            and bool(self.validation_fraction or data.validation is not None)
            and len(data) <= _SMALL_COHORT_BAGS
            and data.bags.sizes.sum() <= _SMALL_COHORT_INSTANCES
        )
        return super()._fit(data)

    def _member_count(self) -> int:
        if self.members or not self._is_small_cohort:
            return super()._member_count()
        source = self._initial_model()
        return len(source.networks_) if source else _SMALL_COHORT_MEMBERS

    def _build_network(self, outputs: int, member: int) -> Network:
        encoders = self._encoders
        if rule := self._pixel_pooling(outputs):
            return Network(encoders.score_map(outputs, rule), Stages(copy.deepcopy(rule)))
        encoder = encoders.trainable(self.frozen_.width if encoders.kind == "frozen" else None)
        return Network(encoder, self._stages(encoder.width, outputs))

    def _initial_weights(self, data: Dataset) -> list[Weights]:
        if self._encoders.kind != "fine-tuned" or self._initial_model():
            return super()._initial_weights(data)
        with private_rng():
            weights = weights_of(self._encoders.pretrained(with_weights=True))
        return [{f"encoder.{name}": value for name, value in weights.items()}]

    def _recipe(self, member: int, data: Dataset) -> Recipe[Any]:
        kind = self._encoders.kind
        of_images = kind not in ("features", "frozen")
        augments = of_images and (kind != "paper" if self.augment is None else self.augment)
        waits = self._is_small_cohort and not self._initial_model()
        return WholeBagRecipe(
            data=data,
            epochs=self.epochs or 100,
            learning_rate=self.learning_rate or (1e-4 if kind in ("paper", "fine-tuned") else 1e-3),
            weight_decay=self.weight_decay,
            kl_weight=self._kl_weight(),
            patience=self.patience,
            min_epochs=self.min_epochs or (_SMALL_COHORT_EPOCHS if waits else 1),
            monitor=self.stop_on,
            batch_size=self.batch_size or (4 if of_images else 16),
            max_instances=self.max_instances,
            augmentation=data.task.augmentation if data.task and augments else frozenset(),
            penalty=self._penalty,
        )

    def _network_data(self, data: Dataset) -> Dataset:
        if self._encoders.kind != "frozen":
            return data
        assert isinstance(data.bags, CachedBags)
        source = self._initial_model()
        same = isinstance(source, StagedClassifier) and source.encoder == self.encoder
        if same and (weights := cast(StagedClassifier, source).frozen_weights_):
            self.frozen_weights_ = weights
        else:
            with private_rng():
                self.frozen_ = self._encoders.pretrained(with_weights=True).eval()
        return replace(data, bags=cached_features(self.frozen_.to(resolve(self.device)), data.bags))

    def _network_input(self, bag: np.ndarray) -> np.ndarray:
        return features_of(self.frozen_, bag) if self._encoders.kind == "frozen" else bag

    @property
    def frozen_weights_(self) -> Weights | None:
        """The weights of a frozen encoder, if there is one. Setting them builds `frozen_`."""
        return weights_of(self.frozen_) if self._encoders.kind == "frozen" else None

    @frozen_weights_.setter
    def frozen_weights_(self, weights: Weights | None) -> None:
        if weights:
            with private_rng():
                self.frozen_ = self._encoders.pretrained(with_weights=False)
            load_weights(self.frozen_.eval().to(inference_device(self.device)), weights)
