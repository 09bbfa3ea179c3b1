"""Labels of single slices, as targets for the instances that cover those slices."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bagwise.errors import BagwiseError
from bagwise.utils.text import some_of


class InstanceTargets(NamedTuple):
    """What the slice labels say about one bag's instances. Both are `(instances,)`.

    Attributes:
        targets: 0 if every slice of the instance is negative, 1 if any is positive, else NaN.
        groups: Equal for instances that cover the same slices, as the patches of one level do.
            A target of 1 says only that some instance of its group is positive.
    """

    targets: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, spans: np.ndarray | None) -> "InstanceTargets":
        """`spans` are as in `Instances`, or None where each label is that of one instance."""
        if spans is None:
            return cls(labels, np.arange(len(labels)))
        positive, negative = (
            np.diff(np.r_[0, np.cumsum(labels == label)][spans])[:, 0] for label in (1, 0)
        )
        targets = np.select([positive > 0, negative == np.diff(spans)[:, 0]], [1.0, 0.0], np.nan)
        return cls(targets, np.unique(spans, axis=0, return_inverse=True)[1].ravel())

    def take(self, instances: np.ndarray) -> "InstanceTargets":
        """For a sample of the instances. A positive group that lost any becomes unknown."""
        targets, groups = self.targets[instances], self.groups[instances]
        is_whole = np.bincount(groups)[groups] == np.bincount(self.groups)[groups]
        return InstanceTargets(np.where(is_whole | (targets == 0), targets, np.nan), groups)


def checked_slice_labels(
    labels: Iterable[ArrayLike | None], sizes: Sequence[int], ids: Sequence[str], y: np.ndarray
) -> list[np.ndarray]:
    """One array of 1, 0 and NaN per bag. Every slice of a negative bag becomes 0.

    Args:
        sizes: Each bag's number of slices.
        y: Whether each bag is positive: 1, 0 or NaN.
    """
    given = list(labels)
    if len(given) != len(ids):
        raise BagwiseError(f"There are {len(ids)} bags but {len(given)} arrays of slice labels.")
    if np.isnan(y).all():
        raise BagwiseError(
            "Slice labels say where a finding is, and none of these classes means no finding. "
            "Call that class none, normal or 0, or train without slice labels."
        )
    arrays = [_checked(*bag) for bag in zip(given, sizes, ids, strict=True)]
    bags = list(zip(ids, arrays, y, strict=True))
    conflicts = {
        "negative but have a positive slice": [i for i, s, t in bags if t == 0 and 1 in s],
        "positive but have only negative slices": [i for i, s, t in bags if t == 1 and not s.any()],
    }
    for conflict, names in conflicts.items():
        if names:
            raise BagwiseError(
                f"These scans are labelled {conflict}: {some_of(names)}. Correct either the "
                "scan's label or those of its slices."
            )
    if not any(1 in slices for slices in arrays):
        raise BagwiseError(
            "No slice of the training scans is labelled positive, so the slice labels would teach "
            "nothing. Mark the slices that show the finding, or train without slice labels."
        )
    return [np.zeros_like(slices) if label == 0 else slices for _, slices, label in bags]


def _checked(labels: ArrayLike | None, size: int, id_: str) -> np.ndarray:
    if labels is None:
        return np.full(size, np.nan)
    try:
        values = np.array(labels, dtype=float)
    except (TypeError, ValueError) as error:
        raise BagwiseError(f"The slice labels of {id_} are not numbers: {error}") from error
    if values.shape != (size,) or not (np.isin(values, (0, 1)) | np.isnan(values)).all():
        raise BagwiseError(
            f"The slice labels of {id_} must be {size} values, one per slice: 1, 0, or NaN where "
            "the label is unknown."
        )
    return values
