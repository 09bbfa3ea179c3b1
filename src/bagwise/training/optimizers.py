"""Updating a network's weights from its gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from bagwise.nn.network import Network
from bagwise.nn.self_attention import PyramidPositionEncoding, SelfAttention, TransformerBlock

# A GP has far to go from its prior, and its inducing points must keep up with the encoder. Past
# the ceiling, its posterior would jitter about and its KL term with it.
_GP_RATE_FACTOR, _GP_RATE_CEILING = 10, 0.01
# At the rate that suits the other layers, self-attention saturates within a few steps.
_TRANSFORMER_RATE_FACTOR = 0.2
_TRANSFORMER_LAYERS = (SelfAttention, TransformerBlock, PyramidPositionEncoding)
_LARGEST_GRADIENT = 5.0
_MOMENTUM = 0.9


class Optimizers:
    """AdamW, with weight decay on matrices only; and Muon for the convolutions, if asked."""

    def __init__(self, network: Network, rate: float, weight_decay: float, *, muon: bool) -> None:
        self.parameters = list(network.parameters())
        of_gps = [parameter for gp in network.gps for parameter in gp.process.parameters()]
        kernels = [parameter for parameter in self.parameters if muon and parameter.ndim == 4]
        layers = nn.ModuleList(m for m in network.modules() if isinstance(m, _TRANSFORMER_LAYERS))
        slow = [parameter for parameter in layers.parameters() if parameter.ndim > 1]
        taken = set(map(id, of_gps + kernels + slow))
        others = [parameter for parameter in self.parameters if id(parameter) not in taken]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in others if p.ndim <= 1]},
            {"params": of_gps, "lr": min(_GP_RATE_FACTOR * rate, _GP_RATE_CEILING)},
            {"params": slow, "lr": _TRANSFORMER_RATE_FACTOR * rate, "weight_decay": weight_decay},
        ]
        filled = [group for group in groups if group["params"]]
        self.all: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(filled, rate, weight_decay=0, fused=True)
        ]
        if kernels:
            self.all.append(Muon(kernels, rate, weight_decay))
        self.rates = [[group["lr"] for group in each.param_groups] for each in self.all]

    def step(self, rate_factor: float) -> None:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        # Asking would make a GPU's host wait.
        if not (norm.is_cpu and norm <= _LARGEST_GRADIENT):
            nn.utils.clip_grads_with_norm_(self.parameters, _LARGEST_GRADIENT, norm, foreach=True)
        for optimizer, rates in zip(self.all, self.rates, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * rate_factor
            optimizer.step()
            optimizer.zero_grad()

    def moments(self) -> list[Any]:
        return [
            [
                [index, {name: value.cpu().numpy() for name, value in values.items()}]
                for index, values in optimizer.state_dict()["state"].items()
            ]
            for optimizer in self.all
        ]

    def restore(self, moments: list[Any]) -> None:
        for optimizer, saved in zip(self.all, moments, strict=True):
            state = {
                index: {name: torch.tensor(value) for name, value in values.items()}
                for index, values in saved
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024) for convolutions: momentum, orthogonalised before each step.

    A step is scaled to the size of AdamW's, so both can share a learning rate. PyTorch's own Muon
    takes only matrices, and only from release 2.9 on.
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
