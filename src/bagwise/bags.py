"""The bag container: all instances end to end, and the offset at which each bag starts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bagwise.errors import BagwiseError


@dataclass(frozen=True, eq=False)
class Bags:
    """Bags of any sizes without padding: bag `b` is `instances[offsets[b]:offsets[b + 1]]`."""

    instances: np.ndarray
    offsets: np.ndarray

    @classmethod
    def join(cls, bags: Iterable[np.ndarray]) -> "Bags":
        arrays = list(bags)
        instances = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
        return cls(instances, np.cumsum([0, *map(len, arrays)]))

    @classmethod
    def of_features(cls, bags: "Iterable[ArrayLike] | Bags") -> "Bags":
        """Check users' `(instances, features)` arrays and join them as float32."""
        arrays = [_feature_array(bag, number) for number, bag in enumerate(bags)]
        if not arrays:
            raise BagwiseError("There are no bags. Pass a list of (instances, features) arrays.")
        for number, array in enumerate(arrays):
            if array.shape[1] != arrays[0].shape[1]:
                raise BagwiseError(
                    f"Bag {number} has {array.shape[1]} features, but bag 0 has "
                    f"{arrays[0].shape[1]}. All bags need the same features."
                )
        return cls.join(arrays)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, bag: int) -> np.ndarray:
        bag = range(len(self))[bag]
        return self.instances[self.offsets[bag] : self.offsets[bag + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.split(self.instances))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def owners(self) -> np.ndarray:
        """The bag of each instance."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut one value per instance into one array per bag."""
        return np.split(values, self.offsets[1:-1])

    def take(self, bags: Iterable[int]) -> "Bags":
        """A copy of these bags."""
        arrays = [self[bag] for bag in bags]
        return Bags.join(arrays if len(arrays) > 1 else [arrays[0].copy()])


def _feature_array(bag: ArrayLike, number: int) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(bag, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise BagwiseError(f"Bag {number} is not an array of numbers: {error}") from error
    if array.size == 0:
        raise BagwiseError(f"Bag {number} is empty. Every bag needs at least one instance.")
    if array.ndim != 2:
        raise BagwiseError(
            f"Bag {number} has shape {array.shape}, but a bag is an (instances, features) array."
        )
    if not np.isfinite(array).all():
        raise BagwiseError(f"Bag {number} holds NaN or infinite values. Fill or drop them first.")
    return array
