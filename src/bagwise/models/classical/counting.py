"""Generalised MIL's count rule: a bag is positive when at least ζ of its instances are."""

from typing import Literal

import numpy as np

from bagwise.bags import Bags
from bagwise.models.settings import Count

Zeta = Count | Literal["estimate", "optimize"]
_CUTS = 64
_AS_GOOD = 0.02
_MOST_BY_REPEATED_MAXIMUM = 24


def instance_weights(bags: Bags) -> np.ndarray:
    """1 for each instance, but less in a bag of more than twice the median size.

    A bag is one label however large it is. Unweighted, a few huge bags outvote all the others.
    """
    return np.minimum(1, 2 * np.median(bags.sizes) / bags.sizes)[bags.owners]


def ranks_in_bags(scores: np.ndarray, bags: Bags) -> np.ndarray:
    """0 for the best instance of each bag, 1 for the next; ties go to the earlier instance."""
    order = np.lexsort((-scores, bags.owners))
    ranks = np.empty(len(scores), dtype=int)
    ranks[order] = np.arange(len(scores)) - bags.offsets[bags.owners]
    return ranks


def top_instances(scores: np.ndarray, bags: Bags, count: int) -> np.ndarray:
    """A mask of each bag's `count` best instances, or of all in a smaller bag."""
    if count > _MOST_BY_REPEATED_MAXIMUM:
        return ranks_in_bags(scores, bags) < count
    top = np.zeros(len(scores), dtype=bool)
    for _ in range(count):
        rest = np.where(top, -np.inf, scores)
        leaders = np.flatnonzero(
            rest == np.maximum.reduceat(rest, bags.offsets[:-1]).repeat(bags.sizes)
        )
        top[leaders[np.searchsorted(leaders, bags.offsets[:-1])]] = True
    return top


def kth_largest(scores: np.ndarray, bags: Bags, k: int) -> np.ndarray:
    """Each bag's k-th largest score. A smaller bag gives its lowest: all of it must be positive."""
    top = np.where(top_instances(scores, bags, k), scores, np.inf)
    return np.minimum.reduceat(top, bags.offsets[:-1])


def mean_of_top(scores: np.ndarray, bags: Bags, k: int) -> np.ndarray:
    top = np.where(top_instances(scores, bags, k), scores, 0)
    return np.bincount(bags.owners, top) / np.minimum(bags.sizes, k)


def counts_above(cut: float, scores: np.ndarray, bags: Bags) -> np.ndarray:
    return np.bincount(bags.owners[scores > cut], minlength=len(bags))


def best_cut(scores: np.ndarray, bags: Bags, positive: np.ndarray) -> float:
    """The score above which the bags' counts of instances correlate best with their labels.

    The sign of a score is no guide while the instances' labels are still mostly wrong. The best
    cut alone would follow noise, so this is the middle of those that are about as good.
    """
    shares = np.geomspace(min(positive.sum() / 2 / len(scores), 0.25), 0.9, _CUTS)
    by_value = np.linspace(scores.min(), scores.max(), _CUTS, endpoint=False)
    cuts = np.union1d(np.quantile(scores, 1 - shares), by_value)
    counts = np.array([counts_above(cut, scores, bags) for cut in cuts])
    centred = (positive - positive.mean()) / positive.std()
    correlations = counts @ centred / len(bags) / (counts.std(axis=1) + 1e-9)
    good = cuts[correlations >= correlations.max() - _AS_GOOD]
    return float(good[np.abs(good - (good[0] + good[-1]) / 2).argmin()])


def count_threshold(zeta: Zeta, counts: np.ndarray, positive: np.ndarray) -> int:
    """ζ as given, or learned from each bag's number of predicted positives."""
    if zeta == "estimate":
        midway = (counts[positive].mean() + counts[~positive].mean()) / 2
        return max(1, int(np.ceil(midway)))
    if zeta == "optimize":
        size = counts.max() + 2
        missed = np.bincount(counts[positive], minlength=size).cumsum()
        cleared = np.bincount(counts[~positive], minlength=size).cumsum()
        right = (cleared - missed)[:-1]
        best = np.flatnonzero(right == right.max())
        return 1 + int(best[(len(best) - 1) // 2])
    return zeta


def constrained(
    margins: np.ndarray, bags: Bags, positive: np.ndarray, zeta: int, *, tolerant: bool
) -> np.ndarray:
    """Margins under the bags' labels: +∞ where an instance must be positive, −∞ where it cannot.

    A positive bag's best ζ must be. A negative bag has none, or if `tolerant` up to ζ − 1.
    """
    in_positive = positive[bags.owners]
    forced = in_positive & top_instances(margins, bags, zeta)
    free = in_positive | top_instances(margins, bags, zeta - 1 if tolerant else 0)
    return np.select([forced, free], [np.inf, margins], -np.inf)
