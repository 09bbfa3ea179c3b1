"""Starting from another model: the setting `init`."""

from collections.abc import Mapping
from typing import Any, TypeVar

from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.inputs import task_with
from bagwise.models.registry import load_model
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights, load_weights, weights_of
from bagwise.tasks.base import Task

Model = TypeVar("Model", bound=BagClassifier)


def source_model(init: str, kind: type[Model]) -> Model:
    source = load_model(init)
    if not isinstance(source, kind):
        raise BagwiseError(f"{init} holds a {source.name} model, not {kind.name}.")
    return source


def require_same_task(init: str, task: Task, settings: Mapping[str, Any]) -> None:
    if task_with(type(task), task.model_dump() | dict(settings)) != task:
        raise BagwiseError(f"init keeps the preprocessing of {init}. Do not set another.")


def require_same_layers(init: str, ours: Network, theirs: Network) -> None:
    first, second = ({k: v.shape for k, v in n.state_dict().items()} for n in (ours, theirs))
    if first != second:
        raise BagwiseError(f"init needs the same architecture settings as {init}.")


def inherit(network: Network, source: Weights) -> None:
    """Take the weights that fit. A score map of other outputs starts as copies of the first."""
    weights = weights_of(network)
    for name, value in source.items():
        if value.shape == weights[name].shape:
            weights[name] = value
        elif name.startswith("encoder.readout.score."):
            weights[name][:] = value[0]
    load_weights(network, weights)
