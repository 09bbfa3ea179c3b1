"""Running trained networks on bags, and averaging an ensemble's answers."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from bagwise.data.labels import LabelEncoder
from bagwise.models.prediction import ModelOutput
from bagwise.nn.network import Network

_PADDED_INSTANCES_AT_ONCE = 4096


def _batches(bags: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Feature bags in groups that stay small when padded; bags of images one at a time."""
    batch: list[np.ndarray] = []
    longest = 0
    for bag in bags:
        longest = max(longest, len(bag))
        if batch and (bag.ndim > 2 or longest * (len(batch) + 1) > _PADDED_INSTANCES_AT_ONCE):
            yield batch
            batch, longest = [], len(bag)
        batch.append(bag)
    yield batch


def as_tensor(bags: Sequence[np.ndarray], like: torch.nn.Module) -> Tensor:
    """The bags' instances end to end, on the device of a module."""
    instances = bags[0] if len(bags) == 1 and bags[0].flags.writeable else np.concatenate(bags)
    return torch.from_numpy(instances).to(next(iter(like.state_dict().values())).device)


@torch.no_grad()
def bag_logits(network: Network, bags: Iterable[np.ndarray]) -> np.ndarray:
    outputs = (network(as_tensor(batch, network), [*map(len, batch)]) for batch in _batches(bags))
    return torch.cat([output.predictive_logits() for output in outputs]).cpu().numpy()


@torch.no_grad()
def infer(
    networks: Sequence[Network],
    bags: Iterable[np.ndarray],
    outputs: LabelEncoder,
    *,
    by_maximum: bool = False,
) -> list[ModelOutput]:
    """Average the networks' logits. Their disagreement adds to the GP's variance.

    Args:
        by_maximum: Let each bag's highest instance answer for it, in place of the pooling.
    """
    inferences = []
    for batch in _batches(bags):
        sizes, instances = [len(bag) for bag in batch], as_tensor(batch, networks[0])
        answers = [_answer(network, instances, sizes) for network in networks]
        stacked = {name: np.stack([answer[name] for answer in answers]) for name in answers[0]}
        mean = {name: values.mean(axis=0) for name, values in stacked.items()}
        spreads = np.sqrt(mean["variances"] + stacked["logits"].var(axis=0))
        for bag, stop in enumerate(np.cumsum(sizes)):
            own = slice(stop - sizes[bag], stop)
            logits = mean["instances"][own].max(axis=0) if by_maximum else mean["logits"][bag]
            output = outputs.explained(logits)
            inferences.append(
                ModelOutput(
                    logits=logits.astype(float),
                    scores=expit(mean["instances"][own, output].astype(float)),
                    spread=float(spreads[bag, 0]),
                    attention=mean["attention"][bag, : sizes[bag]] if "attention" in mean else None,
                    heatmaps=expit(mean["maps"][own, output]) if "maps" in mean else None,
                    embedding=stacked["embeddings"][:, bag].ravel(),
                )
            )
    return inferences


def _answer(network: Network, instances: Tensor, sizes: list[int]) -> dict[str, np.ndarray]:
    features, maps = network.encoder(instances)
    output = network.pool(features, sizes)
    answer = {
        "logits": output.predictive_logits(),
        "variances": output.logit_variances(),
        "embeddings": output.embeddings,
        "instances": network.instance_logits(features, sizes),
    }
    if output.attention_logits is not None:
        answer["attention"] = output.attention_logits.softmax(-1).mean(0)
    if maps is not None and maps.ndim == 4:
        answer["maps"] = maps
    return {name: value.cpu().numpy() for name, value in answer.items()}
