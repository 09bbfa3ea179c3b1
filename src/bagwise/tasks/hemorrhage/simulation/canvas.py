"""A crop to paint on: three neighbouring slices in Hounsfield units, at about 1 mm a pixel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from bagwise.tasks.hemorrhage.cranium import disc

_SLICE_MM = 5.0
LEVELS = np.array([-1, 0, 1], np.float32)[:, None, None]
"""The slice below, the slice itself and the slice above."""


class Paint(NamedTuple):
    """What a painter did, as `(3, side, side)` arrays.

    Attributes:
        change: In Hounsfield units, so that every window can follow.
        blood: The share of each pixel that is blood. None for anything harmless.
    """

    change: np.ndarray
    blood: np.ndarray | None = None


@dataclass
class Canvas:
    """`hu` and the masks are `(3, side, side)`. Painters draw around `anchor`, a row and column."""

    hu: np.ndarray
    cavity: np.ndarray
    midline: np.ndarray
    anchor: np.ndarray
    rng: np.random.Generator

    @cached_property
    def smooth(self) -> np.ndarray:
        return blur(self.hu, 1.0)

    @cached_property
    def grain(self) -> np.ndarray:
        """The scan's own noise."""
        return (self.hu - self.smooth).clip(-5, 5)

    @cached_property
    def brain(self) -> float:
        """The density of the brain here."""
        inside = self.hu[1][self.cavity[1] > 0][::3]
        if not inside.size:
            return 32.0
        # Above the median, because fluid takes up part of the cavity.
        return min(max(float(np.sort(inside)[len(inside) * 3 // 5]), 20), 45)

    @cached_property
    def depth(self) -> np.ndarray:
        """The distance from the inner skull."""
        return distance_inside(self.cavity)

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def noise(self, grain: float) -> np.ndarray:
        """A smooth random field with a deviation near 1, alike in neighbouring slices."""
        side = self.hu.shape[-1]
        cells = max(2, round(side / grain))
        coarse = self.rng.standard_normal((4, cells, cells), dtype=np.float32)
        mixed = 0.85 * coarse[3] + 0.6 * coarse[:3]
        return np.array([cv2.resize(m, (side, side), interpolation=cv2.INTER_CUBIC) for m in mixed])

    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's offset from the anchor, along a random direction and across it."""
        side, angle = self.hu.shape[-1], self.uniform(0, 2 * np.pi)
        rows, columns = (np.arange(side, dtype=np.float32) - float(at) for at in self.anchor)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return cos * rows[:, None] + sin * columns, cos * columns - sin * rows[:, None]

    def distance(self, radius: float, *, stretch: float = 1.0, height: float = 1.0) -> np.ndarray:
        """From the anchor, in radii of a random ellipsoid that the middle slice cuts somewhere."""
        along, across = self.axes()
        reach = max(radius * height, 0.7 * _SLICE_MM)
        levels = LEVELS * (_SLICE_MM / reach) + self.uniform(-0.6, 0.6)
        in_plane = (along / (radius * stretch)) ** 2 + (across / radius) ** 2
        return np.sqrt(in_plane + levels**2)

    def fluid(self) -> np.ndarray:
        """The share of each pixel that is dark enough for cerebrospinal fluid."""
        return ramp(self.brain - self.uniform(10, 15) - self.smooth, 6) * self.cavity

    def sulci(self) -> np.ndarray:
        """Thin winding lines near the surface of the brain."""
        grain = self.log_uniform(9, 20)
        width = self.uniform(0.7, 1.6) * (1 + 0.4 * self.noise(8))
        lines = ramp(width - np.abs(self.noise(grain)) * grain / 1.5, 2)
        return lines * ramp(self.uniform(14, 35) - self.depth, 10) * self.cavity

    def clot(self, low: float, high: float, mottle: float = 6) -> np.ndarray:
        """Uneven densities between `low` and `high` above the brain's, with the scan's noise."""
        uneven = self.uniform(0, mottle) * self.noise(self.log_uniform(4, 16))
        return self.brain + self.uniform(low, high) + uneven + self.grain

    def brighten(self, cover: np.ndarray, towards: np.ndarray) -> np.ndarray:
        return cover * np.maximum(towards - self.hu, 0)

    def darken(self, cover: np.ndarray, by: float) -> np.ndarray:
        """As swelling or fluid does: never below water, and not where a pixel holds some bone."""
        room = (self.smooth - 4).clip(0, by)
        return -room * cover * self.cavity * ramp(self.brain + 22 - self.smooth, 8)


class Painter(NamedTuple):
    """One kind of thing to paint.

    Attributes:
        site: Where its anchor lies: a key of `Anatomy.sites`.
        share: How often it is chosen, among the painters of its table.
        subtype: Of a bleed.
        fewest_pixels: That must show of a bleed. A trace beside bone or in fluid looks healthy.
    """

    paint: Callable[[Canvas], Paint]
    site: str
    share: float
    subtype: str | None = None
    fewest_pixels: int = 14


def blur(stack: np.ndarray, sigma: float) -> np.ndarray:
    return np.array([cv2.GaussianBlur(image, (0, 0), sigma) for image in stack])


def dilate(stack: np.ndarray, pixels: int = 1) -> np.ndarray:
    return np.array([cv2.dilate(image, disc(pixels)) for image in stack])


def distance_inside(masks: np.ndarray) -> np.ndarray:
    return np.array([cv2.distanceTransform(mask, cv2.DIST_L2, 5) for mask in masks]).clip(0, 200)


def ramp(x: np.ndarray, width: float) -> np.ndarray:
    """From 0 to 1 as `x` passes zero."""
    return (x / width + 0.5).clip(0, 1)
