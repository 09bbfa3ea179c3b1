"""What every reader gives: a scan known from its headers, and its pixels on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.geometry import Grid
from bagwise.io.identifiers import Identifiers
from bagwise.io.memory import within_memory
from bagwise.io.window import Window
from bagwise.utils.text import counted

Status = Literal["ok", "repaired", "refused"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Volume:
    """A scan's decoded slices.

    Attributes:
        pixels: `(slices, rows, columns)`, feet to head. Rows run from front to back and columns
            from the patient's right to left. int16 where that is exact, else float32.
        in_hu: False for pictures whose window is unknown; they keep their stored values.
        window: Set when the source shows only this window, so that `pixels` are clipped to it.
        repairs: Repairs that only the pixels revealed.
    """

    pixels: np.ndarray
    in_hu: bool = True
    window: Window | None = None
    repairs: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Volume({' x '.join(map(str, self.pixels.shape))}{' in HU' * self.in_hu})"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scan(ABC):
    """An ordered list of 2-D slices. Small, picklable, and free of names and birth dates.

    Attributes:
        id: The name under which results and labels know the scan.
        fingerprint: Changes whenever a source file, or an option that affects `read`, changes.
        sources: The file (and frame) of each slice, feet to head.
        positions: Each slice's place along the slice normal in millimetres, where known.
        spacing: Millimetres between rows and between columns, where known.
        oriented: Whether the source says where the patient's left, front and head are.
        image_window: The window that the source was declared to show, if it is not in HU.
        patient: A digest that is equal for the scans of one patient, where known. It can be
            guessed back, so it is never written out.
        identifiers: Other names that a sheet may use, such as the accession number.
        series: The chosen series, in words.
        series_requested: The user named the series, so no task objects to its kind.
        contrast: Whether the series was taken with a contrast agent.
        incomplete: Slices are missing, so the scan must not be called negative.
        refusal: Why the scan cannot be used, if its headers already tell.
        repairs: What was put right in reading it.
        notes: Facts that are no faults, such as why other series were passed over.
    """

    id: str
    fingerprint: str
    sources: tuple[str, ...] = field(default=(), repr=False)
    positions: tuple[float, ...] | None = field(default=None, repr=False)
    spacing: tuple[float, float] | None = None
    thickness: float | None = None
    tilt: float | None = None
    oriented: bool = False
    image_window: Window | None = None
    patient: str | None = field(default=None, repr=False)
    identifiers: Identifiers = field(default=Identifiers(), repr=False)
    series: str = ""
    series_requested: bool = False
    contrast: bool = False
    incomplete: bool = False
    refusal: str | None = None
    repairs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        facts = [counted(len(self.sources), "slice"), self.series, *self.repairs]
        about = f"refused: {self.refusal}" if self.refusal else ", ".join(filter(None, facts))
        return f"{type(self).__name__}({self.id!r}, {about})"

    @property
    def status(self) -> Status:
        return "refused" if self.refusal else "repaired" if self.repairs else "ok"

    def header_fields(self) -> dict[str, str]:
        """Those of `io.header_fields.TITLES` that the source gives, as text that can be shared."""
        return {"SliceThickness": f"{round(self.thickness, 2):g} mm"} if self.thickness else {}

    def read(self) -> Volume:
        """Decode the slices. Whatever is wrong with the files raises `RefusedScanError`."""
        if self.refusal:
            raise RefusedScanError(self.refusal)
        with within_memory():
            return self._decode()

    def pixels(self) -> np.ndarray:
        """`(slices, rows, columns)` in Hounsfield units, as `Volume.pixels` describes."""
        return self.read().pixels

    def rough(self) -> Self:
        """For slices that will be averaged: each may be a few HU off, if that is much quicker."""
        return self

    def on_source_grid(self, values: np.ndarray) -> Grid:
        """Values that are shaped like `pixels()`, in the order and place of the source's voxels."""
        return Grid(values.T)

    @abstractmethod
    def _decode(self) -> Volume: ...
