"""The table of tasks."""

import importlib

from bagwise.errors import BagwiseError
from bagwise.tasks.base import Task

_CLASSES = {
    "hemorrhage": "hemorrhage.task.Hemorrhage",
    "ct": "ct.Slices",
    "patches": "patches.Patches",
    "tiles": "tiles.Tiles",
    "femur": "femur.task.Femur",
}
TASK_NAMES = tuple(_CLASSES)
DEFAULT_TASK = "ct"


def task_class(name: str) -> type[Task]:
    if name not in _CLASSES:
        raise BagwiseError(f"There is no task {name!r}. Choose from {', '.join(TASK_NAMES)}.")
    module, attribute = _CLASSES[name].rsplit(".", 1)
    return getattr(importlib.import_module(f"bagwise.tasks.{module}"), attribute)
