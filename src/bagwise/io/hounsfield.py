"""Telling Hounsfield units from other values, and padding from air."""

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.scan import Volume
from bagwise.io.window import Window

AIR = -1000
LOWEST = -1024
# Any CT slice holds some air, and no window for soft tissue reaches down this far.
DARKER_THAN_TISSUE = -300
_NOT_TISSUE = 30_000
_MOST_MASK_LABELS = 32


def pad_with_air(image: np.ndarray) -> None:
    """Turn undeclared padding into air, in one slice of Hounsfield units."""
    if image.min() < LOWEST:
        np.putmask(image, image < LOWEST, AIR)
    corner = image[0, 0]
    # Such as -2000 in a file that calls its pixels unsigned.
    if corner > _NOT_TISSUE and corner == image[-1, -1]:
        np.putmask(image, image == corner, AIR)


def narrowed(pixels: np.ndarray) -> np.ndarray:
    """`(slices, rows, columns)` as a contiguous int16 array if that is exact, else as float32."""
    if np.can_cast(pixels.dtype, np.int16):
        return np.ascontiguousarray(pixels, dtype=np.int16)
    whole = np.empty(pixels.shape, np.int16)
    with np.errstate(invalid="ignore"):
        for target, image in zip(whole, pixels, strict=True):
            target[...] = image
            if not np.array_equal(target, image):
                return np.ascontiguousarray(pixels, dtype=np.float32)
    return whole


def interpret(pixels: np.ndarray, window: Window | None) -> Volume:
    """Values from a format without units, as Hounsfield units where they can be had.

    Args:
        window: The window that the user says is shown, by values that are not in HU already.
    """
    low, high = float(pixels.min()), float(pixels.max())
    if low == high:
        raise RefusedScanError(f"Every pixel has the value {low:g}. Export the scan again.")
    if low < DARKER_THAN_TISSUE:
        pixels = np.require(narrowed(pixels), requirements="W")
        for image in pixels:
            pad_with_air(image)
        return Volume(pixels=pixels)
    if _is_mask(pixels, low, high):
        raise RefusedScanError(
            "It holds only a few distinct values, so it is a mask and not an image. "
            "Move masks out of the data."
        )
    if window is None:
        return Volume(pixels=narrowed(pixels), in_hu=False)
    if pixels.dtype != np.uint8 and (low, high) == (window.low, window.high):
        return Volume(pixels=narrowed(pixels), window=window)
    white = 1 if high <= 1 else 255 if high <= 255 else 65535 if high == 65535 else None
    if low < 0 or white is None:
        raise RefusedScanError(
            f"Its values run from {low:g} to {high:g}: neither Hounsfield units nor the window "
            f"{window} as 0-1, 0-255 or 0-65535. Export it again in Hounsfield units."
        )
    hu = np.multiply(pixels, window.width / white, dtype=np.float32, order="C")
    hu += window.low
    return Volume(pixels=hu, window=window)


def _is_mask(pixels: np.ndarray, low: float, high: float) -> bool:
    most = _MOST_MASK_LABELS if 1 < high <= _MOST_MASK_LABELS else 2
    if low != 0 or len(np.unique(pixels[len(pixels) // 2, ::4, ::4])) > most:
        return False
    values = np.unique(np.concatenate([np.unique(image) for image in pixels]))
    return len(values) <= most and bool((values % 1 == 0).all())
