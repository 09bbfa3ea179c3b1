"""What every reader of feature bags gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np

from bagwise.bags import Bags, DiskBags
from bagwise.errors import BagwiseError
from bagwise.io.features.files import BagFile
from bagwise.io.features.layout import TileLayout, with_layout
from bagwise.utils.text import counted, readable_bytes, some_of

_MOST_SLICES = 1_000_000
SLICE_COLUMNS = FIRST_SLICE, LAST_SLICE, SLICE_COUNT = "slice", "last_slice", "slice_count"


class SliceMap(NamedTuple):
    """Which slices of a scan the instances of its feature bag cover. `embed` writes it.

    Attributes:
        spans: `(instances, 2)`: the first slice of each, and the one after its last.
        n_slices: Of the whole scan, those without an instance included.
    """

    spans: np.ndarray
    n_slices: int

    @classmethod
    def checked(cls, first_and_last: np.ndarray, count: float, source: object) -> "SliceMap":
        """From numbers as files hold them, where the last slice is included."""
        first, last = first_and_last.T
        whole = (first_and_last % 1 == 0).all() and count % 1 == 0
        if not (
            whole
            and count <= _MOST_SLICES
            and ((first >= 0) & (first <= last) & (last < count)).all()
        ):
            raise BagwiseError(
                f"{source}: {FIRST_SLICE} and {LAST_SLICE} must count from 0 and stay below "
                f"{SLICE_COUNT}. Write the features again with `bagwise embed`."
            )
        return cls(first_and_last.astype(int) + np.array([0, 1]), int(count))

    @property
    def first_and_last(self) -> np.ndarray:
        return self.spans - np.array([0, 1])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FeatureBags(Sequence[np.ndarray]):
    """A sequence of float32 `(instances, features)` arrays. A slice or index array gives a list.

    A large folder stays on disk, and each bag is read when it is asked for. A slice or index array
    then gives `BagFile`s, which models take in place of arrays.

    Attributes:
        labels: Each bag's label as it was written, `""` for none. None without a label column.
        groups: Each bag's patient, likewise.
        columns: Every column that is no feature and has one value per bag, as text by its heading:
            the bag's ID, its label, its patient, its fold and so on.
        layouts: For bags in memory, where each one's tiles lie, if the files say so.
        are_tiles: Whether the files hold coordinates, so that the bags are slides.
        are_named: False where the source has no headings, so that `feature_names` only count.
        slices: For each bag, where its instances lie in its scan, if the source says so.
        notes: What the user should know, such as that a feature copies the label.
    """

    bags: Bags | DiskBags[BagFile]
    ids: list[str]
    feature_names: list[str]
    labels: list[str] | None = None
    groups: list[str] | None = None
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    layouts: Sequence[TileLayout | None] | None = None
    are_tiles: bool = False
    are_named: bool = False
    slices: list[SliceMap] | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.bags)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.lazy) if isinstance(self.bags, Bags) else map(_loaded, self.bags.entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return _loaded(self.lazy[index])
        return [self.lazy[bag] for bag in np.arange(len(self))[index]]

    def __repr__(self) -> str:
        bag, instance = ("slide", "tile") if self.are_tiles else ("bag", "instance")
        sizes, place = self.bags.sizes, "in memory" if isinstance(self.bags, Bags) else "on disk"
        return (
            f"FeatureBags({counted(len(self), bag)} of {sizes.min():,} to {sizes.max():,} "
            f"{instance}s, {counted(len(self.feature_names), 'feature')}, "
            f"{readable_bytes(self.bags.nbytes)} {place})"
        )

    @cached_property
    def lazy(self) -> list[Any]:
        """Every bag without reading any: its array if that is in memory, and else its `BagFile`."""
        if not isinstance(self.bags, Bags):
            return list(self.bags.entries)
        return list(map(with_layout, self.bags, self.layouts or repeat(None)))

    def with_features(self, wanted: Sequence[str] | None, source: object) -> Self:
        """With the features of a model, in its order. Without names on either side, places decide.

        Args:
            source: What to call these bags in a note or an error.
        """
        given = self.feature_names
        if not wanted or (self.are_named and given == list(wanted)):
            return self
        if not self.are_named:
            note = f"{source} does not name its features, so they are taken as {some_of(wanted)}."
            return replace(self, notes=[*self.notes, note])
        order = column_order(wanted, given, source)
        notes = list(self.notes)
        if unused := [given[place] for place in sorted(set(range(len(given))) - set(order))]:
            notes.append(f"The model does not use these columns: {some_of(unused)}.")
        bags: Bags | DiskBags[BagFile]
        if isinstance(self.bags, Bags):
            bags = Bags(self.bags.instances.take(order, axis=1), self.bags.offsets)
        else:
            bags = DiskBags([file.with_columns(order) for file in self.bags.entries])
        return replace(self, bags=bags, feature_names=list(wanted), notes=notes)


def _loaded(bag: np.ndarray | BagFile) -> np.ndarray:
    return with_layout(bag.load(), bag.layout) if isinstance(bag, BagFile) else bag


def label_text(value: object) -> str:
    """A stored label as a sheet would show it: 1.0 is "1", and NaN is blank."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:g}"
    return str(value)


def column_order(wanted: Sequence[str], given: Sequence[str], source: object) -> list[int]:
    """Where each wanted name stands among the given ones. Letter case counts only if it must."""
    keys, columns = list(wanted), list(given)
    if all(len(set(map(str.casefold, names))) == len(names) for names in (wanted, given)):
        keys, columns = ([name.casefold() for name in names] for names in (wanted, given))
    places = {name: place for place, name in enumerate(columns)}
    if missing := [name for name, key in zip(wanted, keys, strict=True) if key not in places]:
        raise BagwiseError(
            f"{source} lacks features that the model is trained on: {some_of(missing)}. It has "
            f"{some_of(given)}. Make the features in the same way, and name them as in training."
        )
    return [places[key] for key in keys]
