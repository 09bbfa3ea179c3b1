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


def load_matching_weights(module: nn.Module, source: Weights) -> None:
    """Load the weights whose names and shapes match, for a warm start.

    A score map with another number of outputs starts as copies of the source's first.
    """
    weights = weights_of(module)
    for name in source.keys() & weights.keys():
        if source[name].shape == weights[name].shape:
            weights[name] = source[name]
        elif name.startswith("encoder.readout.score."):
            weights[name][:] = source[name][0]
    load_weights(module, weights)
