"""Running an ensemble of trained networks on bags, and averaging their outputs."""

from collections.abc import Iterable, Sequence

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


def _infer_batch(
    networks: Sequence[Network], bags: list[np.ndarray], encoder: LabelEncoder, max_pooling: bool
) -> list[ModelOutput]:
    sizes, pooled, by_instance, maps = [len(bag) for bag in bags], [], [], []
    for network, x in zip(networks, _inputs(networks, bags), strict=True):
        features, score_map = network.encoder(x)
        pooled.append(network.pool(features, sizes))
        by_instance.append(network.instance_logits(features, sizes))
        if score_map is not None and score_map.ndim == 4:
            maps.append(score_map)
    member_logits = _stacked([output.predictive_logits() for output in pooled])
    variances = _stacked([output.logit_variances() for output in pooled]).mean(axis=0)
    logits, stds = member_logits.mean(axis=0), np.sqrt(variances + member_logits.var(axis=0))
    instance_logits = _stacked(by_instance).mean(axis=0)
    embeddings = torch.cat([output.embeddings for output in pooled], dim=1).cpu().numpy()
    attending = [output.attention_logits for output in pooled]
    weights = [values.softmax(-1).mean(0) for values in attending if values is not None]
    attention = _stacked(weights).mean(axis=0) if weights else None
    heat = _stacked(_on_finest_grid(maps)).mean(axis=0) if maps else None

    outputs = []
    for bag, stop in enumerate(np.cumsum(sizes)):
        rows = slice(stop - sizes[bag], stop)
        bag_logits = instance_logits[rows].max(axis=0) if max_pooling else logits[bag]
        scored = encoder.scored_output(bag_logits)
        outputs.append(
            ModelOutput(
                logits=bag_logits.astype(float),
                scores=expit(instance_logits[rows, scored].astype(float)),
                logit_std=float(stds[bag, 0]),
                attention=None if attention is None else attention[bag, : sizes[bag]],
                heatmaps=None if heat is None else expit(heat[rows, scored]),
                embedding=embeddings[bag],
            )
        )
    return outputs


def _stacked(values: Sequence[Tensor]) -> np.ndarray:
    return np.stack([value.cpu().numpy() for value in values])


def _on_finest_grid(maps: list[Tensor]) -> list[Tensor]:
    grid = max(values.shape[2:] for values in maps)
    return [m if m.shape[2:] == grid else interpolate(m, grid, mode="bilinear") for m in maps]
