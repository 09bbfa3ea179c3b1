"""The first layers of ResNet-18, as a plain module that needs neither timm nor a download."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from bagwise.nn.encoders.small_cnn import conv_norm, normalized


class ShallowResNet(nn.Module):
    """The stem and the first two stages (He et al. 2016), for a stride of 8.

    The layers have timm's names, so its ImageNet weights fit. The third stage cost time and found
    no more blood.
    """

    width = 128

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_Block(64, 64, stride=1), _Block(64, 64, stride=1))
        self.layer2 = nn.Sequential(_Block(64, 128, stride=2), _Block(128, 128, stride=1))

    def forward(self, images: Tensor) -> Tensor:
        x = max_pool2d(conv_norm(normalized(images), self.conv1, self.bn1), 3, 2, 1).relu_()
        return self.layer2(self.layer1(x))


class _Block(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(channels, width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        change = conv_norm(conv_norm(x, self.conv1, self.bn1).relu_(), self.conv2, self.bn2)
        return (change + self.downsample(x)).relu_()
