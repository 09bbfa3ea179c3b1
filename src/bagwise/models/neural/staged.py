"""Neural models that are a choice of stages after any encoder."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from bagwise.bags import Bags
from bagwise.data.cache import CachedBags
from bagwise.data.dataset import TrainingSet
from bagwise.errors import BagwiseError
from bagwise.models.neural.base import NeuralClassifier
from bagwise.models.neural.encoders import cached_features, features_of
from bagwise.models.settings import Count, Fraction
from bagwise.nn.encoders.base import (
    Encoded,
    Encoder,
    FeatureEncoder,
    ImageEncoder,
    MeanAndMax,
    SmallCNN,
)
from bagwise.nn.encoders.density import DensityCNN
from bagwise.nn.encoders.paper_cnn import PaperEncoder
from bagwise.nn.encoders.pretrained import PREFIX, PretrainedEncoder
from bagwise.nn.encoders.texture import TextureEncoder
from bagwise.nn.network import Network, Output, Stages
from bagwise.nn.weights import load_weights, weights_of
from bagwise.tasks.base import Task
from bagwise.training.devices import answering_device, own_generator, resolve
from bagwise.training.recipes import WholeBags
from bagwise.utils.state import State

_SMALL_LAYERS = {
    2: [(16, 2, 1), (32, 2, 1), (32, 1, 1), (48, 2, 1), (48, 1, 1)],
    3: [(16, 2, 1), (24, 1, 1), (32, 2, 1), (32, 1, 1)],
}


@dataclass(kw_only=True, eq=False, repr=False)
class Composed(NeuralClassifier):
    """A network that is trained on whole bags, with early stopping.

    Args:
        encoder: For images: "paper", "small", "texture" (fixed, for H&E tiles), "density" (3-D)
            or "timm/NAME". Unset, CT slices get "paper", patches "density" and tiles "small".
        encoder_weights: A local file of weights for a timm encoder.
        fine_tune: Train a timm encoder too. Otherwise its features are computed once and cached.
        width: The hidden layer for features; 0 for none.
        dropout: The share of units dropped in training, in that layer and in the paper's CNN.
        batch_size: Bags a step. Unset, 4 of images or 16 of features.
        patience: Epochs without a better validation score before training stops.
        stop_on: That score: the validation "loss", or its "auc" as in the paper.
        max_instances: Train on a random sample of this many instances a bag.
        augment: Apply the task's random flips and jitter. Unset, all but the paper's CNN do.
    """

    encoder: Annotated[str, Field(pattern=r"^(paper|small|texture|density|timm/.+)$")] | None = None
    encoder_weights: str | None = None
    fine_tune: bool = False
    width: Annotated[int, Field(ge=0)] = 128
    dropout: Fraction = 0.3
    batch_size: Count | None = None
    patience: Count = 8
    stop_on: Literal["loss", "auc"] = "loss"
    max_instances: Count | None = None
    augment: bool | None = None

    @abstractmethod
    def _stages(self, width: int, outputs: int) -> Stages: ...

    def _extra_loss(self, output: Output) -> Tensor | float:
        return 0.0

    @property
    def _encoder_kind(self) -> str:
        if len(self.instance_shape_) == 1:
            return "features"
        of_volumes = len(self.instance_shape_) > 3
        if self.encoder is None:
            return (self.task_ or Task).default_encoder
        if self.encoder != "small" and (self.encoder == "density") != of_volumes:
            raise BagwiseError(
                f"The encoder {self.encoder} does not fit: patches take density or small, "
                "and 2-D images any but density."
            )
        if self.encoder == "texture":
            return "frozen"
        if self.encoder.startswith(PREFIX):
            return "fine-tuned" if self.fine_tune else "frozen"
        return self.encoder

    def _network(self) -> Network:
        encoder = self._encoder()
        return Network(encoder, self._stages(encoder.width, self.label_encoder_.count))

    def _encoder(self) -> Encoder:
        channels, *sides = self.instance_shape_
        match self._encoder_kind:
            case "features":
                return FeatureEncoder(channels, self.width, self.dropout)
            case "frozen":
                return FeatureEncoder(self.frozen_.width, self.width, self.dropout)
            case "fine-tuned":
                return self._pretrained(with_weights=False)
            case "density":
                density = DensityCNN(channels)
                return ImageEncoder(density, MeanAndMax(), 2 * density.width)
            case "paper":
                return PaperEncoder(channels, sides[0], self.dropout)
        return self._small_encoder(SmallCNN(channels, _SMALL_LAYERS[len(sides)], len(sides)))

    def _small_encoder(self, cnn: SmallCNN) -> Encoder:
        return ImageEncoder(cnn, MeanAndMax(), 2 * cnn.width)

    def _pretrained(self, *, with_weights: bool) -> Encoder:
        if self.encoder == "texture":
            return TextureEncoder(self.instance_shape_)
        file = self.encoder_weights if with_weights else None
        return PretrainedEncoder(str(self.encoder), pretrained=with_weights, weights=file)

    def _start(self, network: Network, data: TrainingSet, rng: np.random.Generator) -> None:
        if self._encoder_kind == "fine-tuned":
            load_weights(network.encoder, weights_of(self._pretrained(with_weights=True)))
        super()._start(network, data, rng)

    def _network_data(self, data: TrainingSet) -> TrainingSet:
        if self._encoder_kind != "frozen":
            return data
        assert isinstance(data.bags, CachedBags)
        with own_generator():
            self.frozen_: Encoder = self._pretrained(with_weights=True)
        self.frozen_.eval().to(resolve(self.device))
        return dataclasses.replace(data, bags=cached_features(self.frozen_, data.bags))

    def _encoder_input(self, bag: np.ndarray) -> np.ndarray:
        return features_of(self.frozen_, bag) if self._encoder_kind == "frozen" else bag

    def _course(self, network: Network, data: TrainingSet) -> WholeBags:
        kind, encoder = self._encoder_kind, network.encoder
        encode: Callable[[Tensor], Encoded] = encoder
        if (
            isinstance(encoder, FeatureEncoder)
            and isinstance(data.bags, Bags)
            and encoder.mean.is_cpu
        ):
            # Once, in place of at every step.
            instances = torch.from_numpy(data.bags.instances)
            encoder.standardised(instances, out=instances)
            encode = encoder.of_standardised
        of_images = kind not in ("features", "frozen")
        augments = of_images and (kind != "paper" if self.augment is None else self.augment)
        return WholeBags(
            data=data,
            epochs=self.epochs or 100,
            learning_rate=self.learning_rate or {"paper": 1e-4, "fine-tuned": 1e-4}.get(kind, 1e-3),
            weight_decay=self.weight_decay,
            alpha=self.alpha,
            patience=self.patience,
            stop_on=self.stop_on,
            batch_size=self.batch_size or (4 if of_images else 16),
            max_instances=self.max_instances,
            augmentation=self.task_.augmentation if self.task_ and augments else frozenset(),
            encode=encode,
            extra_loss=self._extra_loss,
        )

    def _learned(self) -> State:
        frozen = weights_of(self.frozen_) if self._encoder_kind == "frozen" else None
        return super()._learned() | {"frozen": frozen}

    def _restore(self, learned: State) -> None:
        if learned["frozen"]:
            device = answering_device(self.device)
            with own_generator():
                self.frozen_ = self._pretrained(with_weights=False).eval().to(device)
            load_weights(self.frozen_, learned["frozen"])
        super()._restore(learned)
