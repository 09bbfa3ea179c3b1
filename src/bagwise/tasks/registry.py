"""The table of tasks."""

import importlib
from collections.abc import Sequence

from bagwise.errors import BagwiseError
from bagwise.io.labels.conventions import SheetConventions
from bagwise.tasks.base import DEFINED_TASKS, Task

# Imported when they are first used, since some need libraries that are slow to import.
_BUILT_IN = {
    "hemorrhage": "hemorrhage.task",
    "ct": "ct",
    "patches": "patches",
    "tiles": "tiles",
    "femur": "femur.task",
}
DEFAULT_TASK = "ct"


def task_names() -> list[str]:
    return list(_BUILT_IN | DEFINED_TASKS)


def task_class(name: str) -> type[Task]:
    if name in _BUILT_IN:
        importlib.import_module(f"bagwise.tasks.{_BUILT_IN[name]}")
    if name not in DEFINED_TASKS:
        raise BagwiseError(f"There is no task {name!r}. Choose from {', '.join(task_names())}.")
    return DEFINED_TASKS[name]


def task_named_by(headings: Sequence[str]) -> str | None:
    """The first task whose finding one of these label columns names."""
    for name in task_names():
        if any(map(task_class(name).sheet_conventions.names_finding, headings)):
            return name
    return None


def sheet_conventions(task: str | None) -> SheetConventions:
    """Those of the task, or else of the first task that has any.

    A sheet is read before the task is known, and a general task may be given any sheet.
    """
    for name in filter(None, [task, *task_names()]):
        if (conventions := task_class(name).sheet_conventions) is not Task.sheet_conventions:
            return conventions
    return Task.sheet_conventions
