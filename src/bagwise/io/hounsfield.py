"""Telling Hounsfield units from other values, and padding from air."""

import cv2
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
_SOFT_TISSUE = (-150, 170)
# Only lung and the edges of a body lie between this and fat.
_BODY_ABOVE = -550
_AIR_TOLERANCE = 100
_SAMPLED_SLICES, _SAMPLED_SIDE = 6, 40
_BONE_ABOVE = 300


def pad_with_air(image: np.ndarray) -> None:
    """Turn undeclared padding into air, in one slice of Hounsfield units."""
    if image.min() < LOWEST:
        image[:] = cv2.copyTo(np.full_like(image, AIR), (image < LOWEST).view(np.uint8), image)
    if image[0, 0] > _NOT_TISSUE:
        np.putmask(image, is_high_padding(image), AIR)


def is_high_padding(image: np.ndarray) -> np.ndarray:
    """Marks padding such as -2000 in a file that calls its pixels unsigned."""
    corner = image[0, 0]
    is_padded = corner > _NOT_TISSUE and corner == image[-1, -1]
    return image == corner if is_padded else np.zeros(image.shape, bool)


def hu_offset(pixels: np.ndarray) -> float | None:
    """How far `(slices, rows, columns)` lie above Hounsfield units; None if they show no CT.

    CT shows air, and soft tissue about 1,000 above it. Air alone proves nothing: padding looks
    like it, and so does tissue from which the intercept was taken twice. The result is exactly 0
    for Hounsfield units, and otherwise the distance of the air from -1000.
    """
    values, distances = _sample(pixels)
    plausible = _shows_air_and_tissue(values, least_tissue=0.1)
    if plausible and _air_lies_outside(values, distances):
        return 0.0
    for level in _common_levels(values):
        shifted = values - (level - AIR)
        fits = abs(level - AIR) > _AIR_TOLERANCE and _shows_air_and_tissue(shifted, 0.4)
        if fits and _air_lies_outside(shifted, distances):
            return level - AIR
    return 0.0 if plausible else None


def lacks_soft_tissue(pixels: np.ndarray) -> bool:
    """Whether the slices show something, and next to none of it has the values of soft tissue."""
    values = _sample(pixels)[0]
    return bool(_is_soft(values).sum() < 0.02 * np.sum(values > _BODY_ABOVE))


def _sample(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some values that are not padding, and the squared distance of each from the middle."""
    slices, rows, columns = pixels.shape
    chosen = np.unique(np.linspace(0, slices - 1, _SAMPLED_SLICES).round().astype(int))
    grid = pixels[chosen, :: max(1, rows // _SAMPLED_SIDE), :: max(1, columns // _SAMPLED_SIDE)]
    y, x = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in grid.shape[1:])
    kept = ~_padding(grid)
    return grid[kept].astype(np.float32), np.broadcast_to(y[:, None] + x, grid.shape)[kept]


def _padding(grid: np.ndarray) -> np.ndarray:
    """The corner's value, if in every slice it frames one field that reaches across the image."""
    like_corner = grid == grid[0, 0, 0]
    frame = like_corner.all(axis=0)
    reach = min(np.mean(~frame.all(axis=axis)) for axis in (0, 1))
    is_fixed = frame.sum() > 0.97 * like_corner.sum() / len(grid)
    return like_corner & (reach > 0.9 and is_fixed)


def _is_air(values: np.ndarray) -> np.ndarray:
    return np.abs(values - AIR) < _AIR_TOLERANCE


def _is_soft(values: np.ndarray) -> np.ndarray:
    return (values > _SOFT_TISSUE[0]) & (values < _SOFT_TISSUE[1])


def _shows_air_and_tissue(values: np.ndarray, least_tissue: float) -> bool:
    """Whether both are there, apart, and soft tissue is at least this share of the body."""
    soft, body = _is_soft(values).sum(), values > _BODY_ABOVE
    between = np.sum(body & (values <= _SOFT_TISSUE[0]))
    has_air = _is_air(values).sum() > 0.002 * len(values)
    return bool(has_air and soft > max(least_tissue * body.sum(), between))


def _air_lies_outside(values: np.ndarray, distances: np.ndarray) -> bool:
    return bool(distances[_is_air(values)].mean() > distances[_is_soft(values)].mean())


def _common_levels(values: np.ndarray) -> list[float]:
    """The peaks of the histogram, highest value first, so that padding comes after air."""
    levels = []
    for _ in range(4):
        if len(values):
            bins, counts = np.unique(np.round(values / 40), return_counts=True)
            apart = np.abs(values - 40 * bins[counts.argmax()])
            levels.append(float(np.median(values[apart <= 40])))
            values = values[apart > 300]
    return sorted(levels, reverse=True)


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
    return Volume(pixels=from_window(pixels, window, white), window=window)


def from_window(levels: np.ndarray, window: Window, white: int) -> np.ndarray:
    """Grey levels from 0 to `white` as float32 Hounsfield units."""
    hu = np.multiply(levels, window.width / white, dtype=np.float32, order="C")
    hu += window.low
    return hu


def interpret_volume(pixels: np.ndarray, window: Window | None) -> Volume:
    """As `interpret`, for formats such as NIfTI, which hold MRI as often as CT and do not say."""
    if pixels.min() < DARKER_THAN_TISSUE and pixels.min() < pixels.max():
        if (offset := hu_offset(pixels)) != 0:
            raise RefusedScanError(why_not_hu(offset))
        return interpret(pixels, window)
    volume = interpret(pixels, window)
    if window and window.high < _BONE_ABOVE and not _saturates(volume.pixels, window):
        raise RefusedScanError(
            f"It is not a CT scan in the window {window}, in which bone would be white. It may be "
            "MRI. Export the CT scan in Hounsfield units."
        )
    return volume


def why_not_hu(offset: float | None) -> str:
    """The reason to refuse values for which `hu_offset` is not 0."""
    if offset is None:
        return (
            "Its values are not Hounsfield units: they do not show both air near -1000 and soft "
            "tissue near 0. It may be MRI, or rescaled. Export the CT scan in Hounsfield units."
        )
    return (
        f"Its values are not Hounsfield units: air lies near {AIR + offset:.0f} and not -1000, as "
        "when the rescale intercept is lost or applied twice. Export it again from its source."
    )


def _saturates(hu: np.ndarray, window: Window) -> bool:
    """Whether values pile up at the window's top, as bone does, rather than tail off below it."""
    shown = hu[:: max(1, len(hu) // 16)]
    white, nearly = (
        np.count_nonzero(shown > window.high - part * window.width) for part in (0.03, 0.06)
    )
    return bool(white > 1.5 * (nearly - white))


def _is_mask(pixels: np.ndarray, low: float, high: float) -> bool:
    most = _MOST_MASK_LABELS if 1 < high <= _MOST_MASK_LABELS else 2
    if low != 0 or len(np.unique(pixels[len(pixels) // 2, ::4, ::4])) > most:
        return False
    values = np.unique(np.concatenate([np.unique(image) for image in pixels]))
    return len(values) <= most and bool((values % 1 == 0).all())
