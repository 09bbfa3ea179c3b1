"""The MIL forest, trained by deterministic annealing."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

import numpy as np
from scipy.special import expit
from sklearn.tree import ExtraTreeRegressor

from bagwise.data.dataset import Dataset, Splits
from bagwise.models.classical.counting import instance_weights, kth_largest
from bagwise.models.classical.relabelling import RelabellingClassifier
from bagwise.models.classical.trees import Trees, grow_tree, vote_logits
from bagwise.models.settings import Count
from bagwise.stats.calibration import can_calibrate
from bagwise.stats.metrics import auc
from bagwise.utils.parallel import parallel_map


class MILForest(RelabellingClassifier):
    """Randomised trees whose instance labels harden as a temperature falls (Leistner et al. 2010).

    Round t minimises Σ p̂·ℓ − T·H(p̂) at T = exp(−t/2), so p̂ ∝ exp(−ℓ/T) for the log loss ℓ, and
    each tree draws its own labels from p̂. A tree sees a random two thirds of the patients, and
    scores only the others, because a deep tree repeats the labels that it was given.

    Args:
        trees: The number of trees.
        depth: The greatest depth of a tree.
        leaf_size: The fewest instances in a leaf. Unset, it is 3; or 1 with ζ = 1 and more than 50
            features, where a tree runs out of instances long before it has tried them all.
        patience: With ζ = 1, three further forests with patients held out choose the number of
            rounds, and give up this many rounds after their best. None runs all `rounds`.
        balance_bags: Give each tree only a sample of a bag of more than twice the median size.
    """

    name = "mil-forest"
    stored: ClassVar = {"trees_": Trees, **RelabellingClassifier.stored}

    rounds: Count = 12
    trees: Count = 50
    depth: Count = 20
    leaf_size: Count | None = None
    patience: Count | None = 2
    balance_bags: bool = True

    def _fit(self, data: Dataset) -> np.ndarray | None:
        rounds, held_out = self.rounds, None
        splits = data.splits(3, seed=self.random_state) if self.patience and self.zeta == 1 else []
        if splits and can_calibrate(data.positive):
            rounds, held_out = self._best_round(data, splits)
        self.trees_ = Trees.of(deque(islice(self._forests(data), rounds), maxlen=1)[0])
        return held_out if self.calibrate or self.target_sensitivity else None

    def _best_round(self, data: Dataset, splits: Splits) -> tuple[int, np.ndarray]:
        """The number of rounds that ranks held-out bags best, and their logits after it.

        Hardening can leave a single positive instance per bag, too few to learn from. Out-of-bag
        scores would hide that, since each bag has shaped the labels of the others.
        """
        held_bags = [data.features.take(held) for _, held in splits]
        held = np.concatenate([held for _, held in splits])
        best_auc, best_round, held_out = 0.0, 0, np.full(data.targets.shape, np.nan)
        in_step = zip(*(self._forests(data.take(kept)) for kept, _ in splits), strict=False)
        for number, forests in enumerate(in_step, start=1):
            votes = [
                kth_largest(Trees.of(trees)(bags.instances), bags, 1)
                for trees, bags in zip(forests, held_bags, strict=True)
            ]
            logits = vote_logits(np.concatenate(votes))
            if (value := auc(data.positive[held], logits).value) >= best_auc:
                best_auc, best_round, held_out[held, 0] = value, number, logits
            if number - best_round == self.patience:
                break
        return best_round or self.rounds, held_out

    def _forests(self, data: Dataset) -> Iterator[list[ExtraTreeRegressor]]:
        """The trees of each round in turn."""
        bags = data.features
        instances = np.ascontiguousarray(bags.instances)
        rng = np.random.default_rng(self.random_state)
        seen_by_tree = self._samples(data)
        unseen = np.sum(~seen_by_tree, axis=0)[bags.owners]
        shares = instance_weights(bags)
        leaf_size = self.leaf_size or (1 if self.zeta == 1 and instances.shape[1] > 50 else 3)
        grown: list[ExtraTreeRegressor] = []

        def refit(beliefs: np.ndarray) -> np.ndarray:
            def grow(job: tuple[np.ndarray, int]) -> tuple[ExtraTreeRegressor, np.ndarray]:
                seen, tree_rng = job[0][bags.owners], np.random.RandomState(job[1])
                rows = seen
                if self.balance_bags and shares.min() < 1:
                    rows = seen & (tree_rng.rand(len(seen)) < shares)
                labels = tree_rng.rand(rows.sum()) < beliefs[rows]
                tree = grow_tree(
                    instances[rows], labels, tree_rng, depth=self.depth, leaf_size=leaf_size
                )
                return tree, np.where(seen, 0, tree.predict(instances, check_input=False))

            jobs = list(zip(seen_by_tree, rng.integers(2**31, size=self.trees), strict=True))
            votes = np.zeros(len(instances))
            grown.clear()
            for tree, unseen_votes in parallel_map(grow, jobs, "Growing trees"):
                grown.append(tree)
                votes += unseen_votes
            return vote_logits(np.where(unseen, votes / np.maximum(unseen, 1), beliefs))

        for _ in self._rounds(refit, data.positive[bags.owners].astype(float), data):
            yield grown.copy()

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
