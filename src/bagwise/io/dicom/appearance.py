"""What a few slices show about a stack, for the choices that its headers leave open."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.dicom.scan import hounsfield_slices
from bagwise.io.dicom.stacks import Stack

_SAMPLED_AT = (0.3, 0.42, 0.54, 0.66, 0.78)
_COARSE_MM = 1.2
_USUAL_SPACING = (0.5, 0.5)
# Blood that has clotted stays below this, and blood with an agent lies above it.
_ENHANCED_ABOVE = 95
_BONE_ABOVE = 500
_FEWEST_PIXELS = 30


class Appearance(NamedTuple):
    """Medians over some slices.

    Attributes:
        noise: The mean step between neighbouring pixels of soft tissue, in HU.
        level: The median of soft tissue, in HU.
        vessels: The share of the tissue away from bone that is as bright as an enhanced vessel.
    """

    noise: float
    level: float
    vessels: float

    def is_enhanced_beside(self, other: "Appearance", *, same_kernel: bool) -> bool:
        # Kernels differ by some HU in soft tissue, so its level counts only within one kernel.
        brighter = self.level > other.level + (4 if same_kernel else 12)
        return self.vessels > 2 * other.vessels + 0.001 or (
            brighter and self.vessels >= other.vessels
        )


class Sampler:
    """Reads some slices of stacks, each slice once. Those that are damaged give no evidence."""

    def __init__(self) -> None:
        self._slices: dict[tuple[Stack, int], np.ndarray] = {}

    def slices(self, stack: Stack, low: float, high: float) -> list[np.ndarray]:
        """Slices in HU from between two heights."""
        indices = {bisect_left(stack.heights, low + part * (high - low)) for part in _SAMPLED_AT}
        new = [index for index in sorted(indices) if (stack, index) not in self._slices]
        try:
            images = hounsfield_slices([stack.images[index].location for index in new])
        except RefusedScanError:
            return []
        self._slices.update(zip([(stack, index) for index in new], images, strict=True))
        return [self._slices[stack, index] for index in indices]

    def compared(self, first: Stack, second: Stack) -> tuple[Appearance, Appearance] | None:
        """Both stacks at the heights that they share. None if either shows no soft tissue."""
        low = max(first.heights[0], second.heights[0])
        high = min(first.heights[-1], second.heights[-1])
        appearances = []
        for stack in (first, second):
            measured = [_measured(image, stack) for image in self.slices(stack, low, high)]
            if not any(measured):
                return None
            appearances.append(Appearance(*np.median(list(filter(None, measured)), axis=0)))
        return appearances[0], appearances[1]


def coarse(image: np.ndarray, stack: Stack) -> tuple[np.ndarray, float]:
    """A slice averaged to pixels of about a millimetre, and their side in millimetres."""
    factor = _factor(image, stack)
    rows, columns = (side // factor for side in image.shape)
    blocks = image[: rows * factor, : columns * factor].reshape(rows, factor, columns, factor)
    means = blocks.sum(axis=1, dtype=np.float32).sum(axis=2) / factor**2
    return means, factor * max(stack.series.spacing or _USUAL_SPACING)


def _factor(image: np.ndarray, stack: Stack) -> int:
    spacing = max(stack.series.spacing or _USUAL_SPACING)
    return int(np.clip(round(_COARSE_MM / spacing), 1, min(image.shape)))


def _measured(image: np.ndarray, stack: Stack) -> Appearance | None:
    from scipy import ndimage

    means, factor = coarse(image, stack)[0], _factor(image, stack)
    smooth = ndimage.uniform_filter(means, 3)
    soft = ndimage.minimum_filter((smooth > -30) & (smooth < 130), 3)
    if soft.sum() < _FEWEST_PIXELS:
        return None
    rows, columns = np.nonzero(soft[:, :-1])
    pixels = [image[rows * factor, columns * factor + step].astype(np.float32) for step in (0, 1)]
    inside = ndimage.minimum_filter((means > -200) & (means < _BONE_ABOVE), 5)
    # The flanks of bone are as bright as vessels, so whatever is joined to bone is left out.
    bright = means > _ENHANCED_ABOVE
    vessels = bright & ~ndimage.binary_propagation(means >= _BONE_ABOVE, mask=bright)
    return Appearance(
        noise=float(np.abs(pixels[0] - pixels[1]).mean()),
        level=float(np.median(means[soft])),
        vessels=float(np.sum(vessels & inside) / max(1, inside.sum())),
    )
