"""The table of tasks."""

import importlib
from collections.abc import Sequence

from bagwise.errors import BagwiseError
from bagwise.io.labels.conventions import SheetConventions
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


def task_named_by(headings: Sequence[str]) -> str | None:
    """The first task whose finding one of these label columns names."""
    for name in _CLASSES:
        if any(map(task_class(name).sheet_conventions.names_finding, headings)):
            return name
    return None


def sheet_conventions(task: str | None) -> SheetConventions:
    """Those of the task, or else of the first task that has any.

    A sheet is read before the task is known, and a general task may be given any sheet.
    """
    for name in filter(None, [task, *_CLASSES]):
        if (conventions := task_class(name).sheet_conventions) is not Task.sheet_conventions:
            return conventions
    return Task.sheet_conventions
