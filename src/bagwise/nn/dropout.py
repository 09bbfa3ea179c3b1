"""Dropout that is quick on a CPU, and repeatable in threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


@contextmanager
def dropout_seeded(seed: int) -> Iterator[None]:
    """Give this thread's dropout on the CPU a generator of its own."""
    token = _generator.set(torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _generator.reset(token)


class Dropout(nn.Module):
    """Dropout at a rate rounded to 256ths, for which a random byte a value is enough.

    `nn.Dropout` draws a whole random number for each, which on a CPU takes as long as a layer.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = min(255, round(256 * rate))

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.dropped):
            return x
        words = x.new_empty(-(-x.numel() // 8), dtype=torch.int64)
        words.random_(-(2**63), None, generator=_generator.get() if x.is_cpu else None)
        draws = words.view(torch.uint8)[: x.numel()].view(x.movedim(1, -1).shape)
        kept = (draws >= self.dropped).movedim(-1, 1)
        return (x * kept).mul_(256 / (256 - self.dropped))
