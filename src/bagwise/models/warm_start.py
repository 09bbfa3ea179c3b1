"""The model that the setting `init` names, which training starts from."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.models.settings import task_with
from bagwise.tasks.base import Task
from bagwise.utils.hashing import file_stamp


def initial_model(init: str, name: str | None = None) -> BagClassifier:
    """Read once, and again only if the file changes. Callers share it, and must not change it.

    Args:
        name: The kind of model that the file must hold.
    """
    source = _loaded(init, Path.cwd(), file_stamp(init))
    if name and source.name != name:
        raise BagwiseError(f"{init} holds a {source.name} model, not {name}.")
    return source


@lru_cache(maxsize=1)
def _loaded(init: str, *where_and_when: object) -> BagClassifier:
    return load_model(init)


def inherited_task(source: BagClassifier, init: str, settings: Mapping[str, Any]) -> Task:
    """The initial model's preprocessing, which the new model's task `settings` must not change."""
    task = source.task_
    if task is None:
        raise BagwiseError(f"{init} was trained on feature bags, so it cannot read scans.")
    if task_with(type(task), task.model_dump() | dict(settings)) != task:
        raise BagwiseError(f"init keeps the preprocessing of {init}. Do not set another.")
    return task
