"""What to compare, from a config file and from the options that override it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bagwise.errors import BagwiseError
from bagwise.experiments.grid import ModelSpec
from bagwise.utils.files import PathLike
from bagwise.workflows.config import parse_value, read_config

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class _Entry(BaseModel):
    """One of `[[models]]`. Other keys are its settings."""

    model_config = ConfigDict(extra="allow")

    name: str
    max_pooling: bool = False


class _File(BaseModel):
    """Other keys are settings, as those of `[settings]` are."""

    model_config = ConfigDict(extra="allow")

    model: str | list[str] = []
    models: list[_Entry | str] = []
    settings: dict[str, Any] = {}
    task: str | None = None
    folds: int | str | None = None
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    metric: str = "auc"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`defaults` are the file's settings for all models that have them."""

    choices: list[ModelSpec]
    defaults: dict[str, Any]
    task: str | None
    folds: int | str | None
    repeats: int
    seed: int
    metric: str


def make_plan(config: PathLike | None, models: Sequence[str], options: Mapping[str, Any]) -> Plan:
    """Named `models` replace the file's, but keep the settings that it gives for them.

    Args:
        options: Values for the file's other keys, or None to leave them.
    """
    content = read_config(_located(config)) if config else {}
    given = {key: value for key, value in options.items() if value is not None}
    try:
        file = _File(**content | given)
    except ValidationError as error:
        fault = error.errors()[0]
        key = fault["loc"][0]
        where = f"--{key}" if key in given else f"{config}: {key}"
        raise BagwiseError(f"{where} is not valid. {fault['msg']}.") from None
    listed = [*([file.model] if isinstance(file.model, str) else file.model), *file.models]
    choices = [ModelSpec(entry) if isinstance(entry, str) else _choice(entry) for entry in listed]
    if models:
        choices = [
            choice
            for name in models
            for choice in [own for own in choices if own.name == name] or [ModelSpec(name)]
        ]
    if not choices:
        raise BagwiseError(
            "Name the models to compare, as in --model att-mil --model vgpmil. "
            "`bagwise models` lists them."
        )
    folds = file.folds
    return Plan(
        choices=choices,
        defaults={**(file.model_extra or {}), **file.settings},
        task=file.task,
        folds=int(str(folds)) if re.fullmatch(r"-?[0-9]+", str(folds)) else folds,
        repeats=file.repeats,
        seed=file.seed,
        metric=file.metric,
    )


def parse_grid(assignments: Iterable[str]) -> dict[str, Any]:
    """`["alpha=0.1,0.5", "epochs=3"]` as `{"alpha": [0.1, 0.5], "epochs": 3}`."""
    grid = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        key = name.strip().replace("-", "_")
        parts = [part.strip() for part in _COMMA_OUTSIDE_BRACKETS.split(text)]
        if not key or not all(parts):
            raise BagwiseError(f"--set {assignment!r} is not KEY=VALUE or KEY=V1,V2.")
        if key in grid:
            raise BagwiseError(f"--set gives {key} twice. List its values at once: {key}=V1,V2.")
        values = [parse_value(part) for part in parts]
        grid[key] = values if len(values) > 1 else values[0]
    return grid


def _choice(entry: _Entry) -> ModelSpec:
    settings = dict(entry.model_extra or {})
    return ModelSpec(entry.name, settings, entry.max_pooling)


def _located(config: PathLike) -> Path:
    """A file, or else the protocol of that name that comes with bagwise."""
    protocols = Path(str(files("bagwise") / "protocols")).glob("*.toml")
    shipped = {path.stem: path for path in protocols}
    return Path(config) if Path(config).is_file() else shipped.get(str(config), Path(config))
