"""Muon (Jordan et al. 2024) for convolutions: momentum, orthogonalised before each step."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9


class Muon(torch.optim.Optimizer):
    """PyTorch's own takes only matrices, and only from release 2.9 on.

    A step is scaled to the size of AdamW's, so both can share a learning rate.
    """

    def __init__(self, kernels: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            state = self.state[kernel]
            if not state:
                state["momentum"] = torch.zeros_like(kernel)
            momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
            direction = _orthogonalised(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(
                direction.view_as(kernel), alpha=0.2 * max(direction.shape) ** 0.5 * group["lr"]
            )


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps that bring every singular value near 1."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
