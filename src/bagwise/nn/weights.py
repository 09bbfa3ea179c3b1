"""A network's weights as plain arrays."""

import numpy as np
import torch
from torch import nn

Weights = dict[str, np.ndarray]


def weights_of(module: nn.Module) -> Weights:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Weights) -> None:
    """Load a whole state, strictly: a GP with part of its state would be wrong in silence."""
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
