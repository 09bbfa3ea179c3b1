"""The MIL forest, trained by deterministic annealing."""

from typing import ClassVar

import numpy as np
from scipy.special import expit
from sklearn.tree import ExtraTreeRegressor

from bagwise.data.dataset import Dataset
from bagwise.models.classical.relabelling import RelabellingClassifier
from bagwise.models.classical.trees import Trees, grow_tree, vote_logits
from bagwise.models.settings import Count
from bagwise.utils.parallel import parallel_map


class MILForest(RelabellingClassifier):
    """Randomised trees whose instance labels harden as a temperature falls (Leistner et al. 2010).

    Round t minimises Σ p̂·ℓ − T·H(p̂) at T = exp(−t/2), so p̂ ∝ exp(−ℓ/T) for the log loss ℓ, and
    each tree draws its own labels from p̂. A tree sees a random two thirds of the patients, and
    scores only the others, because a deep tree repeats the labels that it was given.

    Args:
        trees: The number of trees.
        depth: The greatest depth of a tree.
        leaf_size: The fewest instances in a leaf.
    """

    name = "mil-forest"
    stored: ClassVar = {"trees_": Trees, **RelabellingClassifier.stored}

    rounds: Count = 12
    trees: Count = 50
    depth: Count = 20
    leaf_size: Count = 3

    def _fit(self, data: Dataset) -> None:
        bags = data.features
        instances = np.ascontiguousarray(bags.instances)
        rng = np.random.default_rng(self.random_state)
        seen_by_tree = self._samples(data)
        unseen = np.sum(~seen_by_tree, axis=0)[bags.owners]
        grown: list[ExtraTreeRegressor] = []

        def refit(beliefs: np.ndarray) -> np.ndarray:
            def grow(job: tuple[np.ndarray, int]) -> tuple[ExtraTreeRegressor, np.ndarray]:
                seen, tree_rng = job[0][bags.owners], np.random.RandomState(job[1])
                labels = tree_rng.rand(seen.sum()) < beliefs[seen]
                tree = grow_tree(
                    instances[seen], labels, tree_rng, depth=self.depth, leaf_size=self.leaf_size
                )
                return tree, np.where(seen, 0, tree.predict(instances, check_input=False))

            jobs = list(zip(seen_by_tree, rng.integers(2**31, size=self.trees), strict=True))
            votes = np.zeros(len(instances))
            grown.clear()
            for tree, unseen_votes in parallel_map(grow, jobs, "Growing trees"):
                grown.append(tree)
                votes += unseen_votes
            return vote_logits(np.where(unseen, votes / np.maximum(unseen, 1), beliefs))

        self._relabel(refit, data.positive[bags.owners].astype(float), data)
        self.trees_ = Trees.of(grown)

    def _samples(self, data: Dataset) -> np.ndarray:
        """`(trees, bags)`: which bags each tree learns from."""
        seen = np.ones((self.trees, len(data.targets)), dtype=bool)
        for first in range(0, self.trees, 3):
            splits = data.splits(3, seed=self.random_state + first)
            for tree, (_, held) in zip(seen[first:], splits, strict=False):
                tree[held] = False
        return seen

    def _labels(self, margins: np.ndarray, data: Dataset, step: int) -> np.ndarray:
        return expit(margins / max(np.exp(-step / 2), 0.005))

    def _scores(self, instances: np.ndarray) -> np.ndarray:
        return vote_logits(self.trees_(instances))
