"""The source pixels of the scans in a results folder, read when a scan is opened."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import cv2
import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.hounsfield import from_window
from bagwise.io.identifiers import match_keys
from bagwise.io.scan import Scan, Volume
from bagwise.reports.results import ScanResult
from bagwise.tasks.base import Task
from bagwise.tasks.ct import apply_window, stored_range
from bagwise.tasks.registry import task_class, task_names
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of
from bagwise.workflows.listening.state import study_folder
from bagwise.workflows.options import Reading
from bagwise.workflows.reviewing.folder import ResultsFolder
from bagwise.workflows.reviewing.registration import picture_of_each_slice, register

# The open scan, the next one, and the one before.
_SCANS_IN_MEMORY = 3
_BRAIN = (40, 80)
_REMEDY = "If they have moved, name their place with --data."
_NOT_SPOOLED = (
    "The listener has deleted this scan's source images, or only its own user can read them. "
    "If you have a copy, name its place with --data."
)
_OTHER_PIXELS = "The source images are not those that were scored, so they are not shown."


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A decoded scan.

    Attributes:
        box: Where the stored pictures lie on it, as in `Registration`, if that is known.
        pictures: The stored picture of each slice, if there are any.
    """

    scan: Scan
    volume: Volume
    box: tuple[float, ...] | None
    pictures: list[int] | None

    def header(self) -> dict[str, Any]:
        """What the page needs to draw the bytes of `slice_bytes`."""
        volume = self.volume
        count, rows, columns = volume.pixels.shape
        between_rows, between_columns = self.scan.spacing or (1.0, 1.0)
        return {
            "count": count,
            "rows": rows,
            "columns": columns,
            "dtype": self._dtype().name,
            "aspect": columns * between_columns / (rows * between_rows),
            "unit": "HU" if volume.in_hu else "",
            "window": volume.window or (_BRAIN if volume.in_hu else stored_range(volume.pixels)),
            "clipped": volume.window and (volume.window.low, volume.window.high),
            "levels": None if self._levels is None else self._levels.tolist(),
            "oriented": self.scan.oriented,
            "sources": self.scan.sources,
        }

    def slice_bytes(self, number: int, *, indexed: bool = False) -> bytes:
        """With `indexed`, an 8-bit picture is given as one index into `levels` per pixel."""
        image, window = self.volume.pixels[number], self.volume.window
        if indexed and window and self._levels is not None:
            indices = apply_window(image, window)
            if np.array_equal(cv2.LUT(indices, self._levels), image):
                return indices.tobytes()
        return image.astype(self._dtype(), copy=False).tobytes()

    @cached_property
    def _levels(self) -> np.ndarray | None:
        window = self.volume.window
        if window is None or self.volume.pixels.dtype != np.float32:
            return None
        return from_window(np.arange(256), window, white=255)

    def _dtype(self) -> np.dtype:
        return np.dtype("<i2" if self.volume.pixels.dtype == np.int16 else "<f4")


