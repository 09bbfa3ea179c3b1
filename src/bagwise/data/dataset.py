"""Labelled bags, as models learn from them."""

from dataclasses import dataclass

import numpy as np

from bagwise.bags import Bags
from bagwise.data.cache import CachedBags
from bagwise.stats.splits import assign_folds

Splits = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Checked training data.

    Attributes:
        bags: `Bags` for features, `CachedBags` for images.
        targets: `(bags, outputs)` of 0, 1 and NaN. Column 0 says whether the bag is positive.
        groups: Equal numbers mark the bags of one patient, which no split may part.
        digests: A name for each bag's content.
    """

    bags: Bags | CachedBags
    targets: np.ndarray
    groups: np.ndarray
    digests: np.ndarray

    @property
    def features(self) -> Bags:
        assert isinstance(self.bags, Bags)
        return self.bags

    @property
    def positive(self) -> np.ndarray:
        return self.targets[:, 0] == 1

    def take(self, bags: np.ndarray) -> "TrainingSet":
        """The bags at these indices."""
        return TrainingSet(
            self.bags.take(bags), self.targets[bags], self.groups[bags], self.digests[bags]
        )

    def splits(self, folds: int, *, seed: int) -> Splits:
        """Training and held-out indices of up to `folds` stratified folds, grouped by patient.

        A fold whose removal would leave one class is passed over, so a tiny set can give none.
        """
        known = np.nan_to_num(self.targets, nan=-1)
        strata = known.argmax(axis=1) if np.isnan(self.targets[:, 0]).all() else known[:, 0]
        fold = assign_folds(strata, self.groups, min(folds, len(set(self.groups))), seed=seed)
        pairs = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
        return [(kept, held) for kept, held in pairs if len({*strata[kept]} - {-1}) > 1]
