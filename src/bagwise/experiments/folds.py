"""Which bags each run trains on and is scored on. No patient is ever on both sides."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.stats.splits import assign_folds


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Indices into a `Dataset`. `repeat` counts from 0, and is added to the seed.

    Attributes:
        validation: Those of `train` that are a fixed validation set, if there is one.
    """

    train: np.ndarray
    test: np.ndarray
    repeat: int
    fold: str
    validation: Sequence[int] = ()

    def __repr__(self) -> str:
        return f"Split(fold {self.fold}: {len(self.train):,} to train, {len(self.test):,} to test)"


def random_splits(data: Dataset, folds: int, *, repeats: int = 1, seed: int = 0) -> list[Split]:
    """Stratified folds of whole patients, drawn anew for each repeat."""
    if folds < 2:
        raise BagwiseError(f"Cross-validation needs at least 2 folds, not {folds}.")
    return [
        split
        for repeat in range(repeats)
        for split in _each_fold(
            data, assign_folds(data.strata, data.groups, folds, seed=seed + repeat), repeat
        )
    ]


def given_splits(
    data: Dataset, folds: Iterable[Any], *, repeats: int = 1
) -> tuple[list[Split], np.ndarray]:
    """Splits by each bag's given fold, and the bags that were moved to their patient's fold."""
    given = np.array([str(fold) for fold in folds])
    if len(given) != len(data):
        raise BagwiseError(f"There are {len(data)} bags but {len(given)} folds. Give one per bag.")
    votes: dict[int, Counter[str]] = defaultdict(Counter)
    for group, fold in zip(data.groups, given, strict=True):
        votes[group][fold] += 1
    settled = np.array([votes[group].most_common(1)[0][0] for group in data.groups])
    if len(set(settled)) < 2:
        raise BagwiseError("All patients are in one fold. Cross-validation needs at least 2.")
    splits = [split for repeat in range(repeats) for split in _each_fold(data, settled, repeat)]
    return splits, np.flatnonzero(settled != given)


def listed_splits(
    data: Dataset, sides: Mapping[str, np.ndarray], *, repeats: int = 1
) -> tuple[list[Split], np.ndarray]:
    """Splits that are each given whole, so that a bag may be tested in several or in none.

    Also gives the bags that were left out of some training, because their patient or content is
    tested or validated there.

    Args:
        sides: By the split's name, `train`, `val`, `test` or `""` for each bag. A split without
            test bags is tested on its val bags.
    """
    splits, dropped = [], np.zeros(len(data), bool)
    for name, side in sides.items():
        tested = side == ("test" if "test" in side else "val")
        is_free = ~np.isin(data.groups, data.groups[tested])
        validates = (side == "val") & is_free
        learns = (side == "train") & is_free & ~np.isin(data.groups, data.groups[validates])
        if not (tested.any() and _has_every_class(data, np.flatnonzero(learns))):
            raise BagwiseError(
                f"Split {name} needs scans to test on, and others of each class to train on."
            )
        dropped |= (side != "") & ~(tested | validates | learns)
        train, validation = np.flatnonzero(learns | validates), np.flatnonzero(validates).tolist()
        splits.append(Split(train, np.flatnonzero(tested), 0, name, validation))
    repeated = [replace(split, repeat=repeat) for repeat in range(repeats) for split in splits]
    return repeated, np.flatnonzero(dropped)


def external_splits(
    data: Dataset, training: int, *, repeats: int = 1
) -> tuple[list[Split], np.ndarray]:
    """Train on the first `training` bags and test on the others.

    Also gives the training bags that were left out because their patient or content is tested.
    """
    test = np.arange(training, len(data))
    tested = np.isin(data.groups[:training], data.groups[test])
    train = np.flatnonzero(~tested)
    if tested.any() and not _has_every_class(data, train):
        raise BagwiseError(
            f"{tested.sum()} of the {training} training scans share a patient or their content "
            "with the test data, which leaves too little to train on. Test on other patients; if "
            "two hospitals use the same patient numbers, give one's numbers a prefix."
        )
    if not _has_every_class(data, train):
        raise BagwiseError("The test data hold a class that the training data lack.")
    return [Split(train, test, repeat, "test") for repeat in range(repeats)], np.flatnonzero(tested)


def _each_fold(data: Dataset, folds: np.ndarray, repeat: int) -> list[Split]:
    names = sorted(set(folds.tolist()), key=lambda name: (len(str(name)), name))
    splits = [
        Split(np.flatnonzero(folds != name), np.flatnonzero(folds == name), repeat, str(name))
        for name in names
    ]
    for split in splits:
        if not _has_every_class(data, split.train):
            raise BagwiseError(
                f"Fold {split.fold} holds every scan of one class, so nothing could learn that "
                "class without it. Each class needs patients in at least two folds."
            )
    return splits


def _has_every_class(data: Dataset, bags: np.ndarray) -> bool:
    strata = data.strata
    return set(strata[bags]) >= set(strata) - {-1}
