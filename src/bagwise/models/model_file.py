"""A fitted model as arrays and JSON values, and back. A file never names code to run."""

import dataclasses
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin

import numpy as np

from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.models.calibration import Calibrator
from bagwise.models.migration import migrate
from bagwise.models.registry import MODELS, model_class
from bagwise.models.settings import Settings, checked_settings
from bagwise.tasks.registry import task_class
from bagwise.utils.files import PathLike
from bagwise.utils.state import State, read_state, write_model_file

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier

STARTER = "starter"
FILE_SETTINGS = ("init", "encoder_weights")


def load_model(path: PathLike) -> "BagClassifier":
    """Read a model file. `"starter"` is the hemorrhage model that comes with bagwise.

    Example:
        >>> load_model("starter").predict_proba(bagwise.read_scans("export"))
    """
    if path == STARTER and not Path(path).is_file():
        path = str(files("bagwise") / "starter.bagwise")
    return restore_model(read_state(path, migrate))


def save_model(model: "BagClassifier", path: PathLike) -> None:
    state, kind = model.state(), type(model)
    if model.name not in MODELS or kind is not model_class(model.name):
        raise BagwiseError(
            f"{kind.__name__} cannot be saved, because it is not one of bagwise's own models. A "
            "model file holds no code, so it would not load as this class."
        )
    write_model_file(path, state)


def model_state(model: "BagClassifier") -> State:
    task, settings = model.task_, model.checked_params()
    # A folder's name could tell of a patient or a user.
    settings |= {name: Path(settings[name]).name for name in FILE_SETTINGS if settings.get(name)}
    return {
        "name": model.name,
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
    if kind is None and state["name"] not in MODELS:
        raise BagwiseError(f"The model {state['name']!r} needs a newer bagwise. Upgrade it.")
    kind = kind or model_class(state["name"])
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


def _as_numbers(digests: Iterable[str]) -> np.ndarray:
    return np.array(sorted(int(name, 16) for name in digests), dtype=np.uint64)


def _as_digests(numbers: Iterable[int]) -> frozenset[str]:
    return frozenset(f"{int(number):016x}" for number in numbers)


def _packed(value: Any) -> Any:
    if isinstance(value, Settings):
        return model_state(value)  # type: ignore[arg-type]
    if dataclasses.is_dataclass(value):
        return vars(value)
    return {key: _packed(part) for key, part in value.items()} if isinstance(value, dict) else value


def _unpacked(value: Any, annotation: Any) -> Any:
    """Rebuild models and dataclasses, also where they are optional or the values of a dict."""
    if value is None:
        return None
    if isinstance(annotation, UnionType):
        return _unpacked(value, next(a for a in get_args(annotation) if a is not NoneType))
    if get_origin(annotation) is dict:
        return {key: _unpacked(part, get_args(annotation)[1]) for key, part in value.items()}
    if issubclass(annotation, Settings):
        return restore_model(value, annotation if hasattr(annotation, "name") else None)
    build: Any = annotation
    return build(**value) if dataclasses.is_dataclass(annotation) else value
