"""A DICOM scan: where each slice lies on disk, and its pixels in Hounsfield units."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.dicom.headers.records import Encoding
from bagwise.io.dicom.pixels.frames import Location, stored_frames
from bagwise.io.geometry import Grid, Turn
from bagwise.io.hounsfield import (
    AIR,
    DARKER_THAN_TISSUE,
    LOWEST,
    hu_offset,
    is_high_padding,
    lacks_soft_tissue,
    narrowed,
    pad_with_air,
    why_not_hu,
)
from bagwise.io.memory import allocate
from bagwise.io.scan import Scan, Volume

if TYPE_CHECKING:
    from pydicom import Dataset

_INT16 = np.iinfo(np.int16)
_WRAPS_AT, _WRAP = 3072, 4096
_DENSEST_BONE = 3000
# Declared padding gets this value until the scan is known to be in HU, so that it is never air.
_PADDING = _INT16.min
_INTERCEPT_STEP = 1024
# Intercepts of 1000 and 1024 are both common, and 24 HU would turn brain into blood.
_INTERCEPT_TOLERANCE = 11
_ROUGHEST_HU = 24


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DicomScan(Scan):
    """The chosen series of one study.

    Attributes:
        duplicates: Further images at the position of a slice, with that slice's number.
        corners: Each slice's ImagePositionPatient, if all have one.
        orientation: Their ImageOrientationPatient.
    """

    locations: tuple[Location, ...] = field(default=(), repr=False)
    duplicates: tuple[tuple[int, Location], ...] = field(default=(), repr=False)
    turn: Turn = field(default=Turn(), repr=False)
    corners: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    orientation: tuple[float, ...] = field(default=(), repr=False)

    def source_dataset(self, index: int) -> "Dataset":
        """The header of the file that holds a slice. It names the patient."""
        from pydicom import dcmread

        with self.locations[index].file.open() as stream:
            return dcmread(stream, stop_before_pixels=True, force=True)

    def header_fields(self) -> dict[str, str]:
        from bagwise.io.dicom.headers.reading import read_header_fields

        with suppress(OSError, IndexError), self.locations[0].file.open() as stream:
            return read_header_fields(stream, self.locations[0].frame) | super().header_fields()
        return super().header_fields()

    def source_frame(self, index: int) -> int | None:
        """A slice's frame number, from 1, if its file has several frames."""
        location = self.locations[index]
        return location.frame + 1 if location.encoding.frames > 1 else None

    def rough(self) -> Self:
        """One slice is tried both ways: at a wrap or padding, a small error would grow large."""
        alike = {(place.is_jpeg_2000, place.encoding) for place in self.locations}
        if self.refusal or self.duplicates or len(alike) != 1:
            return self
        middle = self.locations[len(self.locations) // 2]
        if not middle.is_jpeg_2000 or abs(middle.encoding.slope) > 1:
            return self
        try:
            pair = np.array(hounsfield_slices([middle, middle._replace(rough=True)]), np.float32)
        except RefusedScanError:
            return self
        if not 0 < np.ptp(pair.clip(AIR), axis=0).max() <= _ROUGHEST_HU:
            return self
        return replace(
            self, locations=tuple(place._replace(rough=True) for place in self.locations)
        )

    def on_source_grid(self, values: np.ndarray) -> Grid:
        """A grid has one step between slices, so uneven gaps become their mean."""
        voxels = self.turn.undo(values).T
        if not (self.corners and self.orientation and self.spacing):
            return Grid(voxels)
        between_rows, between_columns = self.spacing[:: -1 if self.turn.transpose else 1]
        across, down = np.reshape(self.orientation, (2, 3))
        up = np.cross(across, down) * (self.thickness or 1)
        if len(self.corners) > 1:
            up = np.diff(self.corners, axis=0).mean(axis=0)
        steps = np.array([across * between_columns, down * between_rows, up])
        return Grid(voxels, steps, self.corners[0])

    def _decode(self) -> Volume:
        first = self.locations[0].encoding
        shape = (first.columns, first.rows) if self.turn.transpose else (first.rows, first.columns)
        pixels = allocate((len(self.locations), *shape), np.int16)
        wanted = [*enumerate(self.locations), *self.duplicates]
        jobs = [(location, self.sources[index]) for index, location in wanted]
        unwrapped = False
        with closing(stored_frames(jobs)) as frames:
            for count, ((index, location), stored) in enumerate(zip(wanted, frames, strict=True)):
                wrapped = _is_wrapped(stored, location.encoding)
                unwrapped |= wrapped
                image = self.turn.apply(_hounsfield(stored, location.encoding, wrapped=wrapped))
                if count < len(pixels):
                    pixels = pixels.astype(np.result_type(pixels, image), copy=False)
                    pixels[index] = image
                elif not np.array_equal(pixels[index], image):
                    raise RefusedScanError(
                        f"Two different images lie at the position of {self.sources[index]}, and "
                        "no acquisition number tells the passes apart. Export one pass."
                    )
        repairs = ["Wrapped 12-bit values were unwrapped."] if unwrapped else []
        if self.locations[0].rough:
            repairs.append("The finest noise of its JPEG 2000 slices was not decoded.")
        offset = self._offset(pixels)
        if offset:
            pixels = narrowed(np.subtract(pixels, offset, dtype=np.float32))
            repairs.append(
                f"Air lay near {AIR + offset}, as when the rescale intercept is lost or applied "
                f"twice, so {-offset:+} was added to all values."
            )
        for image in pixels:
            pad_with_air(image)
        return Volume(pixels=pixels, in_hu=offset is not None, repairs=tuple(repairs))

    def _offset(self, pixels: np.ndarray) -> int | None:
        """What to subtract for Hounsfield units; None if the values are to be kept as others."""
        encoding, offset = self.locations[0].encoding, hu_offset(pixels)
        # Without a negative intercept or signed pixels, the header does not allow for air.
        allows_air = encoding.signed or encoding.intercept <= -100
        is_trusted = encoding.hu_stated and encoding.rescale_stated and allows_air
        if offset == 0 or (offset is None and is_trusted and not lacks_soft_tissue(pixels)):
            return 0
        if encoding.rescale_stated and not allows_air and pixels.min() >= DARKER_THAN_TISSUE:
            return None
        if offset:
            intercept = _INTERCEPT_STEP * round(offset / _INTERCEPT_STEP)
            if abs(offset - intercept) <= _INTERCEPT_TOLERANCE:
                return intercept
        if self.series_requested:
            return 0 if is_trusted and offset is None else None
        raise RefusedScanError(why_not_hu(offset))


def hounsfield_slices(locations: Sequence[Location]) -> list[np.ndarray]:
    """Some slices as their headers rescale them, for a look before any scan is made."""
    for location in locations:
        limits.check_size(location.encoding.frames, *location.encoding[1:3])
    with closing(stored_frames([(location, "A slice") for location in locations])) as frames:
        return [
            _hounsfield(stored, location.encoding, wrapped=_is_wrapped(stored, location.encoding))
            for location, stored in zip(locations, frames, strict=True)
        ]


def _is_wrapped(stored: np.ndarray, encoding: Encoding) -> bool:
    """Whether negative values were stored as unsigned 12-bit numbers, so that air is near 3096."""
    if encoding.signed or encoding.bits_stored != 12 or encoding.intercept <= -100:
        return False
    edge = np.concatenate([stored[0], stored[-1], stored[:, 0], stored[:, -1]])
    return any(
        np.mean((values >= _WRAPS_AT) & (values < _WRAPS_AT + 100)) > share
        for values, share in ((edge, 0.25), (stored, 0.05))
    )


def _hounsfield(stored: np.ndarray, encoding: Encoding, *, wrapped: bool) -> np.ndarray:
    """One slice as int16 where that is exact, else as float32."""
    slope, intercept = encoding.slope, encoding.intercept
    padding = _declared_padding(stored, encoding)
    if wrapped:
        stored = stored.astype(np.int16) - (stored >= _WRAPS_AT) * np.int16(_WRAP)
    extremes = [float(stored.min()), float(stored.max()), 0.0]
    extremes += [value + intercept for value in extremes]
    fits = _INT16.min <= min(extremes) and max(extremes) <= _INT16.max
    if slope == 1 and intercept.is_integer() and fits:
        image = np.add(stored, int(intercept), dtype=np.int16, casting="unsafe")
    else:
        image = (stored * slope + intercept).astype(np.float32)
    if padding is not None:
        np.putmask(image, padding, _PADDING)
    if image.dtype != np.int16:
        np.putmask(image, is_high_padding(image), _PADDING)
    return image if image.dtype == np.int16 else narrowed(image[None])[0]


def _declared_padding(stored: np.ndarray, encoding: Encoding) -> np.ndarray | None:
    if encoding.padding is None:
        return None
    low, high = encoding.padding
    if high * encoding.slope + encoding.intercept < LOWEST:
        return None  # Such values become air whether they are declared or not.
    padding = (stored >= low) & (stored <= high)
    if not AIR + 100 < high * encoding.slope + encoding.intercept < _DENSEST_BONE:
        return padding
    # The padding value is also that of some tissue, so only what touches the edge is padding.
    from scipy.ndimage import binary_fill_holes

    return ~binary_fill_holes(~padding)
