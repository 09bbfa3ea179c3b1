"""The encoder that a model's settings call for, and the cached features of a frozen one."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import PrivateAttr
from torch import nn

from bagwise.data.cache import CachedBags, cached_bags
from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.models.neural.settings import WholeBagSettings
from bagwise.nn.encoders import (
    Encoder,
    FeatureEncoder,
    ImageEncoder,
    MeanAndMax,
    ScoreMap,
    SmallCNN,
)
from bagwise.nn.encoders.density import DensityCNN
from bagwise.nn.encoders.paper_cnn import PaperEncoder
from bagwise.nn.encoders.pretrained import PREFIX, PretrainedEncoder
from bagwise.nn.encoders.texture import TextureEncoder
from bagwise.nn.network import as_tensor
from bagwise.nn.weights import weights_of
from bagwise.tasks.base import Instances, Task
from bagwise.utils.hashing import cache_key

_SMALL_LAYERS = {
    2: [(16, 2, 1), (32, 2, 1), (32, 1, 1), (48, 2, 1), (48, 1, 1)],
    3: [(16, 2, 1), (24, 1, 1), (32, 2, 1), (32, 1, 1)],
}


@dataclass(frozen=True)
class EncoderFactory:
    """Builds untrained encoders for instances of `shape`."""

    settings: WholeBagSettings
    shape: tuple[int, ...]
    task: Task | None

    @property
    def kind(self) -> str:
        """One of features, paper, small, density, frozen and fine-tuned."""
        if len(self.shape) == 1:
            return "features"
        name = self.name
        if name != "small" and (name == "density") != (len(self.shape) > 3):
            raise BagwiseError(
                f"The encoder {name} does not fit: patches take density or small, "
                "and 2-D images any but density."
            )
        if name.startswith(PREFIX):
            return "fine-tuned" if self.settings.fine_tune else "frozen"
        return "frozen" if name == "texture" else name

    @property
    def name(self) -> str:
        return self.settings.encoder or (self.task or Task).default_encoder

    def trainable(self, frozen_width: int | None = None) -> Encoder:
        """The network's encoder. After a frozen one, it takes `frozen_width` features."""
        settings, (channels, *sides) = self.settings, self.shape
        match self.kind:
            case "features" | "frozen":
                return FeatureEncoder(frozen_width or channels, settings.width, settings.dropout)
            case "fine-tuned":
                return self.pretrained(with_weights=False)
            case "paper":
                return PaperEncoder(channels, sides[0], settings.dropout)
        cnn = DensityCNN(channels) if self.kind == "density" else self._small_cnn()
        return ImageEncoder(cnn, MeanAndMax(), 2 * cnn.width)

    def score_map(self, outputs: int, pooling: nn.Module) -> Encoder:
        """An encoder whose features are scores, pooled over the pixels."""
        if self.kind != "small":
            raise BagwiseError("pool_pixels needs images and encoder=small.")
        cnn = self._small_cnn()
        return ImageEncoder(cnn, ScoreMap(cnn.width, outputs, pooling), outputs)

    def pretrained(self, *, with_weights: bool) -> Encoder:
        if self.name == "texture":
            return TextureEncoder(self.shape)
        file = self.settings.encoder_weights if with_weights else None
        return PretrainedEncoder(self.name, pretrained=with_weights, weights=file)

    def _small_cnn(self) -> SmallCNN:
        channels, *sides = self.shape
        return SmallCNN(channels, _SMALL_LAYERS[len(sides)], len(sides))


@torch.no_grad()
def features_of(encoder: Encoder, instances: np.ndarray) -> np.ndarray:
    return encoder(as_tensor([instances], encoder)).features.cpu().numpy()


def cached_features(encoder: Encoder, bags: CachedBags) -> CachedBags:
    preprocessing = bags.entries[0].task
    task = _Encoded(key=cache_key(preprocessing, weights_of(encoder)))
    task._parts = preprocessing, encoder
    return cached_bags([entry.scan for entry in bags.entries], task)


class _Encoded(Task):
    """Preprocessing followed by encoding. `key` names both, for the cache."""

    name = "encoded"

    key: str
    _parts: tuple[Task, Encoder] = PrivateAttr()

    def transform(self, scan: Scan) -> Instances:
        task, encoder = self._parts
        instances = task.transform(scan)
        features = features_of(encoder, instances.bag)
        return dataclasses.replace(instances, data=features, relevant=slice(None))
