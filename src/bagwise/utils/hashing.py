"""The keys under which caches keep their entries."""

import hashlib
import json
import os
import stat

import numpy as np

from bagwise.utils.files import PathLike
from bagwise.version import __version__


def cache_key(*parts: object) -> str:
    """The `content_key` of `parts`, which also changes with the release of bagwise."""
    return content_key(__version__, *parts)


def content_key(*parts: object) -> str:
    """32 hexadecimal digits that change with any of `parts`.

    A part is a JSON value or an array, at any depth. Anything else counts by its `repr`.
    """
    text = json.dumps(parts, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def array_digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:16]


def file_stamp(path: PathLike) -> tuple[int, int] | None:
    """Changes when the file is written again under the same name. None if there is no file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path is slow)
    except (OSError, ValueError):
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


def _as_json(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)
