"""A frozen pretrained encoder, whose features are computed once and cached."""

import dataclasses
import hashlib
from typing import ClassVar

import numpy as np
import torch
from pydantic import PrivateAttr

from bagwise.data.cache import CachedBags, cached_bags
from bagwise.io.scan import Scan
from bagwise.models.neural.ensemble import as_tensor
from bagwise.nn.encoders.base import Encoder
from bagwise.nn.weights import weights_of
from bagwise.tasks.base import Instances, Task


@torch.no_grad()
def features_of(encoder: Encoder, instances: np.ndarray) -> np.ndarray:
    return encoder(as_tensor([instances], encoder)).features.cpu().numpy()


def cached_features(encoder: Encoder, bags: CachedBags) -> CachedBags:
    cutting, checksum = bags.entries[0].task, hashlib.sha256()
    for value in weights_of(encoder).values():
        checksum.update(value.tobytes())
    task = _Encoded(cutting=repr(cutting), weights=checksum.hexdigest())
    task._parts = cutting, encoder
    return cached_bags([entry.scan for entry in bags.entries], task)


class _Encoded(Task):
    """Cutting followed by encoding. The fields name both, for the cache's key."""

    name: ClassVar[str] = "encoded"

    cutting: str
    weights: str
    _parts: tuple[Task, Encoder] = PrivateAttr()

    def cut(self, scan: Scan) -> Instances:
        task, encoder = self._parts
        instances = task.cut(scan)
        return dataclasses.replace(instances, data=features_of(encoder, instances.data))
