"""Dropout that is quick on a CPU, and repeatable in threads."""

import torch
from torch import Tensor, nn


class TakesGenerator(nn.Module):
    """A module whose `forward` takes a `torch.Generator` for its dropout, after the input."""


class Dropout(nn.Module):
    """Dropout at a rate rounded to 256ths, for which one random byte per value is enough.

    `nn.Dropout` draws a whole random number for each, which on a CPU takes as long as a layer.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(255, round(256 * rate))

    @property
    def gain(self) -> float:
        """The factor on the values that are kept."""
        return 256 / (256 - self.dropped) if self.training else 1.0

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        if not (self.training and self.dropped):
            return x
        return (x * self._kept(x, generator)).mul_(self.gain)

    def drop_(self, x: Tensor) -> None:
        """In place."""
        if self.training and self.dropped:
            x.mul_(self._kept(x, None)).mul_(self.gain)

    def _kept(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        words = x.new_empty(-(-x.numel() // 8), dtype=torch.int64)
        words.random_(-(2**63), None, generator=generator)
        draws = words.view(torch.uint8)[: x.numel()].view(x.movedim(1, -1).shape)
        # The same as `draws >= dropped`, but bytes multiply several times faster than booleans.
        return draws.clamp_(self.dropped - 1, self.dropped).sub_(self.dropped - 1).movedim(-1, 1)
