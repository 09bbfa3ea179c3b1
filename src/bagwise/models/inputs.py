"""Users' bags and task settings, checked and made ready for a model."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from pydantic import ValidationError

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.imaging.cache import CachedBags, cached_bags, digest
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
        raise BagwiseError("This model was trained on images. Give it scans, not feature bags.")
    features = Bags.of_features(bags)
    if features.instances.shape[1:] != instance_shape:
        raise BagwiseError(
            f"These bags have {features.instances.shape[1]} features, but the model was "
            f"trained on {instance_shape[0]}."
        )
    return features
