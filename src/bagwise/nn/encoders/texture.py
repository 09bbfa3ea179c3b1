"""A fixed encoder for H&E tiles, for cohorts too small to train a CNN on."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d

from bagwise.errors import BagwiseError
from bagwise.nn.encoders.base import Encoded, Encoder

_SMALLEST_SIDE = 16
# Hematoxylin, eosin and DAB as optical densities in RGB (Ruifrok and Johnston 2001).
_STAINS = [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]
_FLAT = 0.02
_PIXELS_AT_ONCE = 2**16


class TextureEncoder(Encoder):
    """Each stain's mean, SD, and 13 measures of local shape at every halving of the tile.

    From Gaussian derivatives, a pixel is a slope, a blob or a line, light or dark, or a saddle.
    The measures are the shares of these classes and ratios of the derivatives' sizes, so they
    ignore flips and turns, and hardly depend on the strength of the staining.
    """

    unmixing: Tensor
    filters: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        if shape[0] != 3 or shape[-1] < _SMALLEST_SIDE:
            raise BagwiseError(
                f"encoder=texture needs RGB tiles of {_SMALLEST_SIDE} pixels or more."
            )
        self.scales = (shape[-1] // _SMALLEST_SIDE).bit_length()
        self.width = 2 * (2 + 13 * self.scales)
        self.register_buffer("unmixing", torch.tensor(_STAINS).inverse()[:, :2].T.contiguous())
        self.register_buffer("filters", _derivatives())

    def forward(self, tiles: Tensor) -> Encoded:
        if torch.jit.is_tracing():
            return Encoded(self._describe(tiles))
        chunks = tiles.split(max(1, _PIXELS_AT_ONCE // tiles[0, 0].numel()))
        return Encoded(torch.cat([self._describe(chunk) for chunk in chunks]))

    def _describe(self, tiles: Tensor) -> Tensor:
        density = -((tiles.float() + 1) / 256).log()
        stains = (self.unmixing @ density.flatten(2)).view(-1, 1, *tiles.shape[2:])
        mean, deviation = stains.mean((2, 3)), stains.std((2, 3))
        parts = [mean, deviation]
        for _ in range(self.scales):
            parts.append(self._shapes(stains, deviation))
            stains = avg_pool2d(stains, 2)
        return torch.cat(parts, dim=1).view(-1, self.width)

    def _shapes(self, stains: Tensor, deviation: Tensor) -> Tensor:
        dx, dy, laplacian, shear, twist = conv2d(stains, self.filters).flatten(2).unbind(1)
        slope, saddle = (dx * dx + dy * dy).sqrt(), (shear * shear + twist * twist).sqrt()
        lines = (saddle + laplacian) / 2**0.5, (saddle - laplacian) / 2**0.5
        classes = torch.stack([2 * slope, laplacian, -laplacian, *lines], dim=1)
        strongest = torch.maximum(classes.amax(1), saddle)
        least = strongest.clamp(min=_FLAT)[:, None]
        winners = torch.ge(classes, least, out=torch.empty_like(classes))
        shares = winners.mean(-1) / ((strongest > _FLAT).float().mean(-1, keepdim=True) + 0.01)
        sizes = torch.stack([slope, laplacian.relu(), (-laplacian).relu(), saddle], dim=1)
        mean, rms = sizes.mean(-1) + 1e-3, sizes.square().mean(-1).sqrt() + 1e-3
        ratios = [mean[:, 1:] / mean[:, :1], rms / mean, mean[:, :1] / (deviation + 0.01)]
        return torch.cat([shares, torch.cat(ratios, dim=1).log()], dim=1)


def _derivatives() -> Tensor:
    """∂x, ∂y, ∂xx + ∂yy, ∂xx − ∂yy and 2 ∂xy of a Gaussian with σ = 1 pixel."""
    x = torch.arange(-3.0, 4.0)
    bell = (-(x**2) / 2).softmax(0)
    first, second = -x * bell, (x**2 - 1) * bell
    dx, dxx = torch.outer(bell, first), torch.outer(bell, second - second.mean())
    return torch.stack([dx, dx.T, dxx + dxx.T, dxx - dxx.T, 2 * torch.outer(first, first)])[:, None]
