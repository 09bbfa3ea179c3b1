"""The parts of a network that finds small lesions: a score map, and attention to its evidence."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from bagwise.nn.encoders.base import Encoded
from bagwise.nn.encoders.image import ImageEncoder, ScoreMap
from bagwise.nn.encoders.segmenter import Segmenter
from bagwise.nn.encoders.slice_context import in_context

STRIDE = 8
DESCRIPTION_WIDTH = 8
_NO_EVIDENCE = -10.0
_MOST_LOST_TO_NEIGHBOURS = 1.5


class EvidenceEncoder(ImageEncoder):
    """Reads the slices of one scan, and skips the air around the head.

    A slice's features are the highest cells of its score maps.
    """

    def forward(self, images: Tensor) -> Encoded:
        maps = self._within_tissue(images, super().forward).maps
        assert maps is not None
        return Encoded(maps.amax(dim=(2, 3)), maps)

    def _within_tissue(self, images: Tensor, encode: Callable[[Tensor], Encoded]) -> Encoded:
        inner, margins = _without_air(images)
        features, maps = encode(inner)
        assert maps is not None
        return Encoded(features, pad(maps, margins, value=_NO_EVIDENCE))


class LesionEncoder(EvidenceEncoder):
    """Trains on crops, and can outline what it finds.

    A slice's features are its scores and then a description of its likeliest lesion, as
    `LesionReadout` gives them. Whole slices also get `in_context`, and their maps and features are
    smoothed along the scan.

    Args:
        backbone: Gives `backbone.width` features for each cell of `STRIDE` pixels.
        kinds: Of lesion, for the segmenter to tell apart.
        judged_slices: As a later member of an ensemble, look only at this many of the first one's
            best slices, and take its maps for the others.
    """

    readout: "LesionReadout"

    def __init__(
        self,
        backbone: Any,
        channels: int,
        outputs: int,
        kinds: int,
        judged_slices: int | None = None,
    ) -> None:
        readout = LesionReadout(backbone.width, outputs)
        super().__init__(backbone, readout, outputs + DESCRIPTION_WIDTH, chunk_pixels=2**18)
        self.segmenter = Segmenter(channels, backbone.width, kinds)
        self.judged_slices = judged_slices

    def train(self, mode: bool = True) -> "LesionEncoder":
        """A batch of crops comes from many patients, so batch norm can use its statistics."""
        nn.Module.train(self, mode)
        return self

    def forward(self, images: Tensor) -> Encoded:
        return self._along_scan(*self._descriptions_and_maps(images))

    def following(self, first: Encoded, instances: Tensor) -> Encoded:
        if self.judged_slices is None:
            return self(instances)
        assert first.maps is not None
        best = first.features[:, 0].argsort(descending=True)[: self.judged_slices]
        descriptions, maps = self._descriptions_and_maps(instances[best])
        everywhere = descriptions.mean(0).expand(instances.shape[0], -1)
        return self._along_scan(
            everywhere.index_copy(0, best, descriptions), first.maps.index_copy(0, best, maps)
        )

    def _descriptions_and_maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        def encode(inner: Tensor) -> Encoded:
            features, maps = ImageEncoder.forward(self, inner)
            assert maps is not None
            return Encoded(features[:, -DESCRIPTION_WIDTH:], in_context(maps, _tissue(inner)))

        descriptions, maps = self._within_tissue(images, encode)
        assert maps is not None
        return descriptions, maps

    def _along_scan(self, descriptions: Tensor, maps: Tensor) -> Encoded:
        """Smoothing the maps first favours a lesion that stays in its place from slice to slice."""
        cells = _among_neighbours(maps.flatten(2).transpose(0, 1))
        scores = _among_neighbours(self.readout.pooling(cells.transpose(0, 1)))
        return Encoded(torch.cat([scores, smooth_along_scan(descriptions)], dim=1), maps)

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
        inner, margins = _without_air(images)
        activations = self.backbone(inner)
        pixels, kinds = self.segmenter(inner, activations)
        return (
            pad(self.readout(activations).maps, margins, value=_NO_EVIDENCE),
            pad(pixels, [cells * STRIDE for cells in margins], value=_NO_EVIDENCE),
            pad(kinds, margins),
        )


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


def _without_air(images: Tensor) -> tuple[Tensor, tuple[Any, ...]]:
    """The images cut down to their tissue, and the cells that were cut off, as `pad` takes them."""
    (top, bottom), (left, right) = _tissue_cells(images)
    inner = images[..., top * STRIDE : bottom * STRIDE, left * STRIDE : right * STRIDE]
    rows, columns = (side // STRIDE for side in images.shape[2:])
    return inner, (left, columns - right, top, rows - bottom)


def _tissue(images: Tensor) -> Tensor:
    """`(slices, 1, rows, columns)`: the share of each cell that is neither black nor white."""
    sample = images[:, images.shape[1] // 3, None, ::4, ::4]
    return avg_pool2d(((sample > 8) & (sample < 247)).float(), STRIDE // 4)


def _tissue_cells(images: Tensor) -> list[tuple[Any, Any]]:
    """The rows and columns of cells around all soft tissue. The air beyond is skipped.

    The bounds stay tensors, so that an exported model finds them anew in each scan.
    """
    tissue = (_tissue(images) == 1).float().amax(dim=(0, 1)).cpu()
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


def _among_neighbours(logits: Tensor) -> Tensor:
    """Smoothed, but not so far that a clear lesion in a single slice would be lost."""
    return torch.maximum(smooth_along_scan(logits), logits - _MOST_LOST_TO_NEIGHBOURS)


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
