"""The parts of a network that finds small lesions: a score map, and attention to its evidence."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from bagwise.nn.encoders.base import Encoded
from bagwise.nn.encoders.image import ImageEncoder

STRIDE = 8
_NO_EVIDENCE = -10.0


class EvidenceEncoder(ImageEncoder):
    """Trains on crops, and reads the slices of one scan at a time.

    A training batch holds crops of many patients, so batch norm uses the batch's statistics and
    the batch is never chunked. Training pools a few cells, to spread the gradient; a slice is
    scored by its highest cell, so that a small lesion is not diluted.
    """

    def train(self, mode: bool = True) -> "EvidenceEncoder":
        nn.Module.train(self, mode)
        return self

    def forward(self, images: Tensor) -> Encoded:
        if self.training:
            return self.encode(images)
        (top, bottom), (left, right) = _tissue_cells(images)
        inner = images[..., top * STRIDE : bottom * STRIDE, left * STRIDE : right * STRIDE]
        maps = super().forward(inner).maps
        assert maps is not None
        rows, columns = (side // STRIDE for side in images.shape[2:])
        maps = pad(maps, (left, columns - right, top, rows - bottom), value=_NO_EVIDENCE)
        return Encoded(maps.amax(dim=(2, 3)), maps)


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


class SmoothAlongScan(nn.Module):
    """Averages each slice's scores with its neighbours' as 1 : 2 : 1, since lesions have depth.

    The crops of a training bag are no neighbours, so training leaves them as they are.
    """

    def forward(self, scores: Tensor) -> Tensor:
        if self.training:
            return scores
        padded = torch.cat([scores[..., :1, :], scores, scores[..., -1:, :]], dim=-2)
        return (padded[..., :-2, :] + 2 * scores + padded[..., 2:, :]) / 4


class EvidenceAttention(nn.Module):
    """An attention logit that rises with an instance's first score, at a learned rate."""

    def __init__(self) -> None:
        super().__init__()
        self.log_sharpness = nn.Parameter(torch.zeros(()))

    def forward(self, scores: Tensor) -> Tensor:
        return self.log_sharpness.exp() * scores[..., :1]
