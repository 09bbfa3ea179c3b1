"""Metal streaks and motion over the brain, which can hide a bleed."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import cv2
import numpy as np

from bagwise.tasks.hemorrhage.brain import PIXEL_MM
from bagwise.tasks.hemorrhage.cranium import disc

# The falx, ventricles and skull base of undisturbed scans give up to about 4,500 mm² of stripes.
_STRIPED_MM2, _STRIPED_BESIDE_METAL_MM2, _DARK_MM2 = 5000, 2500, 500
_METAL_HU, _DARKER_THAN_FLUID_HU = 2800, -15
_GHOST_MM, _GHOSTED_SHARE = 3.5, 0.4

_STREAKS = "Streaks, as from metal or motion, or air cover part of the brain. Have the scan read."
_MOTION = "The head's outline is doubled or smeared, as by motion. Have the scan read or repeated."


def find_artifact(slices: Sequence[np.ndarray], masks: np.ndarray) -> str | None:
    """What could hide a bleed, in words, from `resampled` slices and the masks of a `Brain`."""
    # Streaks cut gaps into a mask, where there is brain below and above.
    below, above = (list(accumulate(order, np.maximum)) for order in (masks, masks[::-1]))
    if any(map(_is_streaked, slices, map(np.minimum, below, above[::-1]))):
        return _STREAKS
    areas = np.array(list(map(cv2.countNonZero, masks)))
    # Toward the vertex the scalp slants through a slice, which smears it too.
    upright = np.flatnonzero(areas > 0.8 * areas.max()).tolist()
    ghosted = sum(_ghosted_share(slices[index]) > _GHOSTED_SHARE for index in upright)
    return _MOTION if ghosted >= min(2, len(upright)) else None


def _is_streaked(image: np.ndarray, mask: np.ndarray) -> bool:
    interior = cv2.erode(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc(4)), disc(3))
    left, top, width, height = cv2.boundingRect(interior)
    if not width:
        return False
    interior = interior[top : top + height, left : left + width]
    image = image[2 * top : 2 * (top + height), 2 * left : 2 * (left + width)]
    inside: np.ndarray = cv2.resize(interior, image.shape[::-1], interpolation=cv2.INTER_NEAREST)
    dark = inside & (cv2.blur(image, (3, 3)) < _DARKER_THAN_FLUID_HU)
    if cv2.countNonZero(dark) * (PIXEL_MM / 2) ** 2 > _DARK_MM2:
        return True
    has_metal = (inside & (image >= _METAL_HU)).any()
    limit = (_STRIPED_BESIDE_METAL_MM2 if has_metal else _STRIPED_MM2) / PIXEL_MM**2
    if cv2.countNonZero(interior) <= limit:
        return False
    return cv2.countNonZero(_stripes(image, inside.astype(np.float32)) & interior) > limit


def _stripes(image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Where strong edges keep one direction over 30 mm, by the structure tensor, at half size."""
    shown = image.clip(-20, 100)
    detail = (shown - cv2.blur(shown, (15, 15))).clip(-25, 25)
    across, down = (
        cv2.Sobel(detail, -1, *order, scale=0.25) * inside for order in ((1, 0), (0, 1))
    )
    half = (image.shape[1] // 2, image.shape[0] // 2)
    xx, yy, xy = (
        cv2.blur(cv2.resize(product, half, interpolation=cv2.INTER_AREA), (15, 15))
        for product in (across * across, down * down, across * down)
    )
    directed = cv2.magnitude(xx - yy, 2 * xy)
    return (directed > 6**2) & (directed > 0.5 * (xx + yy))


def _ghosted_share(image: np.ndarray) -> float:
    """The share of the skin outside which lies a wide band that is half air and half tissue."""
    if image.min() > -750:
        return 0.0  # A picture's window does not reach air.
    outlines = cv2.findContours(
        (image > -250).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE
    )[0]
    if not outlines:
        return 0.0
    columns, rows = max(outlines, key=cv2.contourArea)[:, 0].T
    far_from_air = cv2.erode((image > -750).view(np.uint8), _within_ghost_width())
    return np.count_nonzero(far_from_air[rows, columns]) / len(rows)


@cache
def _within_ghost_width() -> np.ndarray:
    """The pixels up to `_GHOST_MM` from the middle one."""
    reach = _GHOST_MM / (PIXEL_MM / 2)
    around = np.pad(np.zeros((1, 1), np.uint8), int(reach), constant_values=1)
    return (cv2.distanceTransform(around, cv2.DIST_L2, 3) <= reach).view(np.uint8)
