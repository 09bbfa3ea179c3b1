"""Image encoders from timm."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from bagwise.errors import BagwiseError, import_extra
from bagwise.nn.encoders.image import ImageEncoder, channels_last

PREFIX = "timm/"


class PretrainedEncoder(ImageEncoder):
    """A timm model's pooled features. Its batch norm keeps the statistics that it came with.

    Args:
        weights: A local file; else the model's own are downloaded, unless `pretrained` is off.
        options: For `timm.create_model`.
    """

    # Its dropout draws from the global generator, which threads would reach in any order.
    shares_out_chunks = False
    # Not every layer has a quick bfloat16 kernel there.
    trains_in_bfloat16_on_cpu = False

    def __init__(
        self, name: str, *, pretrained: bool, weights: str | None = None, **options: Any
    ) -> None:
        timm = import_extra("timm", extra="timm")
        try:
            model = timm.create_model(
                name.removeprefix(PREFIX),
                pretrained=pretrained,
                pretrained_cfg_overlay={"file": weights} if weights else None,
                **options | {"num_classes": 0},
            )
        except Exception as error:
            raise BagwiseError(
                f"Cannot load the encoder {name}: {error}. Check its name, or without a network "
                "give a file with --set encoder_weights=FILE."
            ) from error
        width = getattr(model, "head_hidden_size", model.num_features)
        super().__init__(_Prepared(model), nn.Identity(), width, stored_pixels=2**20)
        self.image_size: int = model.pretrained_cfg["input_size"][-1]

    def start_from(self, sample: Tensor) -> None:
        pass


class _Prepared(nn.Module):
    """Gives the model three channels, scaled and sized as it was trained."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.pretrained_cfg
        self.model = model
        self.size = config["input_size"][1:] if config.get("fixed_input_size") else None
        self.register_buffer("mean", 255 * torch.tensor(config["mean"]).view(-1, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(config["std"]).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        x = channels_last(images[:, [channel % images.shape[1] for channel in range(3)]])
        if self.size:
            x = interpolate(x, self.size, mode="bilinear", antialias=True)
        return self.model((x - self.mean) / self.deviation)
