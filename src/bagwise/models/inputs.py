"""Users' bags and task settings, checked and made ready for a model."""

import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from pydantic import ValidationError

from bagwise.bags import Bags
from bagwise.data.cache import CachedBags, cached_bags, digest
from bagwise.errors import BagwiseError
from bagwise.io.features.bags import FeatureBags, column_order
from bagwise.io.scan import Scan
from bagwise.models.settings import invalid_setting, unknown_setting
from bagwise.tasks.base import Task

Bag = np.ndarray | Scan


def listed_bags(
    bags: Iterable[Any], wanted: list[str] | None
) -> tuple[list[Any], list[str] | None]:
    """The bags as a list, and their features' names. Named features come in the `wanted` order."""
    if isinstance(bags, Scan):
        raise BagwiseError("This takes a list of scans. Pass [scan], or call explain(scan).")
    if isinstance(bags, str | os.PathLike):
        raise BagwiseError(f"Read {bags} first, with bagwise.read_scans or bagwise.read_bags.")
    listed = list(bags)
    if isinstance(bags, FeatureBags) and bags.are_named:
        headings = [tuple(bags.feature_names)] * len(listed)
    else:
        headings = [tuple(getattr(bag, "columns", ())) for bag in listed]
    distinct = set(headings)
    if not listed or not all(own and all(isinstance(n, str) for n in own) for own in distinct):
        return listed, None
    wanted = wanted or list(headings[0])
    if distinct == {tuple(wanted)}:
        return listed, wanted
    orders = {own: column_order(wanted, own, "A bag") for own in distinct}
    pairs = zip(listed, headings, strict=True)
    return [np.asarray(bag)[:, orders[own]] for bag, own in pairs], wanted


def scans_in(bags: Sequence[Bag]) -> list[Scan]:
    scans = [bag for bag in bags if isinstance(bag, Scan)]
    if 0 < len(scans) < len(bags):
        raise BagwiseError("The bags mix scans and arrays. Pass one kind.")
    return scans


def task_with(kind: type[Task], settings: Mapping[str, Any]) -> Task:
    for name in settings.keys() - kind.model_fields.keys():
        raise unknown_setting(name, f"The task {kind.name}", kind.model_fields)
    try:
        return kind(**settings)
    except ValidationError as error:
        name = str(next(iter(error.errors()[0]["loc"]), kind.name))
        raise invalid_setting(name, settings.get(name), error) from None


def training_bags(bags: Sequence[Any], task: Task | None) -> tuple[Bags | CachedBags, list[str]]:
    """The instances of scans (with a task) or of arrays (without), and each bag's digest."""
    if task is None:
        features = Bags.of_features(bags)
        return features, [digest(bag) for bag in features]
    cached = cached_bags(scans_in(bags), task)
    instances = Bags.of_features(cached) if task.instance_kind == "features" else cached
    return instances, [entry.digest for entry in cached.entries]


def groups_for(bags: Sized, labels: Sized, groups: Iterable[Any] | None) -> list[Any]:
    """Each bag's group or None, once there is known to be a label and a group for each bag."""
    listed = [None] * len(bags) if groups is None else list(groups)
    for what, given in {"labels": labels, "groups": listed}.items():
        if len(given) != len(bags):
            raise BagwiseError(f"There are {len(bags)} bags but {len(given)} {what}.")
    return listed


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
