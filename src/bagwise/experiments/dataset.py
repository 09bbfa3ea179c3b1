"""Labelled bags, with what must be known to split them without a leak."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bagwise.bags import Bags
from bagwise.data.cache import cached_bags, digest
from bagwise.data.labels import LabelEncoder, encode_labels
from bagwise.io.scan import Scan
from bagwise.models.base import Bag, BagClassifier
from bagwise.models.inputs import groups_for, listed_bags, scans_in
from bagwise.stats.splits import link_groups
from bagwise.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test bags together; a split picks from them by index.

    Attributes:
        y: The labels as `fit` takes them: an array, or a table for several labels.
        targets: `(bags, outputs)` of 0, 1 and NaN, as `outputs` describes.
        groups: Equal numbers mark bags that share a patient or their content.
        contents: A name for each bag that changes when the bag does.
    """

    bags: Bags | Sequence[Scan]
    y: Any
    outputs: LabelEncoder
    targets: np.ndarray
    groups: np.ndarray
    contents: Sequence[str]

    @classmethod
    def of(
        cls,
        bags: Iterable[Bag],
        y: Any,
        groups: Iterable[Any] | None,
        model: BagClassifier,
        *,
        training: int | None = None,
    ) -> "Dataset":
        """`model` says which label is positive, and how to cut scans to find identical ones.

        Args:
            training: How many of the bags come before those of an external test set.
        """
        listed, _ = listed_bags(bags, None)
        patients = groups_for(listed, y, groups)
        held: Bags | list[Scan]
        if scans := scans_in(listed):
            task = model.task_for(scans[:training])
            held, names_any = scans, task.names_any
            digests = [entry.digest for entry in cached_bags(scans, task).entries]
            contents = [scan.fingerprint for scan in scans]
        else:
            held, names_any = Bags.of_features(listed), Task.names_any
            contents = digests = [digest(bag) for bag in held]
        outputs, targets = encode_labels(y, model.pos_label, names_any)
        linked = link_groups(patients, digests, [scan.patient for scan in scans])
        labels = y if hasattr(y, "columns") else np.asarray(y)
        return cls(held, labels, outputs, targets, linked, contents)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, bags: np.ndarray) -> list[Bag]:
        return [self.bags[bag] for bag in bags]

    @property
    def strata(self) -> np.ndarray:
        """The class of each bag; with several labels, whether it has any, or -1 if unknown."""
        if self.outputs.kind == "multiclass":
            return self.targets[:, 1:].argmax(axis=1)
        return np.nan_to_num(self.targets[:, 0], nan=-1).astype(int)

    @cached_property
    def key(self) -> str:
        """Changes with any bag, label or patient."""
        parts = [self.contents, repr(self.outputs), self.targets.tolist(), self.groups.tolist()]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
