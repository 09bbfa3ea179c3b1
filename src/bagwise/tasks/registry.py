"""The table of tasks."""

import importlib
import re
from collections.abc import Sequence
from typing import NamedTuple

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
_SCAN = re.compile(r"(?<![^\s>])([Ss])can(?=(?:s|'s)?[.,:;]?(?:$|[<\n]| (?!\d)))")
_SLICE = re.compile(r"(?:(?<![^\s>])|(?<=Top-))([Ss])lice(?=(?:s|'s)?[.,:;]?(?:$|[<\s]))")


def task_names() -> list[str]:
    return list(_BUILT_IN | DEFINED_TASKS)


def task_class(name: str) -> type[Task]:
    if name in _BUILT_IN:
        importlib.import_module(f"bagwise.tasks.{_BUILT_IN[name]}")
    if name not in DEFINED_TASKS:
        raise BagwiseError(f"There is no task {name!r}. Choose from {', '.join(task_names())}.")
    return DEFINED_TASKS[name]


class Nouns(NamedTuple):
    """What to call a bag, one of its instances, and what the viewer steps through."""

    scan: str
    instance: str
    picture: str

    def worded(self, sentence: str) -> str:
        """Text from code that knows no task, with slides and tiles called so. IDs stay."""
        if self.scan != "slide":
            return sentence
        sentence = _SLICE.sub(lambda word: "Tile" if word[1] == "S" else "tile", sentence)
        return _SCAN.sub(lambda word: f"{word[1]}lide", sentence)


def task_nouns(name: str | None, *, of_tiles: bool = False) -> Nouns:
    """A task's nouns, or those of feature bags. Results open even if their task is not imported.

    Args:
        of_tiles: Whether the feature bags have coordinates, which makes them slides.
    """
    if name is None and of_tiles:
        return Nouns("slide", "tile", "tile")
    if name is None:
        return Nouns("bag", "instance", "instance")
    kind = task_class(name) if name in task_names() else Task
    return Nouns(kind.scan_noun, kind.instance_noun, kind.picture_noun or kind.instance_noun)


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
