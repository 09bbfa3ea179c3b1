"""The model that the setting `init` names, which training starts from."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import UnnamedClassError, load_model
from bagwise.models.settings import task_with
from bagwise.models.user_classes import is_built_in
from bagwise.tasks.base import Task
from bagwise.utils.hashing import file_stamp


def initial_path(init: object) -> str | None:
    """The model that the setting `init` names. "auto" and "none" name none."""
    return None if init in (None, "", "auto", "none") else str(init)


def initial_model(
    init: str, kind: type[BagClassifier] | None = None, *, strict: bool = True
) -> BagClassifier:
    """Read once, and again only if the file changes. Callers share it, and must not change it.

    Args:
        kind: The class of model that the file must hold, or a subclass of that.
        strict: If off, the file may also hold any other of bagwise's own models.
    """
    source = _loaded(
        init, None if not kind or is_built_in(kind) else kind, Path.cwd(), file_stamp(init)
    )
    if strict and kind and source.name not in (vars(base).get("name") for base in kind.__mro__):
        raise BagwiseError(f"{init} holds a {source.name} model, not {kind.name}.")
    return source


@lru_cache(maxsize=1)
def _loaded(init: str, users_class: type | None, *where_and_when: object) -> BagClassifier:
    try:
        return load_model(init)
    except UnnamedClassError:
        return load_model(init, users_class)


def inherited_task(source: BagClassifier, init: str, settings: Mapping[str, Any]) -> Task:
    """The initial model's preprocessing, which the new model's task `settings` must not change."""
    task = source.task_
    if task is None:
        raise BagwiseError(f"{init} was trained on feature bags, so it cannot read scans.")
    if task_with(type(task), task.model_dump() | dict(settings)) != task:
        raise BagwiseError(f"init keeps the preprocessing of {init}. Do not set another.")
    return task
