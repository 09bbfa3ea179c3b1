"""Instances kept on disk, so that training's memory does not grow with the cohort."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from bagwise.bags import DiskBags
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features.files import BagFile
from bagwise.io.scan import Scan
from bagwise.tasks.base import Instances, Task
from bagwise.utils.files import atomic_path, cache_folder, remove_abandoned, write_atomically
from bagwise.utils.hashing import array_digest, cache_key
from bagwise.utils.parallel import parallel_map

DEFAULT_CAP_GB = 20.0


def digest(instances: np.ndarray | BagFile) -> str:
    """A short one-way name for a bag's content, to know duplicates and training scans by."""
    if isinstance(instances, BagFile):
        return instances.digest
    return array_digest(instances[..., ::4, :] if instances.ndim > 2 else instances)


def scan_digest(instances: Instances) -> str:
    return digest(instances.data if instances.digested is None else instances.digested)


@dataclass(frozen=True, eq=False)
class CachedBag:
    """One scan's `Instances.bag` on disk. `digest` is that of all its instances.

    `layout` is the scan's `Instances` without their data and pictures.
    """

    scan: Scan
    task: Task
    path: Path
    shape: tuple[int, ...]
    digest: str
    layout: Instances

    @property
    def spans(self) -> list[list[int]] | None:
        """Those of the bag's instances, or None if the scan is no stack of slices."""
        is_stack = len(self.scan.sources) > 1
        return self.layout.spans[self.layout.relevant].tolist() if is_stack else None

    def load(self) -> np.ndarray:
        """The instances, mapped from disk; made again if they were evicted or never fitted in."""
        try:
            return np.load(self.path, mmap_mode="r")
        except (OSError, ValueError, EOFError):
            return self.task.transform(self.scan).bag


class CachedBags(DiskBags[CachedBag]):
    """Scans' instances in the cache."""


def cache_scans(scans: Sequence[Scan], task: Task) -> list[CachedBag | RefusedScanError]:
    """Preprocess the scans that the cache does not hold yet. A refused scan gives its error."""
    folder = cache_folder("instances")
    remove_abandoned(folder)
    settings = [task.name, task.model_dump(mode="json"), list(CachedBag.__annotations__)]
    paths = [folder / f"{cache_key(settings, scan.fingerprint)}.npy" for scan in scans]
    space = _Space(folder, in_use=set(paths))

    def entry(job: tuple[Scan, Path]) -> CachedBag | RefusedScanError:
        scan, path = job
        if reason := task.header_refusal(scan):
            return RefusedScanError(reason)
        if not (summary := _intact_summary(path)):
            try:
                instances = task.preprocess(scan)
            except RefusedScanError as error:
                return RefusedScanError(str(error))
            data = instances.bag
            summary = json.dumps([data.shape, scan_digest(instances), _packed_layout(instances)])
            if space.reserve(data.nbytes):
                _store(path, data, summary)
        shape, content, layout = json.loads(summary)
        return CachedBag(scan, task, path, tuple(shape), content, _layout(layout))

    return list(parallel_map(entry, list(zip(scans, paths, strict=True)), "Reading scans"))


def _packed_layout(instances: Instances) -> dict[str, Any]:
    arrays = instances.coordinates.items()
    return {
        "spans": instances.spans.tolist(),
        "relevant": instances.relevant.indices(len(instances.spans)),
        "coordinates": {name: [values.tolist(), values.dtype.str] for name, values in arrays},
        "repairs": instances.repairs,
        "warning": instances.warning,
        "out_of_scope": instances.out_of_scope,
    }


def _layout(packed: dict[str, Any]) -> Instances:
    return Instances(
        data=np.empty(0),
        pictures=np.empty(0),
        spans=np.array(packed["spans"]),
        relevant=slice(*packed["relevant"]),
        coordinates={name: np.array(*column) for name, column in packed["coordinates"].items()},
        repairs=tuple(packed["repairs"]),
        warning=packed["warning"],
        out_of_scope=packed["out_of_scope"],
    )


def _store(path: Path, data: np.ndarray, summary: str) -> None:
    with atomic_path(path, durable=False) as partial, partial.open("wb") as file:
        np.save(file, data)
    with suppress(FileNotFoundError):  # Another run may have evicted it already.
        write_atomically(
            path.with_suffix(".json"),
            json.dumps([summary, _checksum(path, summary)]),
            durable=False,
        )


def _intact_summary(path: Path) -> str | None:
    """What was stored beside an entry. A damaged entry, as after a power cut, is removed."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        summary, checksum = json.loads(path.with_suffix(".json").read_bytes())
        if checksum == _checksum(path, summary):
            os.utime(path)
            return summary
    with suppress(OSError):
        path.with_suffix(".json").unlink(missing_ok=True)
        path.unlink()
    return None


def _checksum(path: Path, summary: str) -> int:
    # Several times as fast as zlib's, which matters since each run checks all its entries.
    from imagecodecs import deflate_crc32

    content: Any = np.memmap(path, np.uint8, "r")
    return deflate_crc32(content, deflate_crc32(summary.encode()))


def cached_bags(scans: Sequence[Scan], task: Task) -> CachedBags:
    """`cache_scans` for work that needs every scan."""
    entries = []
    for scan, entry in zip(scans, cache_scans(scans, task), strict=True):
        if isinstance(entry, RefusedScanError):
            raise RefusedScanError(f"Scan {scan.id} cannot be trained on: {entry}")
        entries.append(entry)
    return CachedBags(entries)


class _Space:
    """Keeps a folder under the cap by dropping the least recently used entries of other runs.

    This run's entries are never dropped for one another: each epoch reads them all, so that
    would only trade one miss for the next.
    """

    def __init__(self, folder: Path, *, in_use: set[Path]) -> None:
        files = {}
        for path in folder.glob("*.npy"):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        self._free = _cap_in_bytes() - sum(stat.st_size for stat in files.values())
        others = sorted(files.keys() - in_use, key=lambda path: -files[path].st_mtime)
        self._evictable = [(path, files[path].st_size) for path in others]
        self._lock = Lock()
        self.reserve(0)

    def reserve(self, size: int) -> bool:
        with self._lock:
            while self._free < size and self._evictable:
                path, freed = self._evictable.pop()
                path.with_suffix(".json").unlink(missing_ok=True)
                path.unlink(missing_ok=True)
                self._free += freed
            if self._free < size:
                return False
            self._free -= size
            return True


def _cap_in_bytes() -> float:
    setting = os.environ.get("BAGWISE_CACHE_GB") or DEFAULT_CAP_GB
    try:
        return float(setting) * 1e9
    except ValueError:
        raise BagwiseError(f"BAGWISE_CACHE_GB is {setting!r}. Set it to a number.") from None
