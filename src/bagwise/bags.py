"""The bag containers: all instances end to end in memory, or each bag on disk."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bagwise.errors import BagwiseError


@dataclass(frozen=True, eq=False, repr=False)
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
        arrays = [feature_array(bag, number) for number, bag in enumerate(bags)]
        if not arrays:
            raise BagwiseError("There are no bags. Pass a list of (instances, features) arrays.")
        check_widths([array.shape[1] for array in arrays])
        return cls.join(arrays)

    def __repr__(self) -> str:
        return f"Bags({len(self):,} bags, {len(self.instances):,} instances)"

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

    @property
    def instance_shape(self) -> tuple[int, ...]:
        return self.instances.shape[1:]

    @property
    def nbytes(self) -> int:
        return self.instances.nbytes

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


class StoredBag(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def load(self) -> np.ndarray: ...


Stored = TypeVar("Stored", bound=StoredBag, covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
class DiskBags(Generic[Stored]):
    """The same reading interface as `Bags`, without holding the instances."""

    entries: Sequence[Stored]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} bags, {self.sizes.sum():,} instances)"

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, bag: int) -> np.ndarray:
        return self.entries[bag].load()

    def __iter__(self) -> Iterator[np.ndarray]:
        """A thread reads the next bag of features while this one is in use. Images are mapped."""
        if len(self) < 2 or len(self.instance_shape) > 1:
            return (entry.load() for entry in self.entries)
        from bagwise.utils.parallel import prefetch

        return prefetch(lambda entry: entry.load(), self.entries, 1, lead=1)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([entry.shape[0] for entry in self.entries])

    @property
    def instance_shape(self) -> tuple[int, ...]:
        return self.entries[0].shape[1:]

    @property
    def nbytes(self) -> int:
        """What they would take in memory, as float32."""
        return 4 * int(self.sizes.sum()) * int(np.prod(self.instance_shape))

    def take(self, bags: Iterable[int]) -> Self:
        return replace(self, entries=[self.entries[bag] for bag in bags])

    def in_memory(self) -> Bags:
        """Bags of features, read into one array."""
        offsets = np.cumsum([0, *self.sizes])
        bags = Bags(np.empty((offsets[-1], *self.instance_shape), np.float32), offsets)
        for place, bag in zip(bags, self, strict=True):
            place[:] = bag
        return bags


def check_widths(widths: Sequence[int]) -> None:
    for number, width in enumerate(widths):
        if width != widths[0]:
            raise BagwiseError(
                f"Bag {number} has {width} features, but bag 0 has {widths[0]}. All bags need the "
                "same features."
            )


def feature_array(bag: ArrayLike, number: int) -> np.ndarray:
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
