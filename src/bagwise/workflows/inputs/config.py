"""Settings from TOML files and from `KEY=VALUE` text, read alike for `train` and `compare`."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bagwise.errors import BagwiseError
from bagwise.experiments.grid import ModelSpec
from bagwise.models.registry import ModelName
from bagwise.utils.files import PathLike

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


def read_config(
    config: PathLike | None, options: Mapping[str, Any], *, reserved: Iterable[str] = ()
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The command's own keys, and the settings: all other keys and the `[settings]` table.

    Args:
        config: A file, or the name of a protocol that comes with bagwise.
        options: Values that override the command's keys, or None to leave them.
        reserved: The command's keys, beside those of `options`.
    """
    top = _read_toml(config) if config else {}
    if not isinstance(table := top.pop("settings", {}), dict):
        raise BagwiseError(f"In {config}, `settings` must be a table: write [settings].")
    keys = {key: top.pop(key) for key in (*options, *reserved) if key in top}
    return keys | _given(options), _by_setting_name(top) | _by_setting_name(table)


def parse_settings(assignments: Iterable[str], *, grid: bool = False) -> dict[str, Any]:
    """`["alpha=0.1", "epochs=3"]` as a dict. Of two values for one key, the later counts.

    Args:
        grid: Read `alpha=0.1,0.5` as a list of values to try.
    """
    settings: dict[str, Any] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        parts = _COMMA_OUTSIDE_BRACKETS.split(text) if grid else [text]
        if not (equals and name.strip()) or (grid and not all(map(str.strip, parts))):
            example = "epochs=20 or epochs=10,20" if grid else "epochs=20"
            raise BagwiseError(f"--set takes KEY=VALUE, such as {example}, not {assignment!r}.")
        values = list(map(_parse_value, parts))
        settings |= _by_setting_name({name.strip(): values if len(values) > 1 else values[0]})
    return settings


def training_settings(
    config: PathLike | None, assignments: Iterable[str], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """A file's settings, then `KEY=VALUE` text, then the flags that were given."""
    _, settings = read_config(config, {})
    settings |= parse_settings(assignments) | _by_setting_name(_given(flags))
    for name in ("model", "task", "init"):
        if not isinstance(value := settings.get(name), str | None):
            raise BagwiseError(
                f"The setting {name}={value!r} is not valid. Give one name, in quotes."
            )
    return settings


class _ModelTable(BaseModel):
    """One of `[[models]]`. Other keys are its settings."""

    model_config = ConfigDict(extra="allow")

    name: str
    max_pooling: bool = False


def _number_or_column(folds: object) -> object:
    return int(str(folds)) if re.fullmatch(r"-?[0-9]+", str(folds)) else folds


class ComparisonConfig(BaseModel):
    """What to compare, and how. `settings` are for all the models that have them."""

    model: str | list[str] = []
    models: list[_ModelTable | str] = []
    settings: dict[str, Any] = {}
    task: str | None = None
    folds: Annotated[int | str | None, BeforeValidator(_number_or_column)] = None
    repeats: Annotated[int, Field(ge=1, le=1000)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    metric: str = "auc"

    @classmethod
    def read(cls, config: PathLike | None, options: Mapping[str, Any]) -> "ComparisonConfig":
        """The arguments are those of `read_config`."""
        keys, settings = read_config(config, options, reserved=cls.model_fields)
        try:
            return cls(**keys, settings=settings)
        except ValidationError as error:
            fault = error.errors()[0]
            key = fault["loc"][0]
            where = f"--{key}" if key in _given(options) else f"{config}: {key}"
            raise BagwiseError(f"{where} is not valid. {fault['msg']}.") from None

    def model_specs(self, names: Sequence[ModelName]) -> list[ModelSpec]:
        """The file's models. `names` replace them, but keep the settings that it gives for them."""
        listed = [*([self.model] if isinstance(self.model, str) else self.model), *self.models]
        specs = [
            ModelSpec(entry)
            if isinstance(entry, str)
            else ModelSpec(entry.name, _by_setting_name(entry.model_extra or {}), entry.max_pooling)
            for entry in listed
        ]
        if names:
            by_name = ([s for s in specs if s.name == name] or [ModelSpec(name)] for name in names)
            specs = [spec for namesakes in by_name for spec in namesakes]
        if not specs:
            raise BagwiseError(
                "Name the models to compare, as in --model att-mil --model vgpmil. "
                "`bagwise models` lists them."
            )
        return specs


def _read_toml(config: PathLike) -> dict[str, Any]:
    protocols = Path(str(files("bagwise") / "protocols")).glob("*.toml")
    shipped = {path.stem: path for path in protocols}
    path = Path(config) if Path(config).is_file() else shipped.get(str(config), Path(config))
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BagwiseError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise BagwiseError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def _parse_value(text: str) -> Any:
    """A TOML number, boolean or array; `none`; or else the text itself."""
    text = text.strip()
    if text.lower() == "none":
        return None
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _by_setting_name(values: Mapping[str, Any]) -> dict[str, Any]:
    """A name may be spelt as the command's options are."""
    return {"random_state" if k == "seed" else k.replace("-", "_"): v for k, v in values.items()}


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
