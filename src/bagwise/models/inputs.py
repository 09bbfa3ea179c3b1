"""Users' bags and task settings, checked and made ready for a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from bagwise.bags import Bags
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.imaging.cache import CachedBag, CachedBags, cache_scans, digest
from bagwise.imaging.task import Task
from bagwise.io.scan import Scan
from bagwise.models.settings import invalid_setting, unknown_setting

Bag = np.ndarray | Scan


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
    scans, entries = scans_in(bags), []
    for scan, entry in zip(scans, cache_scans(scans, task), strict=True):
        if not isinstance(entry, CachedBag):
            raise RefusedScanError(f"Scan {scan.id} cannot be trained on: {entry}")
        entries.append(entry)
    cached = CachedBags(entries)
    instances = Bags.of_features(cached) if task.instance_kind == "features" else cached
    return instances, [entry.digest for entry in entries]


def features_of_shape(bags: Sequence[Any], instance_shape: tuple[int, ...]) -> Bags:
    if len(instance_shape) > 1:
        raise BagwiseError("This model was trained on images. Give it scans, not feature bags.")
    features = Bags.of_features(bags)
    if features.instances.shape[1:] != instance_shape:
        raise BagwiseError(
            f"These bags have {features.instances.shape[1]} features, but the model was "
            f"trained on {instance_shape[0]}."
        )
    return features
