"""Finding the cranial cavity in windowed slices."""

import cv2
import numpy as np

from bagwise.io.window import Window

_BRAIN = Window(45, 90)


def reference_channel(windows: tuple[Window, ...]) -> int:
    """The window that shows brain and blood best: the most of their range, then the narrowest."""
    overlaps = [min(w.high, _BRAIN.high) - max(w.low, _BRAIN.low) for w in windows]
    return min(range(len(windows)), key=lambda index: (-overlaps[index], windows[index].width))


def grey_level(hu: float, window: Window) -> float:
    return float(np.clip(255 * (hu - window.low) / window.width, 2, 250))


def cavity_mask(slices: np.ndarray, window: Window) -> np.ndarray:
    """Mark the soft tissue that bone encloses, in uint8 `(slices, rows, columns)`.

    Each slice's soft tissue is cut at its narrow places, and a part is kept if most of its rim
    touches bone. Scalp and neck border on air and fat instead. Parts of the cavity at the skull
    base can be missed, so the mask serves training and checks, and never hides pixels from a model.
    """
    dark, bright = grey_level(-10, window), grey_level(95, window)
    side = slices.shape[-1]
    neck, reach = (_disc(max(1, round(side * share))) for share in (3 / 256, 2 / 256))
    mask = np.zeros(slices.shape, dtype=np.uint8)
    for image, found in zip(slices, mask, strict=True):
        bone = (image >= bright).view(np.uint8)
        soft = (cv2.blur(image, (3, 3)) > dark).view(np.uint8) & (1 - bone)
        core = cv2.morphologyEx(soft, cv2.MORPH_OPEN, neck)
        near_bone = cv2.dilate(bone, reach)
        for rim in cv2.findContours(core, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
            is_large_outline = -cv2.contourArea(rim, oriented=True) > 0.004 * side**2
            columns, rows = rim[:, 0].T.astype(int)
            if is_large_outline and near_bone[rows, columns].mean() > 0.75:
                cv2.drawContours(found, [rim], -1, 1, cv2.FILLED)
        found |= cv2.dilate(found, _disc(1)) & soft
    return mask


def _disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
