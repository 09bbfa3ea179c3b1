"""What every reader of feature bags gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.utils.text import some_of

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


@dataclass(frozen=True, kw_only=True, eq=False)
class FeatureBags(Sequence[np.ndarray]):
    """A sequence of float32 `(instances, features)` arrays. A slice or index array gives a list.

    Attributes:
        labels: Each bag's label as it was written, `""` for none. None without a label column.
        groups: Each bag's patient, likewise.
        columns: Every column that is no feature and has one value per bag, as text by its heading:
            the bag's ID, its label, its patient, its fold and so on.
        are_named: False where the source has no headings, so that `feature_names` only count.
        slices: For each bag, where its instances lie in its scan, if the source says so.
        notes: What the user should know, such as that a feature copies the label.
    """

    bags: Bags = field(repr=False)
    ids: list[str] = field(repr=False)
    feature_names: list[str] = field(repr=False)
    labels: list[str] | None = field(default=None, repr=False)
    groups: list[str] | None = field(default=None, repr=False)
    columns: Mapping[str, list[str]] = field(default_factory=dict, repr=False)
    are_named: bool = field(default=False, repr=False)
    slices: list[SliceMap] | None = field(default=None, repr=False)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.bags)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.bags)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return self.bags[int(index)]
        return [self.bags[bag] for bag in np.arange(len(self))[index]]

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
        bags = Bags(self.bags.instances.take(order, axis=1), self.bags.offsets)
        return replace(self, bags=bags, feature_names=list(wanted), notes=notes)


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
