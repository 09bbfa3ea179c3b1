"""The neural model that takes a user's own encoder or pooling layer."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from bagwise.errors import BagwiseError
from bagwise.models.neural.encoders import EncoderFactory
from bagwise.models.neural.staged import StagedClassifier
from bagwise.nn.encoders import Encoded, Encoder, FeatureEncoder, ImageEncoder
from bagwise.nn.network import Stages
from bagwise.nn.pooling import AttentionPooling


class CustomNetwork(StagedClassifier):
    """Attention MIL in which a subclass replaces the encoder, the pooling layer, or both.

    A bag's logit is head(pooling(encoder(x))), with a linear head.

    Example:
        >>> class LogSumExp(CustomNetwork):
        ...     r: float = 5.0
        ...     def build_pooling(self, width):
        ...         return bagwise.nn.pooling.LSEPooling(self.r)
    """

    def build_encoder(self, shape: tuple[int, ...]) -> nn.Module:
        """A new module from `(instances, *shape)` to `(instances, features)`.

        Images arrive as floats in [0, 1], and features standardised. Unless a subclass has this
        method, the settings choose one of bagwise's encoders.
        """
        raise NotImplementedError

    def build_pooling(self, width: int) -> nn.Module:
        """A new module from `(bags, instances, width)` and a mask to `(bags, features)`.

        The mask is `(bags, instances)`, and true for real instances. The module may also return a
        pair: the features, and `(bags, instances)` attention logits.
        """
        return AttentionPooling(width)

    @property
    def _encoders(self) -> EncoderFactory:
        if type(self).build_encoder is CustomNetwork.build_encoder:
            return super()._encoders
        return _UsersEncoders(self, self.instance_shape_, self.task_)

    def _stages(self, width: int, outputs: int) -> Stages:
        pooling = self.build_pooling(width)
        return Stages(pooling, head=nn.Linear(_pooled_width(pooling, width), outputs))


@torch.no_grad()
def _pooled_width(pooling: nn.Module, width: int) -> int:
    """Found by a trial, which also shows whether the layer keeps the contract."""

    def pooled(x: Tensor, mask: Tensor) -> Tensor:
        result = pooling.eval()(x, mask)
        return result[0] if isinstance(result, tuple) else result

    # The real instances are negative, so that padding shows in a maximum as well as in a mean.
    mask = torch.arange(7) < torch.tensor([[3], [7]])
    x = -torch.rand(2, 7, width) * mask[..., None]
    together, name = pooled(x, mask), type(pooling).__name__
    if together.ndim != 2 or len(together) != 2:
        raise BagwiseError(
            f"A pooling layer must return (bags, features). For an input of {tuple(x.shape)}, "
            f"{name} returned {tuple(together.shape)}."
        )
    alone = pooled(x[:1, :3], mask[:1, :3])
    is_random = not torch.allclose(together, pooled(x, mask), equal_nan=True)
    if not (is_random or torch.allclose(alone[0], together[0], rtol=1e-3, atol=1e-4)):
        raise BagwiseError(
            f"{name} gives a bag another result when it is padded, so a prediction would depend on "
            "the other bags. Leave out the instances for which the mask is false."
        )
    return together.shape[1]


@dataclass(frozen=True)
class _UsersEncoders(EncoderFactory):
    @property
    def kind(self) -> str:
        return "features" if len(self.shape) == 1 else "custom"

    def trainable(self, frozen_width: int | None = None) -> Encoder:
        module = cast(CustomNetwork, self.settings).build_encoder(self.shape)
        with torch.no_grad():
            features = module.eval()(torch.zeros(2, *self.shape))
        if features.ndim != 2 or len(features) != 2:
            raise BagwiseError(
                f"An encoder must return (instances, features). For an input of "
                f"{(2, *self.shape)}, this one returned {tuple(features.shape)}."
            )
        if self.kind == "features":
            return _OfFeatures(self.shape[0], module, features.shape[1])
        return _OfImages(nn.Sequential(_UnitRange(), module), nn.Identity(), features.shape[1])


class _OfFeatures(FeatureEncoder):
    def __init__(self, features: int, module: nn.Module, width: int) -> None:
        super().__init__(features, width=0, dropout=0)
        self.module, self.width = module, width

    def of_standardised(self, x: Tensor) -> Encoded:
        # A copy, since an in-place layer would change the training bags.
        return Encoded(self.module(x.clone()))


class _OfImages(ImageEncoder):
    # Dropout would draw from the global generator, which threads would reach in any order.
    shares_out_chunks = False
    trains_in_bfloat16_on_cpu = False


class _UnitRange(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.float() / 255
