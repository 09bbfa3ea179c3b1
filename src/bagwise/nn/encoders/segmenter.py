"""A decoder that outlines lesions pixel by pixel, and tells their kinds apart."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle

from bagwise.nn.encoders.small_cnn import ConvNormReLU, SmallCNN

_WIDTH = 16


class Outlined(NamedTuple):
    """Logits: `pixels` is `(images, rows, columns)`, and `kinds` is `(images, kinds, *cells)`."""

    pixels: Tensor
    kinds: Tensor


class Segmenter(nn.Module):
    """Joins a backbone's coarse features with the image's edges, at half the image's resolution.

    Each place there predicts its 2 × 2 pixels (Shi et al. 2016).
    """

    def __init__(self, channels: int, features: int, kinds: int) -> None:
        super().__init__()
        self.edges = SmallCNN(channels, [(_WIDTH // 2, 2, 1)])
        self.context = nn.Linear(features, _WIDTH // 2)
        self.layers = nn.Sequential()
        for _ in range(2):
            conv = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, bias=False)
            self.layers.append(ConvNormReLU(conv, nn.BatchNorm2d(_WIDTH)))
        self.pixels, self.kinds = nn.Linear(_WIDTH, 4), nn.Linear(features, kinds)
        nn.init.constant_(self.pixels.bias, -2)

    def forward(self, images: Tensor, features: Tensor) -> Outlined:
        edges = self.edges(images)
        context = interpolate(_per_place(self.context, features), edges.shape[2:], mode="bilinear")
        joined = self.layers(torch.cat([edges, context.to(edges)], dim=1))
        pixels = pixel_shuffle(_per_place(self.pixels, joined), 2)[:, 0]
        return Outlined(pixels, _per_place(self.kinds, features))


def _per_place(linear: nn.Linear, x: Tensor) -> Tensor:
    return linear(x.movedim(1, -1)).movedim(-1, 1).float()
