"""Finding the cranial cavity in windowed slices."""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

from bagwise.io.window import Window

_BRAIN = Window(45, 90)
_HEAD_MM = 250.0
_NARROWEST_MM, _NEAR_BONE_MM, _SMALLEST_PART_MM2 = 3.1, 2.0, 250.0


def reference_channel(windows: tuple[Window, ...]) -> int:
    """The window that shows brain and blood best: the most of their range, then the narrowest."""
    overlaps = [min(w.high, _BRAIN.high) - max(w.low, _BRAIN.low) for w in windows]
    return min(range(len(windows)), key=lambda index: (-overlaps[index], windows[index].width))


def grey_level(hu: float, window: Window) -> float:
    return float(min(max(255 * (hu - window.low) / window.width, 2), 250))


class Tissues:
    """One uint8 slice as masks of 0 and 1.

    Attributes:
        bone, soft: By their grey levels.
        core: The soft tissue, cut at its narrow places.
    """

    def __init__(self, image: np.ndarray, window: Window, pixel_mm: float) -> None:
        self._pixel_mm = pixel_mm
        self.bone = (image >= grey_level(95, window)).view(np.uint8)
        smooth = cv2.blur(image, (3, 3)) if pixel_mm < 1.5 else image
        self.soft = (smooth > grey_level(-10, window)).view(np.uint8) & (1 - self.bone)
        self.core = cv2.morphologyEx(self.soft, cv2.MORPH_OPEN, self._disc(_NARROWEST_MM))
        self._rims = list(self._find_rims())

    def enclosed(self, share: float = 0.75, touching: np.ndarray | None = None) -> np.ndarray:
        """The parts of `core`, with their holes, of whose rim at least `share` lies on bone.

        Scalp and neck border on air and fat instead. With `touching`, only the parts that overlap
        that mask count.
        """
        cavity = np.zeros(self.core.shape, np.uint8)
        for rim, share_on_bone in self._rims:
            if share_on_bone > share:
                part = np.zeros_like(cavity)
                cv2.drawContours(part, [rim], -1, 1, cv2.FILLED)
                if touching is None or (part & touching).any():
                    cavity |= part
        return cavity

    def _find_rims(self) -> Iterator[tuple[np.ndarray, float]]:
        """The outer rim of each large part of `core`, and the share of it that lies on bone."""
        near_bone = cv2.dilate(self.bone, self._disc(_NEAR_BONE_MM))
        for rim in cv2.findContours(self.core, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            if -cv2.contourArea(rim, oriented=True) * self._pixel_mm**2 > _SMALLEST_PART_MM2:
                columns, rows = np.asarray(rim[:, 0].T, np.int32)
                yield rim, np.count_nonzero(near_bone[rows, columns]) / len(rim)

    def _disc(self, radius_mm: float) -> np.ndarray:
        return disc(max(1, round(radius_mm / self._pixel_mm)))


def cavity_mask(slices: np.ndarray, window: Window) -> np.ndarray:
    """Mark the soft tissue that bone encloses, in uint8 `(slices, rows, columns)` of a head.

    Parts of the cavity at the skull base can be missed, so the mask never hides pixels.
    """
    mask = np.zeros(slices.shape, dtype=np.uint8)
    for image, cavity in zip(slices, mask, strict=True):
        tissues = Tissues(image, window, _HEAD_MM / slices.shape[-1])
        cavity[:] = tissues.enclosed()
        cavity |= cv2.dilate(cavity, disc(1)) * tissues.soft
    return mask


@cache
def disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
