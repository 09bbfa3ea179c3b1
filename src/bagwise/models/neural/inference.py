"""Running an ensemble of trained networks on bags, and averaging their outputs."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import interpolate

from bagwise.data.labels import LabelEncoder
from bagwise.models.prediction import ModelOutput
from bagwise.nn.network import Network, batched


@torch.no_grad()
def infer(
    networks: Sequence[Network],
    bags: Iterable[np.ndarray],
    encoder: LabelEncoder,
    *,
    max_pooling: bool = False,
) -> list[ModelOutput]:
    """Average the networks' logits. Their disagreement adds to the GP's variance.

    The networks may differ. Attention and score maps are averaged over those that have them.

    Args:
        max_pooling: Give each bag the logits of its highest instance, in place of the pooling's.
    """
    return [
        output
        for batch in batched(bags)
        for output in _infer_batch(networks, batch, encoder, max_pooling)
    ]


@torch.no_grad()
def embed(networks: Sequence[Network], bag: np.ndarray) -> np.ndarray:
    """`(instances, features)`: what each network makes of each instance, side by side."""
    pairs = zip(networks, _inputs(networks, [bag]), strict=True)
    return torch.cat([network.encoder.embed(x) for network, x in pairs], dim=1).cpu().numpy()


def _inputs(networks: Sequence[Network], bags: list[np.ndarray]) -> list[Tensor]:
    """Each network's input, made once for all that share a transform."""
    sharing = {network.transform: network for network in networks}
    inputs = {transform: network.input_for(bags) for transform, network in sharing.items()}
    return [inputs[network.transform] for network in networks]


class EnsembleOutput(NamedTuple):
    """The networks' average for a batch of bags.

    Attributes:
        logits, logit_stds: `(bags, outputs)`.
        instance_logits: `(instances, outputs)`, the bags end to end.
        attention: `(bags, longest)`.
        maps: `(instances, outputs, rows, columns)` logits.
    """

    logits: Tensor
    logit_stds: Tensor
    instance_logits: Tensor
    embeddings: Tensor
    attention: Tensor | None
    maps: Tensor | None


def ensemble_output(
    networks: Sequence[Network], inputs: Sequence[Tensor], sizes: list[int], *, max_pooling: bool
) -> EnsembleOutput:
    """From each network's input to their average. `export` traces this, so it keeps to tensors."""
    pooled, by_instance, maps = [], [], []
    first = networks[0].encoder(inputs[0])
    later = (n.encoder.following(first, x) for n, x in zip(networks[1:], inputs[1:], strict=True))
    for network, (features, score_map) in zip(networks, [first, *later], strict=True):
        pooled.append(network.pool(features, sizes))
        by_instance.append(network.instance_logits(features, sizes))
        if score_map is not None and score_map.ndim == 4:
            maps.append(score_map)
    member_logits = [output.predictive_logits() for output in pooled]
    logits, instance_logits = _mean(member_logits), _mean(by_instance)
    variances = _mean([output.logit_variances() for output in pooled])
    disagreement = _mean([(member - logits) ** 2 for member in member_logits])
    if max_pooling:
        bags = instance_logits.split(sizes) if len(sizes) > 1 else [instance_logits]
        logits = torch.stack([bag.amax(0) for bag in bags])
    attending = [output.attention_logits for output in pooled]
    weights = [values.softmax(-1).mean(0) for values in attending if values is not None]
    return EnsembleOutput(
        logits=logits,
        logit_stds=(variances + disagreement).sqrt(),
        instance_logits=instance_logits,
        embeddings=torch.cat([output.embeddings for output in pooled], dim=1),
        attention=_mean(weights) if weights else None,
        maps=_mean(_on_finest_grid(maps)) if maps else None,
    )


def _infer_batch(
    networks: Sequence[Network], bags: list[np.ndarray], encoder: LabelEncoder, max_pooling: bool
) -> list[ModelOutput]:
    sizes = [len(bag) for bag in bags]
    average = ensemble_output(networks, _inputs(networks, bags), sizes, max_pooling=max_pooling)
    arrays: list[Any] = [None if values is None else values.cpu().numpy() for values in average]
    logits, stds, instance_logits, embeddings, attention, heat = arrays

    outputs = []
    for bag, stop in enumerate(np.cumsum(sizes)):
        rows = slice(stop - sizes[bag], stop)
        scored = encoder.scored_output(logits[bag])
        outputs.append(
            ModelOutput(
                logits=logits[bag].astype(float),
                scores=expit(instance_logits[rows, scored].astype(float)),
                logit_std=float(stds[bag, 0]),
                attention=None if attention is None else attention[bag, : sizes[bag]],
                heatmaps=None if heat is None else expit(heat[rows, scored]),
                embedding=embeddings[bag],
            )
        )
    return outputs


def _mean(values: list[Tensor]) -> Tensor:
    return torch.stack(values).mean(0) if len(values) > 1 else values[0]


def _on_finest_grid(maps: list[Tensor]) -> list[Tensor]:
    grid = max(values.shape[2:] for values in maps)
    return [m if m.shape[2:] == grid else interpolate(m, grid, mode="bilinear") for m in maps]
