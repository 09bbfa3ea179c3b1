"""The slice encoder of Pérez-Cano et al."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d, max_unpool2d, pad

from bagwise.nn.dropout import Dropout, TakesGenerator
from bagwise.nn.encoders.image import ImageEncoder, as_affine, channels_last


class PaperEncoder(ImageEncoder):
    """`PaperCNN`'s last map, flattened. At 512 px it takes one slice at a time."""

    def __init__(self, channels: int, side: int, dropout: float) -> None:
        cnn = PaperCNN(channels, side, dropout)
        super().__init__(cnn, nn.Flatten(), cnn.width, chunk_pixels=2**18)
        self.is_slow_in_float32 = side >= 512

    @torch.no_grad()
    def start_from(self, sample: Tensor) -> None:
        """Also scale each convolution to an output variance of 1.

        Fixed statistics would otherwise magnify every step of a layer with small outputs.
        """
        super().start_from(sample)
        for block in self.modules():
            if isinstance(block, _Block) and block.norm.running_var is not None:
                factor = block.norm.running_var.mean().clamp(min=1e-6).rsqrt()
                for parameter in block.conv.parameters():
                    parameter.mul_(factor)
        super().start_from(sample)


class PaperCNN(TakesGenerator):
    """Six blocks of convolution, ReLU, batch norm and 2 × 2 max pooling: 512² to 6 × 6 × 32.

    Images too small for six blocks get padding, and no pooling once one pixel is left.
    """

    def __init__(self, channels: int, side: int, dropout: float = 0.3) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for number in range(1, 7):
            if number == 1:
                conv = nn.Conv2d(channels, 16, 5, padding=2)
            else:
                conv = nn.Conv2d(channels, 32, 3, padding=0 if side >= 4 else 1)
                side -= 2 if side >= 4 else 0
            self.blocks.append(_Block(conv, pools=side >= 2))
            if number in (2, 5, 6):
                self.blocks.append(Dropout(dropout))
            channels, side = conv.out_channels, max(1, side // 2)
        self.width = channels * side**2

    def forward(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        first = self.blocks[0]
        if images.is_cpu and not (first.get_submodule("norm").training or torch.jit.is_tracing()):
            x = _around_air(self._early(), images)
        else:
            x = self.blocks[1](first(channels_last(images).mul_(1 / 255)))
        for block in list(self.blocks)[2:]:
            x = block(x, generator) if isinstance(block, Dropout) else block(x)
        return x

    def _early(self) -> Callable[[Tensor], Tensor]:
        """The first two blocks, with the scaling before each convolution folded into its kernel."""
        first, second = (cast(_Block, self.blocks[number]) for number in (0, 1))
        scale, shift = as_affine(first.norm)
        kernels = first.conv.weight / 255, second.conv.weight * scale.view(-1, 1, 1)
        bias = second.conv.weight.sum((2, 3)) @ shift + cast(Tensor, second.conv.bias)

        def early(images: Tensor) -> Tensor:
            x = first.pooled(_first_conv(channels_last(images), kernels[0], first.conv.bias))
            return second.norm(second.pooled(conv2d(x, kernels[1], bias)))

        return early


def _first_conv(x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """bfloat16 instructions take channels in pairs, which three channels do not fill.

    So two neighbouring pixels then count as one with twice the channels, in and out.
    """
    count, channels, rows, columns = x.shape
    if x.dtype != torch.bfloat16 or columns % 2 or bias is None:
        return conv2d(x, kernel, bias, padding=2)
    shifted = torch.cat([pad(kernel, (0, 1)), pad(kernel, (1, 0))]).movedim(1, -1)
    of_pairs = shifted.reshape(len(shifted), 5, 3, 2 * channels).movedim(-1, 1)
    pairs = x.movedim(1, -1).view(count, rows, columns // 2, -1).movedim(-1, 1)
    y = conv2d(pairs, of_pairs, bias.repeat(2), padding=(2, 1))
    return y.movedim(1, -1).reshape(count, rows, columns, -1).movedim(-1, 1)


def _around_air(early: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """`early(images)`, computed only on the rectangle that is not black.

    The first two blocks are most of the work, and give one same vector wherever they see only
    zeros. Their cell j sees the pixels 4j − 2 to 4j + 9.
    """
    lit = images.detach().numpy() != 0
    rows, columns = _span(lit.any(axis=(0, 1, 3))), _span(lit.any(axis=2).any(axis=(0, 1)))
    inner = early(images[..., rows, columns])
    shape = (*inner.shape[:2], *(side // 4 - 1 for side in images.shape[2:]))
    if inner.shape == shape:
        return inner
    air = inner[:1, :, :1, :1]
    if lit[0, :, rows, columns][:, :10, :10].any():
        air = early(images.new_zeros(1, images.shape[1], 8, 8))
    whole = air.expand(shape).clone(memory_format=torch.channels_last)
    top, left = rows.start // 4, columns.start // 4
    whole[..., top : top + inner.shape[2], left : left + inner.shape[3]] = inner
    return whole


def _span(lit: np.ndarray) -> slice:
    """Lengths go in steps of 32, since each new shape makes PyTorch compile its kernels anew."""
    places = np.flatnonzero(lit) if lit.any() else [0]
    start = max(0, places[0] - 8) // 4 * 4
    return slice(start, start + -(-(places[-1] + 9 - start) // 32) * 32)


class _Block(nn.Module):
    """Pools first, so that ReLU and batch norm see a quarter of the pixels.

    With fixed statistics both are monotonic in each channel, so the result is the same; a channel
    with a negative scale pools to its minimum.
    """

    def __init__(self, conv: nn.Conv2d, *, pools: bool) -> None:
        super().__init__()
        self.conv, self.norm, self.pools = conv, nn.BatchNorm2d(conv.out_channels, eps=1e-3), pools

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if self.norm.training or not self.pools or torch.jit.is_tracing():
            x = self.norm(x.relu_())
            return max_pool2d(x, 2) if self.pools else x
        return self.norm(self.pooled(x))

    def pooled(self, x: Tensor) -> Tensor:
        """From the convolution's output to the input of batch norm."""
        if self.norm.weight.min() >= 0:
            return _pool_and_relu(x)
        sign = 1 - 2 * (self.norm.weight < 0).view(-1, 1, 1).to(x)
        return (sign * _max_pool(sign * x)).relu_()


def _pool_and_relu(x: Tensor) -> Tensor:
    if x.dtype == torch.bfloat16 and not x.requires_grad:
        # Positive floats are ordered as their bits are, and integers need no conversion.
        return _max_pool(x.view(torch.int16)).relu_().view(x.dtype)
    return _max_pool(x).relu_()


def _max_pool(x: Tensor) -> Tensor:
    """It may overwrite `x`."""
    if x.requires_grad:
        return _LeanMaxPool.apply(x)
    # max_pool2d always works out indices too, which takes longer than the maxima.
    rows, columns = (side // 2 * 2 for side in x.shape[2:])
    even_rows = x[:, :, 0:rows:2]
    x = torch.maximum(even_rows, x[:, :, 1:rows:2], out=even_rows)
    return torch.maximum(x[..., 0:columns:2], x[..., 1:columns:2])


class _LeanMaxPool(torch.autograd.Function):
    """Keeps 32-bit indices for the backward pass. PyTorch's keeps the input too: six times more."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        pooled, indices = max_pool2d(x, 2, return_indices=True)
        ctx.save_for_backward(indices.int())
        ctx.sides = x.shape[2:]
        return pooled

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        indices = ctx.saved_tensors[0].long()
        return max_unpool2d(gradients[0], indices, (2, 2), output_size=ctx.sides)
