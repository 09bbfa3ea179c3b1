"""Settings are the annotated fields of an estimator, and pydantic checks them."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any, dataclass_transform

from pydantic import Field, TypeAdapter, ValidationError

from bagwise.errors import BagwiseError
from bagwise.tasks.base import Task

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass_transform(kw_only_default=True, eq_default=False)
class Settings:
    """Makes each subclass a dataclass, so that its annotated attributes are its settings.

    A group of settings that several models take is a subclass that they all list as a base.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)


class MarginSettings(Settings):
    """For models whose own scores are margins or votes, and no probabilities.

    They are calibrated on whole further fits. A relabelling loop's own out-of-sample scores would
    flatter it, since each bag has shaped the labels of the others.

    Args:
        calibrate: Turn scores into probabilities, by three further fits with patients held out.
    """

    calibrate: bool = True

    def _calibration_folds(self) -> int:
        return 3 if self.calibrate else 0


def checked_settings(model: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` converted to the types of `model`'s fields, so `"0.5"` becomes 0.5."""
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(model)}
    checked = {}
    for name, value in settings.items():
        if name not in types:
            raise unknown_setting(name, getattr(model, "name", model.__name__), types)
        try:
            checked[name] = _adapter(types[name]).validate_python(value)
        except ValidationError as error:
            raise invalid_setting(name, value, error) from None
    return checked


def task_with(kind: type[Task], settings: Mapping[str, Any]) -> Task:
    for name in settings.keys() - kind.model_fields.keys():
        raise unknown_setting(name, f"The task {kind.name}", kind.model_fields)
    try:
        return kind(**settings)
    except ValidationError as error:
        name = str(next(iter(error.errors()[0]["loc"]), kind.name))
        raise invalid_setting(name, settings.get(name), error) from None


def unknown_setting(name: str, owner: str, known: Iterable[str]) -> BagwiseError:
    choices = sorted(known)
    close = difflib.get_close_matches({"seed": "random_state"}.get(name, name), choices, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Its settings: {', '.join(choices)}."
    return BagwiseError(f"{owner} has no setting {name!r}. {hint}")


def invalid_setting(name: str, value: object, error: ValidationError) -> BagwiseError:
    causes = dict.fromkeys(item["msg"].removeprefix("Value error, ") for item in error.errors())
    return BagwiseError(f"The setting {name}={value!r} is not valid. {'. Or: '.join(causes)}.")


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)
