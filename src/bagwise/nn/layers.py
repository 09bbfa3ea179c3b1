"""Two of PyTorch's layers in forms that train faster on a CPU. Predictions are PyTorch's own."""

from typing import Any

import torch
from torch import Tensor, nn

from bagwise.nn.precision import has_bfloat16

_HAS_BFLOAT16 = has_bfloat16(torch.device("cpu"))
# In smaller products, converting costs more than it saves.
_PRODUCTS_WORTH_CONVERTING = 2**21


class Linear(nn.Linear):
    """In training, large products are taken in bfloat16 where the CPU has instructions for it.

    The weights, the result and the optimiser's state stay in float32.
    """

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.training and _HAS_BFLOAT16 and x.is_cpu and x.dtype == torch.float32
        if not (mixed and x.numel() * self.out_features >= _PRODUCTS_WORTH_CONVERTING):
            return super().forward(x)
        rows = _BFloat16Linear.apply(x.reshape(-1, x.shape[-1]), self.weight, self.bias)
        return rows.view(*x.shape[:-1], -1)


class _BFloat16Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        rounded, weight = _in_bfloat16(x), weight.bfloat16()
        ctx.save_for_backward(rounded, weight)
        y = (rounded @ weight.T)[: len(x)].float()
        return y if bias is None else y.add_(bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), rounded = ctx.saved_tensors, _in_bfloat16(gradient)
        of_x, of_weight, of_bias = ctx.needs_input_grad
        return (
            (rounded @ weight)[: len(gradient)].float() if of_x else None,
            (rounded.T @ x).float() if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _in_bfloat16(rows: Tensor) -> Tensor:
    """Filled up with zeros to a round number of rows, as oneDNN compiles a kernel per shape."""
    count, step = len(rows), max(32, 1 << max(0, len(rows).bit_length() - 5))
    rounded = rows.new_empty((count + -count % step, rows.shape[1]), dtype=torch.bfloat16)
    rounded[:count], rounded[count:] = rows, 0
    return rounded


class Tanh(nn.Module):
    """In training it is computed as 2σ(2x) − 1: on some CPUs, tanh takes ten times as long as σ."""

    def forward(self, x: Tensor) -> Tensor:
        return (2 * (2 * x).sigmoid_()).sub_(1) if self.training and x.is_cpu else x.tanh()
