"""Model files, checkpoints and cached runs: safetensors, with JSON for all that is no array."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike, write_atomically

FORMAT_VERSION = 2

State = dict[str, Any]
"""Nested dicts and lists whose leaves are NumPy arrays or JSON values."""


def write_state(path: PathLike, state: State, *, durable: bool = True) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.ndarray):
            name = str(len(arrays))
            arrays[name] = np.asarray(value, order="C")
            return {"$array": name}
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"{type(value).__name__} cannot be stored in a model file")

    text = json.dumps(state, default=set_aside)
    metadata = {
        "format": "bagwise",
        "format_version": str(FORMAT_VERSION),
        "model": text,
        "sha256": _checksum(FORMAT_VERSION, text, arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata), durable=durable)


def is_model_file(path: PathLike) -> bool:
    """Whether bagwise, in any release, wrote this file as a model."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return (file.metadata() or {}).get("format") == "bagwise"
    except (OSError, safetensors.SafetensorError):
        return False


def write_model_file(path: PathLike, state: State) -> None:
    """`write_state`, over nothing but another model or an empty file."""
    if os.path.lexists(path) and not (
        Path(path).is_file() and (is_model_file(path) or not Path(path).stat().st_size)
    ):
        raise BagwiseError(
            f"{path} is not a bagwise model, so it will not be overwritten. Choose another name."
        )
    write_state(path, state)


def read_state(path: PathLike, migrate: Callable[[State, int], State] | None = None) -> State:
    """Read what `write_state` wrote, or raise `BagwiseError` if one byte of it has changed.

    Args:
        migrate: Brings the state of an earlier format up to date. Without it, that is refused.
    """
    if not Path(path).is_file():
        raise BagwiseError(f"There is no model file {path}. Make one with `bagwise train`.")
    damaged = BagwiseError(
        f"{path} is damaged or is not a bagwise model. Copy it again, or train the model again."
    )
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"]) if metadata["format"] == "bagwise" else 0
            names = file.keys() if 0 < version <= FORMAT_VERSION else []
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise damaged from error
    except OSError as error:
        raise BagwiseError(f"Cannot read {path}: {error}") from error
    if version > FORMAT_VERSION:
        raise BagwiseError(
            f"{path} was written by a newer bagwise (model format {version}; this release reads "
            f"up to {FORMAT_VERSION}). Upgrade bagwise."
        )
    if metadata.get("sha256") != _checksum(version, metadata.get("model", ""), arrays):
        raise damaged
    state = json.loads(
        metadata["model"],
        object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node,
    )
    if version == FORMAT_VERSION:
        return state
    if migrate is None:
        raise BagwiseError(f"{path} was written by an earlier bagwise.")
    return migrate(state, version)


def _checksum(version: int, text: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = hashlib.sha256((text if version == 1 else f"{version} {text}").encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()


def write_cached(path: Path, state: State) -> None:
    """Write an entry of a cache whose file names are the keys."""
    write_state(path, {"key": path.stem, "state": state}, durable=False)


def read_cached(path: Path) -> State | None:
    """None if the entry is missing, damaged or another key's, so that it is made again."""
    try:
        entry = read_state(path)
    except BagwiseError:
        return None
    return entry["state"] if entry.get("key") == path.stem else None
