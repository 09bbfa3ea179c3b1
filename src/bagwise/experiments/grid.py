"""Named models and lists of settings, expanded into the models to compare."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.registry import ModelName, make_model, model_class
from bagwise.models.settings import unknown_setting
from bagwise.tasks.registry import task_class

MOST_CANDIDATES = 1000
_COMMON_OPTIONS = {"task": "--task", "pos_label": "--positive"}


@dataclass(frozen=True)
class ModelSpec:
    """A model's name, and settings for it alone."""

    name: ModelName
    settings: Mapping[str, Any] = field(default_factory=dict)
    max_pooling: bool = False


@dataclass(frozen=True, eq=False)
class Candidate:
    """One model with one value for each setting.

    Attributes:
        varied: The settings in which it differs from other candidates of its name.
        max_pooling: Also score it with max pooling in the place of attention, without retraining.
    """

    name: str
    model: BagClassifier
    settings: Mapping[str, Any]
    varied: Mapping[str, Any] = field(default_factory=dict)
    max_pooling: bool = False

    @property
    def all_settings(self) -> dict[str, Any]:
        """The model's own settings, given or not, and those given for its task."""
        settings = self.model.get_params(deep=False)
        implied = {*_COMMON_OPTIONS, "task_settings"}
        return {key: settings[key] for key in settings if key not in implied} | (
            settings["task_settings"] or {}
        )

    @property
    def label(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.varied.items())])


def expand(
    specs: Sequence[ModelSpec],
    *,
    defaults: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    task: str | None = None,
    pos_label: Any = None,
    seed: int = 0,
) -> list[Candidate]:
    """Every combination of each model's settings, each once.

    A list gives the values to try, unless the setting itself takes that list, as `windows` does.

    Args:
        defaults, overrides: Settings for all the models that have them, below and above each
            spec's own.
    """
    defaults, overrides = defaults or {}, overrides or {}
    given = {"task": task, "pos_label": pos_label, "random_state": seed}
    known = {spec.name: _settings_of(spec.name, task) for spec in specs}
    _require_known([*defaults, *overrides], "This list of models", set().union(*known.values()))
    candidates: dict[str, Candidate] = {}
    kinds: dict[str, type] = {}
    for spec in specs:
        kind = model_class(spec.name)
        if kinds.setdefault(name := kind.name, kind) is not kind:
            raise BagwiseError(f"Two different models are named {name}. Give one another `name`.")
        _require_known(list(spec.settings), name, known[spec.name])
        axes = {
            key: _values_to_try(spec.name, task, key, value)
            for key, value in {**defaults, **spec.settings, **overrides}.items()
            if key in known[spec.name]
        }
        for count, values in enumerate(itertools.product(*axes.values())):
            if max(count, len(candidates)) >= MOST_CANDIDATES:
                raise BagwiseError(f"The grid has over {MOST_CANDIDATES} models. Try fewer values.")
            settings = dict(zip(axes, values, strict=True))
            model = make_model(spec.name, **given | settings)
            if spec.max_pooling and not _is_neural(model):
                raise BagwiseError(f"{name} has no attention to replace with max pooling.")
            identity = f"{name} {model.get_params(deep=False)}"
            candidate = candidates.setdefault(identity, Candidate(name, model, settings))
            if spec.max_pooling:
                candidates[identity] = replace(candidate, max_pooling=True)
    return [_told_apart(candidate, list(candidates.values())) for candidate in candidates.values()]


def _is_neural(model: BagClassifier) -> bool:
    from bagwise.models.neural.base import NeuralClassifier  # This imports PyTorch.

    return isinstance(model, NeuralClassifier)


def _settings_of(name: ModelName, task: str | None) -> set[str]:
    of_task = task_class(task).model_fields if task else {}
    return {*make_model(name, task=task).get_params(deep=False), *of_task} - _COMMON_OPTIONS.keys()


def _require_known(keys: Sequence[str], owner: str, known: set[str]) -> None:
    for key in keys:
        if key in _COMMON_OPTIONS:
            raise BagwiseError(
                f"{key} is the same for all models. Set it with {_COMMON_OPTIONS[key]}."
            )
        if key not in known:
            raise unknown_setting(key, owner, known)


def _values_to_try(name: ModelName, task: str | None, key: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    try:
        make_model(name, task=task, **{key: value})
        if task and key in task_class(task).model_fields:
            task_class(task)(**{key: value})
    except (BagwiseError, ValidationError):
        if not value:
            raise BagwiseError(
                f"The list of values for {key} is empty. Give one or more."
            ) from None
        return value
    return [value]


def _told_apart(candidate: Candidate, everyone: Sequence[Candidate]) -> Candidate:
    namesakes = [other for other in everyone if other.name == candidate.name]
    varied = {
        key: value
        for key, value in candidate.settings.items()
        if any(other.settings.get(key) != value for other in namesakes)
    }
    return replace(candidate, varied=varied)
