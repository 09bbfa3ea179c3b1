"""Rough landmarks of a head, which tell the painters where each kind of bleed can lie."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage

from bagwise.io.window import Window
from bagwise.tasks.hemorrhage.cranium import cavity_mask

_MOST_SITES = 20_000


@dataclass(eq=False)
class Anatomy:
    """Of one scan's uint8 `(slices, rows, columns)` in `window`, at about 1 mm a pixel."""

    images: np.ndarray
    window: Window

    @cached_property
    def cavity(self) -> np.ndarray:
        """The largest enclosed space, which leaves out filled sinuses and the jaw's muscles."""
        mask = cavity_mask(self.images, self.window)
        parts = ndimage.label(mask)[0]
        sizes = np.bincount(parts[mask > 0], minlength=2)
        return (parts == 1 + sizes[1:].argmax()).view(np.uint8)

    @cached_property
    def _widest(self) -> int:
        return int(self.cavity.sum(axis=(1, 2)).argmax())

    @cached_property
    def midline(self) -> np.ndarray:
        """The falx in the upper slices: the straight line near the middle with the most detail."""
        lines = np.zeros_like(self.cavity)
        side = self.images.shape[-1]
        for index in range(self._widest, len(self.images)):
            inner = cv2.erode(self.cavity[index], np.ones((7, 7), np.uint8))
            if inner.mean() < 0.04:
                continue
            image = self.images[index].astype(np.float32)
            detail = np.abs(cv2.blur(image, (1, 5)) - cv2.blur(image, (7, 5))).clip(0, 25) * inner
            row, column = ndimage.center_of_mass(inner)
            slopes = np.linspace(-0.4, 0.4, 33)
            shears = [np.array([[1, s, column - 8 - s * row], [0, 1, 0]]) for s in slopes]
            sums = [
                cv2.warpAffine(detail, m, (17, side), flags=cv2.WARP_INVERSE_MAP).sum(axis=0)
                for m in shears
            ]
            best, offset = np.unravel_index(np.argmax(sums), (len(slopes), 17))
            top = shears[best][0, 2] + offset
            cv2.line(lines[index], (round(top), 0), (round(top + slopes[best] * side), side), [1])
        return lines & self.cavity

    def offsets_from_midline(self, pixels: np.ndarray) -> np.ndarray:
        """How many columns each `(slice, row, column)` lies beyond the plane of the falx."""
        line = np.argwhere(self.midline)
        if len(np.unique(line[:, 0])) < 2:
            middle = (
                np.nonzero(self.cavity)[2].mean() if self.cavity.any() else self.images.shape[2] / 2
            )
            return pixels[:, 2] - middle
        # The plane is not tilted from slice to slice: the falx shows in too few of them to tell.
        slope, intercept = np.polyfit(line[:, 1], line[:, 2], 1)
        return pixels[:, 2] - (slope * pixels[:, 1] + intercept)

    @cached_property
    def sites(self) -> dict[str, np.ndarray]:
        """The pixels of each kind of place that was found, as flat indices."""
        cavity = self.cavity
        if not cavity.any():
            return {}
        box, brain = np.ones((3, 3), np.uint8), np.median(self.images[cavity > 0][::7])
        smooth = np.stack([cv2.blur(image, (3, 3)) for image in self.images])
        inner, cortex, deep = (
            np.stack([cv2.erode(mask, box, iterations=n) for mask in cavity]) > 0
            for n in (1, 12, 20)
        )
        fluid = inner & (smooth < brain - 13 * 255 / self.window.width)
        level = np.arange(len(cavity))[:, None, None] - self._widest
        ventricle = fluid & deep & (level >= -2) & (level <= 4)
        masks = {
            "brain": inner,
            "rim": (cavity > 0) & ~inner,
            "base": (cavity > 0) & ~inner & (level < -1),
            "vault": (cavity > 0) & ~inner & (level >= -3),
            "cortex": inner & ~cortex,
            "ventricle": ventricle,
            "cistern": fluid & ~ventricle,
            "falx": (self.midline > 0) & ~(deep & (level <= 3)),
            "sinus": (self.midline > 0) & ~inner,
            "tentorium": cortex & (level >= -5) & (level <= -1),
        }
        sites = {name: np.flatnonzero(mask) for name, mask in masks.items()}
        return {
            name: pixels[:: 1 + len(pixels) // _MOST_SITES].copy()
            for name, pixels in sites.items()
            if len(pixels)
        }
