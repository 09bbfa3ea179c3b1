"""A 3-D encoder for CT patches that starts from local histograms."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, embedding

_BINS = 8


class DensityCNN(nn.Module):
    """Convolutions over the share of each 2 x 2 x 2 block that falls in each of 8 bins a window.

    A finding in CT is mostly a region within a band of Hounsfield units. On raw values a network
    must build that band from several units at once, and labels on whole scans give too little
    gradient to start; here one weight selects it. Shares are raised to the fourth power, which
    keeps solid regions and fades the rims that every edge leaves in the bins between its sides.
    """

    table: Tensor

    def __init__(self, channels: int, width: int = 16) -> None:
        super().__init__()
        self.width, self.bins = width, channels * _BINS
        distances = torch.linspace(0, _BINS - 1, 256)[:, None] - torch.arange(_BINS)
        self.register_buffer("table", (1.25 - distances.abs()).clamp(0, 1), persistent=False)
        self.layers = nn.Sequential(
            nn.BatchNorm3d(self.bins, eps=1e-3, affine=False),
            nn.Conv3d(self.bins, width, 1),
            nn.ReLU(inplace=True),
            nn.Conv3d(width, width, 3, padding=(1, 0, 0)),
            nn.ReLU(inplace=True),
        )

    def forward(self, patches: Tensor) -> Tensor:
        levels = patches.movedim(1, -1).int()
        shares = embedding(levels, self.table).view(*levels.shape[:-1], self.bins).movedim(-1, 1)
        return self.layers(avg_pool3d(shares, 2).pow_(4))
