"""The term of the loss that slice labels add."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from bagwise.data.dataset import Dataset
from bagwise.data.slice_labels import InstanceTargets

# Any more, and a few labelled scans would outweigh the labels of all the others.
_MOST_WEIGHT_PER_BAG = 4


@dataclass(frozen=True)
class InstanceLoss:
    """The cross-entropy of instance logits, with equal weight on positives and on negatives.

    Every negative scan gives negative instances, and often only a few scans give positive ones.
    Unweighted, that pushes all scores down, and does worse than no slice labels at all.
    """

    positive_weight: float
    negative_weight: float

    @classmethod
    def balanced_for(cls, data: Dataset) -> "InstanceLoss":
        targets = (data.instance_targets(bag).targets for bag in range(len(data)))
        shares = np.mean([[1 in values, 0 in values] for values in targets], axis=0)
        total = min(0.5, _MOST_WEIGHT_PER_BAG * shares.min())
        return cls(*(total / shares.clip(min=1 / len(data))).tolist())

    def __call__(self, logits: Tensor, labelled: Sequence[InstanceTargets]) -> Tensor:
        """The mean over the bags, whose `(instances,)` logits lie end to end.

        A bag counts the same however many instances are labelled. Of a positive group, only the
        highest logit counts, in the place of the group's first.
        """
        firsts, if_positive, if_negative, start = [], [], [], 0
        for targets, groups in labelled:
            _, first, group = np.unique(groups, return_index=True, return_inverse=True)
            counted = (first[group] == np.arange(len(targets))) & (targets == 1)
            firsts.append(start + first[group])
            if_positive.append(_shared(self.positive_weight, counted))
            if_negative.append(_shared(self.negative_weight, targets == 0))
            start += len(targets)
        index, positive, negative = (
            torch.from_numpy(np.concatenate(parts)).to(logits.device)
            for parts in (firsts, if_positive, if_negative)
        )
        highest = logits.scatter_reduce(0, index, logits, "amax", include_self=False)
        return (positive * softplus(-highest) + negative * softplus(logits)).sum() / len(labelled)


def _shared(weight: float, among: np.ndarray) -> np.ndarray:
    return (among * weight / max(1, among.sum())).astype(np.float32)
