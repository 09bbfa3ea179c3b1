"""Randomised trees: grown by scikit-learn, and kept and read as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from bagwise.models.kernels import chunks

_LEAF = -1


def grow_tree(
    rows: np.ndarray,
    labels: np.ndarray,
    rng: np.random.RandomState,
    *,
    depth: int | None = None,
    leaf_size: int = 1,
) -> ExtraTreeRegressor:
    """One tree on float32 rows. On labels of 0 and 1, squared error is the Gini criterion."""
    tree = ExtraTreeRegressor(
        max_depth=depth, min_samples_leaf=leaf_size, max_features="sqrt", random_state=rng
    )
    with config_context(skip_parameter_validation=True):
        return tree.fit(rows, labels.astype(np.float64), check_input=False)


@dataclass(frozen=True, eq=False)
class Trees:
    """The nodes of all trees, end to end.

    Attributes:
        roots: Each tree's first node.
        children: `(nodes, 2)`: where a row goes if its feature is at most, or above, the
            threshold. A leaf has -1.
        values: The share of positives at each node.
    """

    roots: np.ndarray
    children: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, grown: Sequence[ExtraTreeRegressor]) -> "Trees":
        trees = [tree.tree_ for tree in grown]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        local = np.concatenate(
            [np.column_stack([t.children_left, t.children_right]) for t in trees]
        )
        children = np.where(local == _LEAF, _LEAF, local + np.repeat(roots, sizes)[:, None])
        return cls(
            roots,
            children.astype(np.int32),
            np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate([tree.value[:, 0, 0] for tree in trees]).astype(np.float32),
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The trees' mean vote for each float32 row."""
        return np.concatenate([self._votes(rows[run]) for run in chunks(len(rows))])

    def _votes(self, rows: np.ndarray) -> np.ndarray:
        cells, children = rows.ravel(), self.children.ravel()
        nodes = np.repeat(self.roots, len(rows))
        row = np.tile(np.arange(len(rows)), len(self.roots))
        total = np.zeros(len(rows))
        while len(nodes):
            features = self.features[nodes]
            if (arrived := features < 0).any():
                total += np.bincount(row[arrived], self.values[nodes[arrived]], len(rows))
                nodes, row, features = nodes[~arrived], row[~arrived], features[~arrived]
            above = cells[row * rows.shape[1] + features] > self.thresholds[nodes]
            nodes = children[2 * nodes + above].astype(np.intp)
        return total / len(self.roots)


def vote_logits(votes: np.ndarray) -> np.ndarray:
    """Log odds of a share of votes, softened so that a unanimous vote stays finite."""
    return np.log((votes + 0.01) / (1.01 - votes))
