"""What every task is: a way to turn a scan into instances."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from bagwise.errors import RefusedScanError
from bagwise.io.features.layout import TileLayout
from bagwise.io.labels.conventions import SheetConventions
from bagwise.io.memory import within_memory
from bagwise.io.preference import SeriesPreference
from bagwise.io.scan import Scan
from bagwise.utils.allocator import reuse_freed_memory
from bagwise.utils.files import PathLike

DEFINED_TASKS: dict[str, "type[Task]"] = {}


def middle_slices(spans: np.ndarray) -> np.ndarray:
    """The slice that stands for each of `Instances.spans`: its middle, or the lower of two."""
    return (spans.sum(axis=1) - 1) // 2


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Instances:
    """One scan, preprocessed.

    Attributes:
        data: uint8 `(instances, channels, rows, columns)` for images, uint8
            `(instances, channels, depth, rows, columns)` for volumes, or float32
            `(instances, features)`.
        spans: `(instances, 2)`: the first slice of the scan that each covers, and the one after
            its last.
        coordinates: Named columns, one value per instance, for the score table.
        pictures: What a report shows: uint8 `(pictures, rows, columns)`, with a last axis of 3
            for colour.
        repairs: What was put right or resampled on the way, beyond `Scan.repairs`.
        box: The top, left, height and width, in a slice's pixels, of what each instance shows,
            if all show the same. It may reach past the edges.
        slice_shape: The rows and columns of the scan's slices, beside `box`.
        relevant: The instances that a model sees. The others, such as slices of air, score 0.
        warning: Why a negative result could not be trusted, and what to do, in whole sentences.
        out_of_scope: The scan does not show the task's anatomy, so a positive result could not
            be trusted either.
        digested: What a model knows a training scan by, if that is not `data`.
        tiles: Where the instances lie, if they are a slide's tiles.
    """

    data: np.ndarray
    spans: np.ndarray
    pictures: np.ndarray
    coordinates: Mapping[str, np.ndarray] = field(default_factory=dict)
    repairs: tuple[str, ...] = ()
    box: tuple[int, int, int, int] | None = None
    slice_shape: tuple[int, ...] = ()
    relevant: slice = field(default_factory=lambda: slice(None))
    warning: str | None = None
    out_of_scope: bool = False
    digested: np.ndarray | None = None
    tiles: TileLayout | None = None

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.data.shape[1:]))
        return f"{type(self).__name__}({len(self.spans):,} instances of {shape})"

    @property
    def bag(self) -> np.ndarray:
        """The relevant part of `data`."""
        return self.data[self.relevant]

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Values for `bag` as values for `data`, with zeros for the other instances."""
        whole = np.zeros((len(self.spans), *values.shape[1:]), values.dtype)
        whole[self.relevant] = values
        return whole

    def picture_scores(self, scores: np.ndarray) -> np.ndarray:
        """One score per picture. Here each instance is one picture."""
        return scores

    def picture_slices(self) -> np.ndarray:
        """The slice of the scan that stands for each picture."""
        return middle_slices(self.spans)

    def overlays(self, scores: np.ndarray, heatmaps: np.ndarray | None) -> np.ndarray | None:
        """Values in [0, 1] to stretch over the pictures: `(pictures, any rows, any columns)`."""
        return heatmaps


class Task(BaseModel):
    """Preprocessing. Its fields are settings: stored with a model, and part of the cache key.

    A subclass with a `name` of its own is a task that every command takes, once it is imported.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    instance_kind: ClassVar[Literal["image", "volume", "features"]]
    series_preference: ClassVar[SeriesPreference] = SeriesPreference()
    # What messages and reports call a scan, an instance, and a picture in the viewer if that is
    # no instance.
    scan_noun: ClassVar[str] = "scan"
    instance_noun: ClassVar[str] = "slice"
    picture_noun: ClassVar[str | None] = None
    augmentation: ClassVar[frozenset[str]] = frozenset()
    # The model that `auto` means for this task, its settings, and the encoder of neural models.
    default_model: ClassVar[str] = "lse"
    default_settings: ClassVar[Mapping[str, Any]] = {}
    default_encoder: ClassVar[str] = "small"
    # The share of positives that the threshold aims to find, where a miss costs more than an alarm.
    default_sensitivity: ClassVar[float | None] = None
    sheet_conventions: ClassVar[SheetConventions] = SheetConventions()
    uses_masks: ClassVar[bool] = False
    # Whether `transform` warns of a scan that ends before its anatomy does.
    checks_coverage: ClassVar[bool] = False
    # Settings that make `check` quick without changing which scans are usable.
    preview_settings: ClassVar[Mapping[str, Any]] = {}
    # Settings that a model file of format 1 implies.
    format_1_settings: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "name" in vars(cls):
            DEFINED_TASKS[cls.name] = cls

    @classmethod
    def read_scans(
        cls, path: PathLike, *, image_window: str | None, series: Mapping[str, str]
    ) -> Sequence[Scan]:
        """Find the task's scans in a folder or file, as `bagwise.read_scans` describes."""
        from bagwise.io.discovery.scans import read_scans

        return read_scans(
            path, image_window=image_window, series=series, preference=cls.series_preference
        )

    def fit(self, scans: Sequence[Scan]) -> Self:
        """A copy whose open settings are settled from the training scans' headers."""
        return self

    @classmethod
    def names_any(cls, column: str) -> bool:
        """Whether, among several label columns, this one says if there is any finding at all."""
        return cls.sheet_conventions.names_any(column)

    @classmethod
    def rejection_reason(cls, scan: Scan) -> str | None:
        """Why this task refuses a scan that can be read, judged from its headers."""
        return None

    @classmethod
    def header_refusal(cls, scan: Scan) -> str | None:
        """Why the scan is refused before any pixel is read: by its reader, or by this task."""
        return scan.refusal or cls.rejection_reason(scan)

    def assumed_window(self) -> str | None:
        """The CT window that new pictures are taken to show, unless the user names one."""
        return None

    def readable_settings(self) -> dict[str, Any]:
        """The settings as a report shows them."""
        return self.model_dump(mode="json")

    def preprocess(self, scan: Scan) -> Instances:
        """`transform` for any scan. Whatever keeps it from use raises `RefusedScanError`."""
        if reason := self.header_refusal(scan):
            raise RefusedScanError(reason)
        reuse_freed_memory()
        with within_memory():
            return self.transform(scan)

    @abstractmethod
    def transform(self, scan: Scan) -> Instances:
        """Read and preprocess a scan whose headers were accepted, or raise `RefusedScanError`."""
