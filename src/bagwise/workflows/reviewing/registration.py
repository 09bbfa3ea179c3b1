"""Finding a scan's stored pictures in its source pixels.

That puts the heat map in its place on the source, in the folders of every release. It also shows
whether these are the pixels that the model saw, which a file's name cannot.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from bagwise.io.window import Window
from bagwise.tasks.ct import apply_window, stored_range

_COMPARED_SIDE = 64
# In grey levels. On real heads, the same scan differs by under 1 and another by over 20.
_LARGEST_DIFFERENCE = 8.0


class Registration(NamedTuple):
    """`box` has the pictures' left, top, width and height, in fractions of a source slice."""

    box: tuple[float, float, float, float]
    difference: float

    @property
    def is_same_scan(self) -> bool:
        return self.difference <= _LARGEST_DIFFERENCE


def picture_of_each_slice(picture_slices: Sequence[int], count: int) -> np.ndarray:
    """A picture of a slab is stored under the slab's middle slice, or the lower of two."""
    shown = np.array(picture_slices)
    return np.searchsorted((shown[:-1] + shown[1:] + 1) / 2, np.arange(count), side="right")


def register(
    view: Mapping[str, Any],
    pixels: np.ndarray,
    spacing: tuple[float, float] | None,
    settings: Mapping[str, Any],
) -> Registration | None:
    """None unless the task's `settings` say that its pictures are windowed squares of slices."""
    if "windows" not in settings:
        return None
    # The longest JPEG has the most detail.
    number = int(np.argmax([len(picture) for picture in view["pictures"]]))
    encoded = np.frombuffer(base64.b64decode(view["pictures"][number].partition(",")[2]), np.uint8)
    picture = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    slab = pixels[picture_of_each_slice(view["slices"], len(pixels)) == number]
    windows = settings["windows"]
    window = Window(*windows[0]) if windows else stored_range(pixels)
    image = apply_window(slab.mean(axis=0, dtype=np.float32), window)

    shape, steps = np.array(image.shape), np.array(spacing or (1.0, 1.0))
    side = (spacing and settings.get("field_of_view")) or (shape * steps).max()
    extent = np.clip(np.rint(side / steps), 1, 8 * shape.max()).astype(int)
    # A square that is wider than the source has the source in its middle.
    spare = np.minimum(shape - extent, 0)
    before = -(spare // 2)
    padded = np.pad(image, list(zip(before, -spare - before, strict=True)))
    enlarged = cv2.resize(picture, tuple(extent[::-1].tolist()), interpolation=cv2.INTER_LINEAR)
    left, top = cv2.minMaxLoc(cv2.matchTemplate(padded, enlarged, cv2.TM_SQDIFF))[2]
    ours, theirs = (
        cv2.resize(one, (_COMPARED_SIDE, _COMPARED_SIDE), interpolation=cv2.INTER_AREA)
        for one in (padded[top : top + extent[0], left : left + extent[1]], picture)
    )
    (y, x), (height, width) = (([top, left] - before) / shape).tolist(), (extent / shape).tolist()
    return Registration((x, y, width, height), float(cv2.absdiff(ours, theirs).mean()))
