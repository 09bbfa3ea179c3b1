"""The slice encoder of Pérez-Cano et al."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, max_unpool2d

from bagwise.nn.encoders import channels_last


class PaperCNN(nn.Module):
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
                self.blocks.append(nn.Dropout(dropout))
            channels, side = conv.out_channels, max(1, side // 2)
        self.width = channels * side**2

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(channels_last(images).mul_(1 / 255))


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
        if self.norm.training or not self.pools:
            x = self.norm(x.relu_())
            return max_pool2d(x, 2) if self.pools else x
        falling = (self.norm.weight < 0).view(-1, 1, 1)
        if falling.any():
            sign = 1 - 2 * falling.to(x)
            return self.norm((sign * _max_pool(sign * x)).relu_())
        return self.norm(_max_pool(x).relu_())


def _max_pool(x: Tensor) -> Tensor:
    if x.requires_grad:
        return _LeanMaxPool.apply(x)
    # max_pool2d always works out indices too, which takes longer than the maxima.
    rows, columns = (side // 2 * 2 for side in x.shape[2:])
    x = torch.maximum(x[:, :, 0:rows:2], x[:, :, 1:rows:2])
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
