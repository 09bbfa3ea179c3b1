"""A DICOM scan: where each slice lies on disk, and its pixels in Hounsfield units."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.dicom.frames import Location, stored_frames
from bagwise.io.dicom.records import Encoding
from bagwise.io.geometry import Turn
from bagwise.io.hounsfield import AIR, DARKER_THAN_TISSUE, narrowed, pad_with_air
from bagwise.io.memory import allocate
from bagwise.io.scan import Scan, Volume

if TYPE_CHECKING:
    from pydicom import Dataset

_INT16 = np.iinfo(np.int16)
_WRAPS_AT, _WRAP = 3072, 4096
_DENSEST_BONE = 3000


@dataclass(frozen=True, kw_only=True, eq=False)
class DicomScan(Scan):
    """The chosen series of one study.

    Attributes:
        twins: Further images at the position of a slice, with that slice's number.
    """

    locations: tuple[Location, ...] = field(default=(), repr=False)
    twins: tuple[tuple[int, Location], ...] = field(default=(), repr=False)
    turn: Turn = field(default=Turn(), repr=False)

    def source_dataset(self, index: int) -> "Dataset":
        """The header of the file that holds a slice. It names the patient."""
        from pydicom import dcmread

        with self.locations[index].file.open() as stream:
            return dcmread(stream, stop_before_pixels=True, force=True)

    def source_frame(self, index: int) -> int | None:
        """A slice's frame number, from 1, if its file has several frames."""
        location = self.locations[index]
        return location.place + 1 if location.encoding.frames > 1 else None

    def _decode(self) -> Volume:
        first = self.locations[0].encoding
        shape = (first.columns, first.rows) if self.turn.transpose else (first.rows, first.columns)
        pixels = allocate((len(self.locations), *shape), np.int16)
        wanted = [*enumerate(self.locations), *self.twins]
        jobs = [(location, self.sources[place]) for place, location in wanted]
        unwrapped = False
        with closing(stored_frames(jobs)) as frames:
            for count, ((place, location), stored) in enumerate(zip(wanted, frames, strict=True)):
                wrapped = _is_wrapped(stored, location.encoding)
                unwrapped |= wrapped
                image = self.turn.apply(_hounsfield(stored, location.encoding, wrapped=wrapped))
                if count < len(pixels):
                    pixels = pixels.astype(np.result_type(pixels, image), copy=False)
                    pixels[place] = image
                elif not np.array_equal(pixels[place], image):
                    raise RefusedScanError(
                        f"Two different images lie at the position of {self.sources[place]}, and "
                        "no acquisition number tells the passes apart. Export one pass."
                    )
        # Without a negative intercept or signed pixels, air is the only sign of Hounsfield units.
        doubtful = not first.rescale_stated or (not first.signed and first.intercept > -100)
        return Volume(
            pixels=pixels,
            in_hu=not doubtful or bool(pixels.min() < DARKER_THAN_TISSUE),
            repairs=("Wrapped 12-bit values were unwrapped.",) if unwrapped else (),
        )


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
        np.putmask(image, padding, AIR)
    pad_with_air(image)
    return image if image.dtype == np.int16 else narrowed(image[None])[0]


def _declared_padding(stored: np.ndarray, encoding: Encoding) -> np.ndarray | None:
    if encoding.padding is None:
        return None
    low, high = encoding.padding
    padding = (stored >= low) & (stored <= high)
    if not AIR + 100 < high * encoding.slope + encoding.intercept < _DENSEST_BONE:
        return padding
    # The padding value is also that of some tissue, so only what touches the edge is padding.
    from scipy.ndimage import binary_fill_holes

    return ~binary_fill_holes(~padding)
