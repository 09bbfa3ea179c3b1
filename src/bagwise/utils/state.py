"""The model file: safetensors, with everything that is no array as JSON metadata."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike, write_atomically

FORMAT_VERSION = 1

State = dict[str, Any]
"""Nested dicts and lists whose leaves are NumPy arrays or JSON values."""


def write_state(path: PathLike, state: State) -> None:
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
        "sha256": _checksum(text, arrays),
    }
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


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


def read_state(path: PathLike) -> State:
    if not Path(path).is_file():
        raise BagwiseError(f"There is no model file {path}. Make one with `bagwise train`.")
    damaged = BagwiseError(
        f"{path} is damaged or is not a bagwise model. Copy it again, or train the model again."
    )
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"]) if metadata["format"] == "bagwise" else 0
            names = file.keys() if version == FORMAT_VERSION else []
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
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), arrays):
        raise damaged
    return json.loads(
        metadata["model"],
        object_hook=lambda node: arrays[node["$array"]] if "$array" in node else node,
    )


def _checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    checksum = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.tobytes())
    return checksum.hexdigest()
