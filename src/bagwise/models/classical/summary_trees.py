"""Extremely randomised trees on each bag's summary."""

from typing import ClassVar

import numpy as np

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.classical.trees import Trees, grow_tree, vote_logits
from bagwise.models.kernels import chunks
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count


class SummaryTrees(BagClassifier):
    """Extra trees (Geurts et al. 2006) on each feature's minimum, maximum and mean in the bag.

    A bag's probability is the trees' mean vote on [min_i h_i, max_i h_i, mean_i h_i]. An instance
    scores as a bag of one.

    Args:
        trees: The number of trees.
    """

    name = "summary-trees"
    stored: ClassVar = {"trees_": Trees}

    trees: Count = 300

    def _fit(self, data: Dataset) -> None:
        self.trees_ = self._grown(_summaries(data.features), data.positive)

    def _grown(self, summaries: np.ndarray, positive: np.ndarray) -> Trees:
        rng = np.random.RandomState(self.random_state)
        return Trees.of([grow_tree(summaries, positive, rng) for _ in range(self.trees)])

    def held_out_logits(self, data: Dataset, folds: int = 5) -> np.ndarray:
        """As for any model, but without scoring the instances, which would take the longest."""
        summaries, logits = _summaries(data.features), np.full(data.targets.shape, np.nan)
        for kept, held in data.splits(folds, seed=self.random_state):
            trees = self._grown(summaries[kept], data.positive[kept])
            logits[held, 0] = vote_logits(trees(summaries[held]))
        return logits

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        logits = vote_logits(self.trees_(_summaries(bags)))[:, None]
        runs = chunks(len(bags.instances))
        votes = np.concatenate([self.trees_(np.tile(bags.instances[rows], 3)) for rows in runs])
        pairs = zip(logits, bags.split(votes), strict=True)
        return [ModelOutput(logits=logit, scores=scores) for logit, scores in pairs]


def _summaries(bags: Bags) -> np.ndarray:
    rows = [(bag.min(axis=0), bag.max(axis=0), bag.mean(axis=0, dtype=float)) for bag in bags]
    return np.array(rows, dtype=np.float32).reshape(len(bags), -1)
