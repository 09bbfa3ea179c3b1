"""Sparse GPs stacked on one another, with sampling in between (Salimbeni and Deisenroth 2017)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from bagwise.nn.gp import Gaussian, SparseGP


class DeepGP(nn.Module):
    """Hidden layers with linear means, and one scalar layer with a constant mean.

    Every output of every layer has its own inducing points and length scales.
    """

    def __init__(self, features: int, hidden: Sequence[int], inducing_points: int) -> None:
        super().__init__()
        self.noise_width = sum(hidden)
        widths = [features, *hidden]
        self.layers = [
            *(SparseGP(*s, inducing_points, mean="linear", shared=False) for s in pairwise(widths)),
            SparseGP(widths[-1], 1, inducing_points, mean="constant", shared=False),
        ]
        self.registered = nn.ModuleList(self.layers)

    def forward(self, x: Tensor, noise: Tensor) -> Gaussian:
        """The `(draws, instances)` output for each draw of the hidden layers.

        Args:
            noise: Standard normal, `(draws, instances or 1, noise_width)`.
        """
        for layer in self.layers[:-1]:
            f = layer(x)
            width = f.mean.shape[-1]
            x, noise = f.mean + f.variance.sqrt() * noise[..., :width], noise[..., width:]
        return Gaussian(*(moment.squeeze(-1) for moment in self.layers[-1](x)))

    def kl(self) -> Tensor:
        return torch.stack([layer.kl() for layer in self.layers]).sum()

    @torch.no_grad()
    def start_from(self, x: Tensor) -> None:
        """Start each hidden mean as a projection on the main axes, and each Z on real inputs."""
        for layer in self.layers:
            layer.start_from(x)
            if isinstance(layer.mean, nn.Linear):
                axes = torch.linalg.svd(x - x.mean(0), full_matrices=False).Vh
                count = min(len(axes), layer.mean.out_features)
                layer.mean.weight[:count] = axes[:count]
                x = layer.mean(x)
