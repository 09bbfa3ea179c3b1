"""Settings from TOML files and from `KEY=VALUE` text."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike


def read_config(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BagwiseError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise BagwiseError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def parse_value(text: str) -> Any:
    """A TOML number, boolean or array; `none`; or else the text itself."""
    text = text.strip()
    if text.lower() == "none":
        return None
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not (equals and name.strip()):
            raise BagwiseError(f"--set takes KEY=VALUE, such as epochs=20, not {assignment!r}.")
        settings[name.strip().replace("-", "_")] = parse_value(value)
    return settings


def training_settings(
    config: PathLike | None, assignments: Iterable[str], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """A file's keys and its `[settings]` table, then `KEY=VALUE` text, then the flags given."""
    top = read_config(config) if config else {}
    table = top.pop("settings", {})
    if not isinstance(table, dict):
        raise BagwiseError(f"In {config}, `settings` must be a table: write [settings].")
    given = {name: value for name, value in flags.items() if value is not None}
    settings: dict[str, Any] = {}
    for layer in (top, table, parse_settings(assignments), given):
        settings |= {"random_state" if k == "seed" else k: value for k, value in layer.items()}
    for name in ("model", "task", "init"):
        if not isinstance(value := settings.get(name), str | None):
            raise BagwiseError(
                f"The setting {name}={value!r} is not valid. Give one name, in quotes."
            )
    return settings
