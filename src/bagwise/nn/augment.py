"""Random changes that leave a bag's label as it is, applied on the device."""

import math
from collections.abc import Set

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def augment(images: Tensor, kinds: Set[str]) -> Tensor:
    """Change one bag's `(instances, channels, *pixels)` in [0, 255], all instances alike.

    Args:
        kinds: Of "flip" (left to right), "turn" (by right angles), "affine" (a small rotation
            and zoom, for 2-D images), "intensity" and "colour" (each channel on its own).
    """
    flip, turn, angle, zoom = torch.rand(4).tolist()
    if "flip" in kinds and flip < 0.5:
        images = images.flip(-1)
    if "turn" in kinds:
        images = images.rot90(int(4 * turn), (-2, -1))
    if "affine" in kinds and images.ndim == 4:
        angle, zoom = math.radians(30 * angle - 15), 0.9 + 0.2 * zoom
        cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
        matrix = torch.tensor([[[cos, -sin, 0], [sin, cos, 0]]], device=images.device)
        stack = images.flatten(0, 1)[None].float()
        grid = affine_grid(matrix, list(stack.shape), align_corners=False)
        images = grid_sample(stack, grid, align_corners=False).view(images.shape)
    if kinds & {"intensity", "colour"}:
        channels = images.shape[1] if "colour" in kinds else 1
        gain, shift = 2 * torch.rand(2, channels, *[1] * (images.ndim - 2)).to(images.device) - 1
        gain = 1 + 0.1 * gain
        images = torch.addcmul(128 * (1 - gain) + 10 * shift, images, gain).clamp_(0, 255)
    return images
