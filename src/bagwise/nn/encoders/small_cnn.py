"""A small convolutional network for images or volumes."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import conv2d, conv3d

from bagwise.nn.encoders.image import as_affine, channels_last


class SmallCNN(nn.Module):
    """A few convolutions with batch norm, in two or three dimensions.

    Args:
        layers: The width, stride and dilation of each. A stride of 2 comes with a kernel of 4,
            so that a map's cells stay centred on the pixels that they cover.
    """

    def __init__(
        self, channels: int, layers: Sequence[tuple[int, int, int]], dims: int = 2
    ) -> None:
        super().__init__()
        conv, norm = (nn.Conv2d, nn.BatchNorm2d) if dims == 2 else (nn.Conv3d, nn.BatchNorm3d)
        self.layers = nn.Sequential()
        for width, stride, dilation in layers:
            kernel = conv(channels, width, 2 + stride, stride, dilation, dilation, bias=False)
            self.layers.append(ConvNormReLU(kernel, norm(width)))
            channels = width
        self.width = channels

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(normalized(images))


class ConvNormReLU(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.Conv3d, norm: nn.BatchNorm2d | nn.BatchNorm3d) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, x: Tensor) -> Tensor:
        return conv_norm(x, self.conv, self.norm).relu_()


def normalized(images: Tensor) -> Tensor:
    """Grey levels with the brain near 0."""
    return channels_last(images).sub_(110).div_(64)


def conv_norm(
    x: Tensor, conv: nn.Conv2d | nn.Conv3d, norm: nn.BatchNorm2d | nn.BatchNorm3d
) -> Tensor:
    """Convolution, then batch norm. Fixed statistics are folded into the convolution."""
    if norm.training:
        return norm(conv(x))
    scale, shift = as_affine(norm)
    kernel = conv.weight * scale.view(-1, *[1] * (x.ndim - 1))
    convolve = conv2d if x.ndim == 4 else conv3d
    return convolve(x, kernel, shift, conv.stride, conv.padding, conv.dilation)
