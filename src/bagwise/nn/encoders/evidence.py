"""The parts of a network that finds small lesions: a score map, and attention to its evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from bagwise.nn.encoders.base import Encoded
from bagwise.nn.encoders.image import ImageEncoder, ScoreMap
from bagwise.nn.encoders.segmenter import Segmenter

STRIDE = 8
DESCRIPTION_WIDTH = 8
_NO_EVIDENCE = -10.0


class EvidenceEncoder(ImageEncoder):
    """Reads the slices of one scan, and skips the air around the head.

    A slice's features are the highest cells of its score maps.
    """

    def forward(self, images: Tensor) -> Encoded:
        maps = self._within_tissue(images, super().forward).maps
        assert maps is not None
        return Encoded(maps.amax(dim=(2, 3)), maps)

    def _within_tissue(self, images: Tensor, encode: Callable[[Tensor], Encoded]) -> Encoded:
        (top, bottom), (left, right) = _tissue_cells(images)
        inner = images[..., top * STRIDE : bottom * STRIDE, left * STRIDE : right * STRIDE]
        features, maps = encode(inner)
        assert maps is not None
        rows, columns = (side // STRIDE for side in images.shape[2:])
        margins = (left, columns - right, top, rows - bottom)
        return Encoded(features, pad(maps, margins, value=_NO_EVIDENCE))


class LesionEncoder(EvidenceEncoder):
    """Trains on crops, and can outline what it finds.

    A slice's features are its scores and then a description of its likeliest lesion, as
    `LesionReadout` gives them. They are smoothed along the scan.

    Args:
        backbone: Gives `backbone.width` features for each cell of `STRIDE` pixels.
        kinds: Of lesion, for the segmenter to tell apart.
    """

    def __init__(self, backbone: Any, channels: int, outputs: int, kinds: int) -> None:
        readout = LesionReadout(backbone.width, outputs)
        super().__init__(backbone, readout, outputs + DESCRIPTION_WIDTH, chunk_pixels=2**18)
        self.segmenter = Segmenter(channels, backbone.width, kinds)

    def train(self, mode: bool = True) -> "LesionEncoder":
        """A batch of crops comes from many patients, so batch norm can use its statistics."""
        nn.Module.train(self, mode)
        return self

    def forward(self, images: Tensor) -> Encoded:
        features, maps = self._within_tissue(images, partial(ImageEncoder.forward, self))
        return Encoded(smooth_along_scan(features), maps)

    def rough_maps(self, images: Tensor, precision: torch.autocast) -> Tensor:
        """The score maps alone, from a backbone that runs in this thread under `precision`."""

        def encode(inner: Tensor) -> Encoded:
            with precision:
                activations = [self.backbone(chunk) for chunk in inner.split(4)]
            return self.readout(torch.cat(activations).float())

        maps = self._within_tissue(images, encode).maps
        assert maps is not None
        return maps

    def segment(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The score maps, and the two parts of `Outlined`. The sides are multiples of `STRIDE`."""
        activations = self.backbone(images)
        return self.readout(activations).maps, *self.segmenter(images, activations)


class LesionReadout(ScoreMap):
    """A score map, pooled by ½ log Σ exp(2s) so that a wide lesion counts for more than a speck.

    The features under the highest cells follow the scores. A fixed random projection with
    orthonormal columns narrows them. Unlike a learned one, it cannot fold far points together
    to suit the labels, and so keeps the distances that a GP's variance depends on.
    """

    projection: Tensor

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__(channels, outputs, _LogSumExp())
        nn.init.constant_(self.score.bias, -3)
        projection = nn.init.orthogonal_(torch.empty(channels, DESCRIPTION_WIDTH))
        self.register_buffer("projection", projection)

    def forward(self, x: Tensor) -> Encoded:
        scores, maps = super().forward(x)
        assert maps is not None
        weights = (2 * maps[:, 0]).flatten(1).softmax(1)
        lesion = (weights[:, None] @ x.flatten(2).mT).squeeze(1)
        return Encoded(torch.cat([scores, lesion @ self.projection], dim=1), maps)


class _LogSumExp(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (2 * x).logsumexp(-2) / 2


def _tissue_cells(images: Tensor) -> list[tuple[Any, Any]]:
    """The rows and columns of cells around all soft tissue. The air beyond is skipped.

    The bounds stay tensors, so that an exported model finds them anew in each scan.
    """
    sample = images[:, images.shape[1] // 3, None, ::4, ::4]
    grey = ((sample > 8) & (sample < 247)).float()
    tissue = (avg_pool2d(grey, STRIDE // 4) == 1).float().amax(dim=(0, 1)).cpu()
    tissue = tissue[: images.shape[2] // STRIDE, : images.shape[3] // STRIDE]
    spans = []
    for profile in (tissue.amax(dim=1), tissue.amax(dim=0)):
        # `argmax` gives the first cell with tissue, and 0 if there is none.
        before, after = ((cells.argmax() - 2).clamp(min=0) for cells in (profile, profile.flip(0)))
        spans.append((before, profile.shape[0] - after))
    return spans


def smooth_along_scan(x: Tensor) -> Tensor:
    """Average `(..., slices, features)` with the neighbours as 1 : 2 : 1: lesions have depth."""
    padded = torch.cat([x[..., :1, :], x, x[..., -1:, :]], dim=-2)
    return (padded[..., :-2, :] + 2 * x + padded[..., 2:, :]) / 4


class SmoothAlongScan(nn.Module):
    def forward(self, scores: Tensor) -> Tensor:
        return smooth_along_scan(scores)


class Scores(nn.Module):
    """The scores among a `LesionEncoder`'s features."""

    def forward(self, features: Tensor) -> Tensor:
        return features[..., :-DESCRIPTION_WIDTH]


class EvidenceAttention(nn.Module):
    """An attention logit that rises with an instance's first score, at a learned rate."""

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    def forward(self, scores: Tensor) -> Tensor:
        return self.log_sharpness.exp() * scores[..., :1]