class Sources:
    """Finds DATA again. `data` and `reading` override what the folder remembers."""

    def __init__(
        self, folder: ResultsFolder, data: PathLike | None, reading: Reading | None
    ) -> None:
        self._folder, self._data, self._reading = folder, data, reading or Reading()
        self._decoded: OrderedDict[tuple[str, str], Future[Source]] = OrderedDict()
        self._lock, self._indexing = Lock(), Lock()
        self._indexed: object = None
        self._scans: dict[str, Scan] = {}
        self._by_study: dict[str, list[Scan]] = {}

    @property
    def are_slices(self) -> bool:
        """Feature bags have no pixels, and a slide is shown by its stored overview."""
        return self._folder.results.model.nouns.picture == "slice"

    def look_for_scans(self) -> list[str]:
        """Notes on what is missing. A wrong `data` is an error."""
        results = self._folder.results
        if not self.are_slices or (results.model_key and not self._data):
            return []
        try:
            self._index()
        except BagwiseError as error:
            if self._data:
                raise
            return [f"{error} Until then, only stored pictures are shown."]
        missing = [id_ for id_, scan in results.scans.items() if self._match(scan) is None]
        if self._data and missing and len(missing) == len(results.scans):
            raise BagwiseError(f"{self._data} holds none of these scans: {some_of(missing)}.")
        return [f"No source images were found for {some_of(missing)}."] if missing else []

    def _index(self) -> None:
        """Read DATA's headers, unless that was done for the results as they are now."""
        results = self._folder.results
        with self._indexing:
            if self._indexed is results:
                return
            if (path := self._place()[0]) is None:
                raise BagwiseError(
                    "These results do not say where their source images are. Name their place "
                    "with --data."
                )
            if not self._data and not path.exists():
                raise BagwiseError(f"The source images are no longer where they were. {_REMEDY}")
            self._scans, self._by_study = {scan.id: scan for scan in self._read(path)}, {}
            for scan in self._scans.values():
                self._by_study.setdefault(_study(scan), []).append(scan)
            self._indexed = results

    def open(self, result: ScanResult) -> Source:
        """Raises `BagwiseError` with the reason, which names no path, if there are no pixels."""
        key = (result.id, result.key)
        with self._lock:
            is_new = key not in self._decoded
            decoding = self._decoded.setdefault(key, Future())
            self._decoded.move_to_end(key)
            while len(self._decoded) > _SCANS_IN_MEMORY:
                self._decoded.popitem(last=False)
        if is_new:
            try:
                decoding.set_result(self._decode(result))
            except Exception as error:
                decoding.set_exception(error)
                with self._lock:
                    self._decoded.pop(key, None)
        return decoding.result()

    def _decode(self, result: ScanResult) -> Source:
        scan = self._find(result)
        try:
            volume = scan.read()
        except BagwiseError as error:
            if not result.slices:
                raise BagwiseError("Its images cannot be shown.") from error
            self._indexed = None  # Its files have changed, so their headers are read again.
            raise BagwiseError(f"The source images cannot be read now. {error}") from error
        if result.slices not in (0, len(volume.pixels)):
            raise BagwiseError(_OTHER_PIXELS)
        if (view := self._folder.view(result)) is None:
            return Source(scan, volume, None, None)
        settings = self._folder.results.model.settings
        if (registration := register(view, volume.pixels, scan.spacing, settings)) is None:
            return Source(scan, volume, None, None)
        if not registration.is_same_scan:
            raise BagwiseError(_OTHER_PIXELS)
        pictures = picture_of_each_slice(view["slices"], len(volume.pixels)).tolist()
        return Source(scan, volume, registration.box, pictures)

    def _find(self, result: ScanResult) -> Scan:
        results = self._folder.results
        if results.model_key and not self._data:
            if (spooled := study_folder(results.folder, result.id)) is None:
                raise BagwiseError(_NOT_SPOOLED)
            return self._read(spooled)[0]
        self._index()
        if (scan := self._match(result)) is None:
            raise BagwiseError(f"This scan's source images were not found. {_REMEDY}")
        return scan

    def _match(self, result: ScanResult) -> Scan | None:
        """A study's UID outlasts its ID, which changes with folder names and between releases."""
        scan, study = self._scans.get(result.id), _study(result)
        if scan and (not study or _study(scan) in ("", study)):
            return scan
        namesakes = self._by_study.get(study, []) if study else []
        return namesakes[0] if len(namesakes) == 1 else None

    def _place(self) -> tuple[Path | None, Reading]:
        path, stored = self._folder.data_path() or (None, Reading())
        shown = self._folder.results.model.settings.get("image_window")
        window = self._reading.image_window or stored.image_window
        reading = Reading(
            image_window=window or (shown and "{}/{}".format(*shown)),
            series={**stored.series, **self._reading.series},
        )
        return Path(self._data) if self._data else path, reading

    def _read(self, path: Path) -> Sequence[Scan]:
        name, reading = self._folder.results.model.task, self._place()[1]
        task = task_class(name) if name and name in task_names() else Task
        try:
            return task.read_scans(path, image_window=reading.image_window, series=reading.series)
        except BagwiseError as error:
            if self._data:
                raise
            raise BagwiseError(f"The source images cannot be read any more. {_REMEDY}") from error


def _study(scan: Scan | ScanResult) -> str:
    uid = scan.identifiers.study_uid
    return uid and match_keys(uid)[0]
