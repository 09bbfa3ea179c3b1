"""Which slices of a scan hold the brain, and whether they hold all of it.

A whole brain tapers at both ends: to the foramen magnum below, and to the vertex above. One that
stops while it is still wide was cut off, whatever slices follow.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from bagwise.io.window import Window
from bagwise.tasks.ct import apply_window
from bagwise.tasks.hemorrhage.cranium import Tissues, disc

PIXEL_MM = 2.0

_WIDE_MM2 = 3000  # No other part of the body has a cavity in bone of this size.
_SPINAL_CANAL_MM2 = 550
_LONGEST_GAP_MM = 80  # Of slices whose skull is opened by surgery, fractures or streaks.
_OPENED_SKULL = 0.55
# As shares of the widest section.
_NARROW, _TAPERING, _WIDEST_BASE, _WIDEST_VERTEX = 0.15, 0.2, 0.25, 0.33


@dataclass(frozen=True, eq=False)
class Brain:
    """Where the brain lies in a scan.

    Attributes:
        slices: The slices that hold it.
        masks: uint8 `(those slices, rows, columns)`, with pixels of `PIXEL_MM`.
        lacks_base, lacks_vertex: Whether the scan stops short of that end.
    """

    slices: slice
    masks: np.ndarray
    lacks_base: bool
    lacks_vertex: bool

    def middle(self) -> int:
        """The slice at the centre of its wide part. Noise moves its ends, but hardly this."""
        areas = np.array(list(map(_area, self.masks)))
        weights = np.maximum(areas - areas.max() / 2, 0)
        return self.slices.start + round(np.average(np.arange(len(areas)), weights=weights))


def resampled(image: np.ndarray, spacing: tuple[float, float]) -> np.ndarray:
    """A slice with pixels of half `PIXEL_MM`, so that it has twice the sides of a brain's mask."""
    rows, columns = (max(1, round(image.shape[axis] * spacing[axis] / PIXEL_MM)) for axis in (0, 1))
    return cv2.resize(image, (2 * columns, 2 * rows))


def find_brain(images: Iterable[np.ndarray], heights: np.ndarray, window: Window) -> Brain | None:
    """Follow the brain up and down from the slices in which a skull encloses it.

    Args:
        images: `resampled` slices in HU, from feet to head.
        heights: Their positions in millimetres.
        window: The one to look through, which the images must cover.
    """
    tissues = [Tissues(_halved(apply_window(image, window)), window, PIXEL_MM) for image in images]
    masks = np.array([one.enclosed() for one in tissues])
    areas = np.array([_area(mask) for mask in masks])
    wide = np.flatnonzero(areas > _WIDE_MM2)
    if not len(wide):
        return None
    runs = np.split(wide, 1 + np.flatnonzero(np.diff(heights[wide]) > _LONGEST_GAP_MM))
    run = max(runs, key=lambda indices: areas[indices].sum())
    start, widest = int(run[areas[run].argmax()]), areas[run].max()
    outline, ends = masks[run].max(axis=0), []
    for step in (-1, 1):
        last = start
        while 0 <= (index := last + step) < len(masks):
            mask = _followed(tissues[index], masks[last], outline, widest)
            if run[0] <= index <= run[-1]:
                if _area(mask) < _WIDE_MM2 and index not in run:
                    mask = masks[last]  # Streaks hide the brain, which lies where it lay before.
            elif _has_ended(_area(mask), index, step, areas, heights, widest):
                break
            masks[index], areas[index], last = mask, _area(mask), index
            widest = max(widest, areas[index])
        ends.append(last)

    def is_cut_off(end: int, step: int, limit: float) -> bool:
        """Thick slices can go from a fairly wide brain straight to the bone that caps it."""
        beyond = end + step
        is_capped = 0 <= beyond < len(masks) and tissues[beyond].bone[masks[end] > 0].mean() > 0.6
        return bool(areas[end] > limit * widest and not (is_capped and areas[end] < 0.6 * widest))

    base, vertex = ends
    return Brain(
        slice(base, vertex + 1),
        masks[base : vertex + 1],
        is_cut_off(base, -1, _WIDEST_BASE),
        is_cut_off(vertex, 1, _WIDEST_VERTEX),
    )


def _halved(image: np.ndarray) -> np.ndarray:
    """Thin bone stays white, where a mean would open the skull."""
    brightest = cv2.dilate(image, np.ones((2, 2), np.uint8))[1::2, 1::2]
    mean = cv2.resize(image, brightest.shape[::-1], interpolation=cv2.INTER_AREA)
    return mean | (brightest == 255) * np.uint8(255)


def _followed(
    tissues: Tissues, before: np.ndarray, outline: np.ndarray, widest: float
) -> np.ndarray:
    """The brain of a slice, given that of its neighbour.

    A wide brain that is suddenly not enclosed, though its tissue goes on, lies in an opened skull.
    """
    enclosed, going_on = tissues.enclosed(touching=outline | before), tissues.core & before
    area = _area(before)
    if area > _TAPERING * widest and _area(going_on) > max(0.5 * area, 2 * _area(enclosed)):
        opened = tissues.enclosed(_OPENED_SKULL, touching=before)
        return going_on | (opened & cv2.dilate(before, disc(2)))
    return enclosed


def _has_ended(
    area: float, index: int, step: int, areas: np.ndarray, heights: np.ndarray, widest: float
) -> bool:
    """The brain tapers to its end, where the spinal canal goes on at one width."""
    earlier = np.abs(heights - (heights[index] - 5 * step)).argmin()
    earlier = index - step if earlier == index else earlier
    return bool(area < _SPINAL_CANAL_MM2 or 0.9 * areas[earlier] < area < _NARROW * widest)


def _area(mask: np.ndarray) -> float:
    return cv2.countNonZero(mask) * PIXEL_MM**2
