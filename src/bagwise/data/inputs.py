"""Bags as Python users pass them, checked and put in the form that models take."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bagwise.bags import Bags, DiskBags, check_widths, feature_array
from bagwise.errors import BagwiseError
from bagwise.io.features.bags import FeatureBags, column_order
from bagwise.io.features.files import BagFile
from bagwise.io.features.layout import TileLayout, layout_of
from bagwise.io.scan import Scan
from bagwise.utils.hashing import array_digest

Bag = np.ndarray | BagFile | Scan

VALUES_PER_BATCH = 4_000_000
MISSING_SLICES = "Slices are missing. Export the scan again."


def listed_bags(
    bags: Iterable[Any], wanted: list[str] | None
) -> tuple[list[Any], list[str] | None]:
    """The bags as a list, and their features' names. Named features come in the `wanted` order."""
    if isinstance(bags, Scan):
        raise BagwiseError("This takes a list of scans. Pass [scan], or call explain(scan).")
    if isinstance(bags, str | os.PathLike):
        raise BagwiseError(f"Read {bags} first, with bagwise.read_scans or bagwise.read_bags.")
    if isinstance(bags, FeatureBags):
        matched = bags.with_features(wanted, "A bag") if bags.are_named else bags
        return list(matched.lazy), matched.feature_names if bags.are_named else None
    listed = list(bags)
    headings = [tuple(getattr(bag, "columns", ())) for bag in listed]
    distinct = set(headings)
    if not listed or not all(
        names and all(isinstance(n, str) for n in names) for names in distinct
    ):
        return listed, None
    wanted = wanted or list(headings[0])
    if distinct == {tuple(wanted)}:
        return listed, wanted
    orders = {names: column_order(wanted, names, "A bag") for names in distinct}
    pairs = zip(listed, headings, strict=True)
    return [_columns(bag, orders[names]) for bag, names in pairs], wanted


def _columns(bag: Any, order: list[int]) -> np.ndarray | BagFile:
    return bag.with_columns(order) if isinstance(bag, BagFile) else np.asarray(bag)[:, order]


def scans_in(bags: Sequence[Bag]) -> list[Scan]:
    scans = [bag for bag in bags if isinstance(bag, Scan)]
    if 0 < len(scans) < len(bags):
        raise BagwiseError("The bags mix scans and arrays. Pass one kind.")
    return scans


def feature_bags(bags: Sequence[Any]) -> Bags | DiskBags[Any]:
    """Users' bags, checked and joined. If any is a `BagFile`, they are left where they are."""
    if not any(isinstance(bag, BagFile) for bag in bags):
        return Bags.of_features(bags)
    entries: list[BagFile | _HeldBag] = [
        bag if isinstance(bag, BagFile) else _HeldBag(feature_array(bag, number), layout_of(bag))
        for number, bag in enumerate(bags)
    ]
    check_widths([entry.shape[1] for entry in entries])
    return DiskBags(entries)


@dataclass(frozen=True, eq=False)
class _HeldBag:
    """A bag in memory among bags on disk, such as a small test set beside a large training set."""

    features: np.ndarray
    layout: TileLayout | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.features.shape

    @property
    def digest(self) -> str:
        return array_digest(self.features)

    def load(self) -> np.ndarray:
        return self.features

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.features, dtype, copy=copy)


def in_batches(bags: Bags | DiskBags[Any]) -> Iterator[Bags]:
    """Bags in memory all at once, and those on disk a few at a time."""
    if isinstance(bags, Bags):
        yield bags
        return
    batch, values = [], 0
    for number, bag in enumerate(bags, start=1):
        batch.append(bag)
        values += bag.size
        if values >= VALUES_PER_BATCH or number == len(bags):
            yield Bags.join(batch)
            batch, values = [], 0


def features_of_shape(bags: Sequence[Any], instance_shape: tuple[int, ...]) -> Bags | DiskBags[Any]:
    if len(instance_shape) > 1:
        raise BagwiseError(
            "This model was trained on images. Give it scans from bagwise.read_scans, not feature "
            "bags: one to explain, or a list to the other methods."
        )
    features = feature_bags(bags)
    if features.instance_shape != instance_shape:
        raise BagwiseError(
            f"These bags have {features.instance_shape[0]} features, but the model was "
            f"trained on {instance_shape[0]}."
        )
    return features


def scan_warning(scan: Scan, of_task: str | None) -> str | None:
    """Why the scan must not be called negative: its missing slices, and the task's warning."""
    return " ".join(filter(None, [MISSING_SLICES * scan.incomplete, of_task])) or None
