"""Some of PyTorch's layers in forms that train faster on a CPU. Predictions are PyTorch's own."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from bagwise.nn.dropout import Dropout
from bagwise.nn.precision import has_bfloat16

_HAS_BFLOAT16 = has_bfloat16(torch.device("cpu"))
# In smaller products, converting costs more than it saves.
_PRODUCTS_WORTH_CONVERTING = 2**21
_ROWS_WORTH_SPLITTING = 2048


class Linear(nn.Linear):
    """In training, large products are taken in bfloat16 where the CPU has instructions for it.

    The weights, the result and the optimiser's state stay in float32.
    """

    def is_mixed(self, rows: int) -> bool:
        """Whether it would train on this many rows in bfloat16."""
        weight = self.weight
        is_large = rows * weight.numel() >= _PRODUCTS_WORTH_CONVERTING
        return is_large and _HAS_BFLOAT16 and weight.is_cpu and weight.dtype == torch.float32

    def forward(self, x: Tensor) -> Tensor:
        is_mixed = self.training and x.dtype == torch.float32
        if not (is_mixed and self.is_mixed(x.numel() // self.in_features)):
            return super().forward(x)
        if x.ndim == 2:
            return _BFloat16Linear.apply(x, self.weight, self.bias, None)
        return self(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)

    def rectified(self, rows: Tensor, dropout: Dropout) -> Tensor:
        """`dropout(relu(self(rows)))` as one step. The rows may be in bfloat16 already."""
        if self.training and self.is_mixed(rows.shape[0]):
            return _BFloat16Linear.apply(rows, self.weight, self.bias, dropout)
        return dropout(self(rows.to(self.weight.dtype)).relu())


class _BFloat16Linear(torch.autograd.Function):
    """With a `Dropout`, ReLU and that dropout follow, in place."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dropout: Dropout | None
    ) -> Tensor:
        pieces, weight = _in_pieces(x), weight.bfloat16()
        y = _times(pieces, weight.T, x.shape[0])
        if bias is not None:
            y.add_(bias)
        if dropout:
            dropout.drop_(y.relu_())
        ctx.dropout = dropout
        ctx.save_for_backward(weight, y if dropout else None, *pieces)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, y, *pieces = ctx.saved_tensors
        if ctx.dropout:
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0).mul_(ctx.dropout.gain)
        rounded, (of_x, of_weight, of_bias, _) = _in_pieces(gradient), ctx.needs_input_grad
        of_pieces = ((each.T @ x).float() for each, x in zip(rounded, pieces, strict=True))
        return (
            _times(rounded, weight, gradient.shape[0]) if of_x else None,
            reduce(Tensor.add_, of_pieces) if of_weight else None,
            gradient.sum(0) if of_bias else None,
            None,
        )


def _round_step(count: int) -> int:
    """oneDNN compiles a kernel for each shape, so only multiples of this many rows are used."""
    return max(32, 1 << max(0, count.bit_length() - 5))


def round_bfloat16(x: Tensor) -> Tensor:
    """`(..., rows, columns)` in bfloat16, filled up with zeros to a round number of rows."""
    count = x.shape[-2]
    return pad(x.bfloat16(), (0, 0, 0, -count % _round_step(count)))


def _in_pieces(rows: Tensor) -> list[Tensor]:
    """In bfloat16, as one or two pieces of round sizes. The last is filled up with zeros.

    The first of two needs no copy if the rows are in bfloat16 already.
    """
    count, width = rows.shape
    rest = count % _round_step(count)
    if not rest:
        return [rows.bfloat16()]
    if count > _ROWS_WORTH_SPLITTING:
        return [rows[:-rest].bfloat16(), round_bfloat16(rows[-rest:])]
    filled = rows.new_empty((count - rest + _round_step(count), width), dtype=torch.bfloat16)
    filled[:count] = rows
    filled[count:].zero_()
    return [filled]


def _times(pieces: list[Tensor], matrix: Tensor, count: int) -> Tensor:
    """The first `count` rows of the product, in float32."""
    if len(pieces) == 1:
        return (pieces[0] @ matrix)[:count].float()
    (first, last), product = pieces, matrix.new_empty((count, matrix.shape[1]), dtype=torch.float32)
    product[: len(first)] = first @ matrix
    product[len(first) :] = (last @ matrix)[: count - len(first)]
    return product


class MLP(nn.Sequential):
    """Layer norm, a wide layer, GELU and a layer back, for `(rows, width)`.

    Where `Linear` would take bfloat16, the wide values stay in it.
    """

    def __init__(self, width: int, units: int) -> None:
        layers = Linear(width, units), nn.GELU(), Linear(units, width)
        super().__init__(nn.LayerNorm(width), *layers)

    def forward(self, rows: Tensor) -> Tensor:
        (norm, widen, gelu, narrow), count = self, rows.shape[0]
        if not (self.training and rows.dtype == torch.float32 and widen.is_mixed(count)):  # type: ignore[operator]
            return super().forward(rows)

        def through(layer: Any, x: Tensor) -> Tensor:
            return linear(x, layer.weight.bfloat16(), layer.bias.bfloat16())

        return through(narrow, gelu(through(widen, round_bfloat16(norm(rows)))))[:count].float()


class Tanh(nn.Module):
    """In training it is computed as 2σ(2x) − 1: on some CPUs, tanh takes ten times as long as σ."""

    def forward(self, x: Tensor) -> Tensor:
        return _TanhBySigmoid.apply(x) if self.training and x.is_cpu else x.tanh()


class _TanhBySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = (x + x).sigmoid_()
        ctx.save_for_backward(y.add_(y).sub_(1))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)
