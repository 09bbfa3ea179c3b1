"""The table of tasks."""

import importlib

from bagwise.errors import BagwiseError
from bagwise.imaging.task import Task

_CLASSES = {
    "hemorrhage": "hemorrhage.Hemorrhage",
    "ct": "slices.Slices",
    "patches": "patches.Patches",
    "tiles": "tiles.Tiles",
    "femur": "femur.Femur",
}
TASK_NAMES = tuple(_CLASSES)


def task_class(name: str) -> type[Task]:
    if name not in _CLASSES:
        raise BagwiseError(f"There is no task {name!r}. Choose from {', '.join(TASK_NAMES)}.")
    module, attribute = _CLASSES[name].split(".")
    return getattr(importlib.import_module(f"bagwise.imaging.{module}"), attribute)
