"""Bags as Python users pass them, checked and put in the form that models take."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.io.features.bags import FeatureBags, column_order
from bagwise.io.scan import Scan

Bag = np.ndarray | Scan

MISSING_SLICES = "Slices are missing. Export the scan again."


def listed_bags(
    bags: Iterable[Any], wanted: list[str] | None
) -> tuple[list[Any], list[str] | None]:
    """The bags as a list, and their features' names. Named features come in the `wanted` order."""
    if isinstance(bags, Scan):
        raise BagwiseError("This takes a list of scans. Pass [scan], or call explain(scan).")
    if isinstance(bags, str | os.PathLike):
        raise BagwiseError(f"Read {bags} first, with bagwise.read_scans or bagwise.read_bags.")
    if isinstance(bags, FeatureBags) and bags.are_named:
        matched = bags.with_features(wanted, "A bag")
        return list(matched), matched.feature_names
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
    return [np.asarray(bag)[:, orders[names]] for bag, names in pairs], wanted


def scans_in(bags: Sequence[Bag]) -> list[Scan]:
    scans = [bag for bag in bags if isinstance(bag, Scan)]
    if 0 < len(scans) < len(bags):
        raise BagwiseError("The bags mix scans and arrays. Pass one kind.")
    return scans


def features_of_shape(bags: Sequence[Any], instance_shape: tuple[int, ...]) -> Bags:
    if len(instance_shape) > 1:
        raise BagwiseError(
            "This model was trained on images. Give it scans from bagwise.read_scans, not feature "
            "bags: one to explain, or a list to the other methods."
        )
    features = Bags.of_features(bags)
    if features.instances.shape[1:] != instance_shape:
        raise BagwiseError(
            f"These bags have {features.instances.shape[1]} features, but the model was "
            f"trained on {instance_shape[0]}."
        )
    return features


def scan_warning(scan: Scan, of_task: str | None) -> str | None:
    """Why the scan must not be called negative: its missing slices, and the task's warning."""
    return " ".join(filter(None, [MISSING_SLICES * scan.incomplete, of_task])) or None
