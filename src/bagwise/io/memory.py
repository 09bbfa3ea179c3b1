"""A scan that does not fit in memory is refused, and the other scans go on."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from bagwise.errors import RefusedScanError

# PyTorch and OpenCV raise errors of their own in place of MemoryError.
_OUT_OF_MEMORY = re.compile(
    r"can't allocate memory|(not enough|out of|insufficient) memory|bad_alloc", re.I
)
_SMALLEST_CHECKED_BYTES = 2**28
_GROUP_LIMITS = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn running out of memory during the work on one scan into that scan's refusal."""
    try:
        yield
    except RefusedScanError:
        raise
    except Exception as error:
        if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))):
            raise
        raise RefusedScanError(
            "It does not fit in the memory that is free. Export a series of fewer slices, or run "
            "it again with more memory."
        ) from None


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """`np.empty`, which raises `MemoryError` if the array could not be filled.

    Linux grants memory that it does not have, and kills the whole process once it is used.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= _SMALLEST_CHECKED_BYTES and size > free_bytes():
        raise MemoryError
    return np.empty(shape, dtype)


def free_bytes(root: Path = Path("/")) -> float:
    """The machine's free memory, or what a container or cluster job still allows, if less."""
    try:
        machine, process = _sizes(root / "proc/meminfo"), _sizes(root / "proc/self/status")
        free = machine["MemAvailable"] + machine["SwapFree"]
        groups = re.findall(r":(?:memory)?:/(.*)", (root / "proc/self/cgroup").read_text())
    except (OSError, KeyError):
        return math.inf
    for group in (level for name in groups for level in (Path(name), *Path(name).parents)):
        for controller, name in _GROUP_LIMITS:
            with suppress(OSError, ValueError):
                limit = int((root / "sys/fs/cgroup" / controller / group / name).read_text())
                free = min(free, limit - process.get("RssAnon", 0))
    return free


def _sizes(path: Path) -> dict[str, int]:
    lines = re.findall(r"(\w+):\s+(\d+) kB", path.read_text())
    return {name: 1024 * int(kilobytes) for name, kilobytes in lines}
