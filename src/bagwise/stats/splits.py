"""Stratified splits that keep each patient on one side."""

from collections.abc import Hashable, Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bagwise.errors import BagwiseError


def link_groups(*keys: Iterable[Hashable | None]) -> np.ndarray:
    """Number the bags so that two which share any key, even through others, share a number.

    Each argument gives one key a bag, such as its patient or a digest of its pixels. None, NaN
    and the empty string match nothing.
    """
    links = []
    for column in keys:
        first: dict[Hashable, int] = {}
        links += [
            (bag, bag if key is None or key == "" or key != key else first.setdefault(key, bag))
            for bag, key in enumerate(column)
        ]
    rows, columns = np.array(links).T
    graph = coo_array((np.ones(len(rows)), (rows, columns)), shape=(rows.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1]


def count_patients(patients: Iterable[Hashable | None] | None) -> int | None:
    """A bag whose patient is unknown counts as one. None if no patient is known at all."""
    return None if patients is None else int(link_groups(patients).max()) + 1


def assign_folds(strata: np.ndarray, groups: np.ndarray, folds: int, *, seed: int) -> np.ndarray:
    """The fold of each bag: whole groups, with each stratum spread as evenly as they allow.

    scikit-learn's `StratifiedGroupKFold` has the same aim, but takes seconds for thousands of
    groups and, in some releases, loses the stratification when it shuffles.
    """
    stratum = np.unique(strata, return_inverse=True)[1]
    group = np.unique(groups, return_inverse=True)[1]
    counts = np.zeros((group.max() + 1, stratum.max() + 1))
    np.add.at(counts, (group, stratum), 1)
    if len(counts) < folds:
        raise BagwiseError(f"{len(counts)} patients cannot fill {folds} folds. Use fewer folds.")
    shares = counts / counts.sum(axis=0)
    order = np.random.default_rng(seed).permutation(len(counts))
    order = order[np.argsort(-counts[order].sum(axis=1), kind="stable")]
    filled = np.zeros((folds, counts.shape[1]))
    fold_of_group = np.empty(len(counts), dtype=int)
    for index in order:
        fold = np.lexsort((filled.sum(axis=1), filled @ shares[index]))[0]
        fold_of_group[index] = fold
        filled[fold] += counts[index]
    return fold_of_group[group]
