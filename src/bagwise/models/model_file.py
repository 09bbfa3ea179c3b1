"""A fitted model as arrays and JSON values, and back. A file never chooses code to run."""

import dataclasses
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin

import numpy as np

from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.models import registry
from bagwise.models.calibration import Calibrator
from bagwise.models.migration import migrate
from bagwise.models.settings import Settings, checked_settings
from bagwise.models.user_classes import CLASS_PATH, class_path, is_built_in
from bagwise.tasks.registry import task_class
from bagwise.utils.files import PathLike
from bagwise.utils.state import State, read_state, write_model_file

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier

STARTER = "starter"
FILE_SETTINGS = ("init", "encoder_weights")


class UnnamedClassError(BagwiseError):
    """A model file holds a user's own model, and the user has not named its class."""


def load_model(path: PathLike, model_class: registry.ModelName | None = None) -> "BagClassifier":
    """Read a model file. `"starter"` is the hemorrhage model that comes with bagwise.

    Args:
        model_class: For a model of your own: its class, or `"package.module:Class"`. Nothing is
            ever imported because the file names it.

    Example:
        >>> load_model("starter").predict_proba(bagwise.read_scans("export"))
    """
    if path == STARTER and not Path(path).is_file():
        path = str(files("bagwise") / "starter.bagwise")
    state = read_state(path, migrate)
    if model_class is None:
        return restore_model(state)
    kind, saved = registry.model_class(model_class), str(state.get("class", state["name"]))
    # The module may differ, as when a class has moved from a notebook into a file.
    ours = kind.name if is_built_in(kind) else class_path(kind)
    if saved.partition(":")[1:] != ours.partition(":")[1:] or (is_built_in(kind) and saved != ours):
        raise BagwiseError(f"{path} holds the model {saved!r}, not {ours!r}.")
    try:
        return restore_model(state, kind)
    except (KeyError, RuntimeError) as error:
        raise BagwiseError(
            f"{path} does not fit {ours}, which may have changed since the model was saved. Use "
            f"the class as it was then, or train again. The cause: {error}"
        ) from error


def save_model(model: "BagClassifier", path: PathLike) -> None:
    state, kind = model.state(), type(model)
    if not is_built_in(kind):
        _check_storable(model, state)
    write_model_file(path, state)


def _check_storable(model: "BagClassifier", state: State) -> None:
    """A user's model that would not load again must fail now, while it is still in memory."""
    kind = type(model)

    def check_array(value: object) -> None:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biuf":
            raise BagwiseError(
                f"{kind.__name__} cannot be saved, because it holds a {type(value).__name__}. Its "
                "settings and stored attributes must be arrays of numbers, or JSON values."
            )

    json.dumps(state, default=check_array)
    restored = restore_model(state, kind)
    fitted = (name for name in vars(model) if name.endswith("_") and not name.startswith("_"))
    if lost := [name for name in fitted if not hasattr(restored, name)]:
        raise BagwiseError(
            f"{kind.__name__} cannot be saved, because {', '.join(lost)} would be lost. List each "
            f"fitted attribute with its type, as in stored = {{{lost[0]!r}: np.ndarray}}."
        )


def model_state(model: "BagClassifier") -> State:
    task, settings = model.task_, model.checked_params()
    # A folder's name could tell of a patient or a user.
    settings |= {name: Path(settings[name]).name for name in FILE_SETTINGS if settings.get(name)}
    return {
        "name": model.name,
        **({} if is_built_in(type(model)) else {"class": class_path(type(model))}),
        "settings": settings,
        "preprocessing": task and {"task": task.name, "settings": task.model_dump(mode="json")},
        "instance_shape": model.instance_shape_,
        "feature_names": model.feature_names_,
        "labels": model.label_encoder_.state(),
        "calibration": {name: row.tolist() for name, row in vars(model.calibrator_).items()},
        "notes": model.notes_,
        "versions": model.versions_,
        "training_digests": _as_numbers(model.training_digests_),
        "calibration_digests": _as_numbers(model.calibration_digests_),
        "learned": {name.rstrip("_"): _packed(getattr(model, name)) for name in model.stored},
    }


def restore_model(state: State, kind: "type[BagClassifier] | None" = None) -> "BagClassifier":
    """The model of a `model_state`. Its class is `kind`, or else the registry's for its name."""
    if kind is None and "class" in state:
        raise _unnamed_class(str(state["class"]))
    if kind is None and state["name"] not in registry.MODELS:
        raise BagwiseError(f"The model {state['name']!r} needs a newer bagwise. Upgrade it.")
    kind = kind or registry.model_class(state["name"])
    model, task = kind(**checked_settings(kind, state["settings"])), state["preprocessing"]
    model.task_ = task and task_class(task["task"])(**task["settings"])
    model.instance_shape_ = tuple(state["instance_shape"])
    model.feature_names_ = state["feature_names"]
    model.label_encoder_ = LabelEncoder.restore(**state["labels"])
    model.calibrator_ = Calibrator(**{k: np.array(v) for k, v in state["calibration"].items()})
    model.notes_, model.versions_ = state["notes"], state["versions"]
    model.training_digests_ = _as_digests(state["training_digests"])
    model.calibration_digests_ = _as_digests(state.get("calibration_digests", ()))
    for name, annotation in kind.stored.items():
        setattr(model, name, _unpacked(state["learned"][name.rstrip("_")], annotation))
    return model


def _unnamed_class(saved: str) -> UnnamedClassError:
    module, _, name = (saved if CLASS_PATH.fullmatch(saved) else "MODULE:CLASS").partition(":")
    place = ""
    if module in ("__main__", "builtins"):
        module, place = "MODULE", " It was defined in a script or notebook, so put it in a module."
    return UnnamedClassError(
        f"This model has a class of its own, {name}, and bagwise imports no code that you have not "
        f"named.{place} If you trust that code, add --model {module}:{name}, or in Python call "
        f"load_model(path, model_class={name})."
    )


def _as_numbers(digests: Iterable[str]) -> np.ndarray:
    return np.array(sorted(int(name, 16) for name in digests), dtype=np.uint64)


def _as_digests(numbers: Iterable[int]) -> frozenset[str]:
    return frozenset(f"{int(number):016x}" for number in numbers)


def _packed(value: Any) -> Any:
    if isinstance(value, Settings):
        return model_state(value)  # type: ignore[arg-type]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {key: _packed(part) for key, part in value.items()} if isinstance(value, dict) else value


def _unpacked(value: Any, annotation: Any) -> Any:
    """Rebuild models and dataclasses, also where they are optional or the values of a dict."""
    if value is None:
        return None
    if isinstance(annotation, UnionType):
        return _unpacked(value, next(a for a in get_args(annotation) if a is not NoneType))
    if get_origin(annotation) is dict:
        return {key: _unpacked(part, get_args(annotation)[1]) for key, part in value.items()}
    build: Any = annotation
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return restore_model(value, build if hasattr(annotation, "name") else None)
    return build(**value) if dataclasses.is_dataclass(annotation) else value
