"""Painting simulated bleeds, and harmless look-alikes, into crops of healthy heads.

A crop is three neighbouring slices in Hounsfield units at about 1 mm a pixel. A painter draws
around an `anchor` pixel and returns how far it changes each pixel, so that every window can follow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

_SLICE_MM = 5.0


@dataclass
class Canvas:
    """`hu` and `cavity` are `(3, side, side)`; `anchor` is a row and a column."""

    hu: np.ndarray
    cavity: np.ndarray
    anchor: np.ndarray
    rng: np.random.Generator

    @cached_property
    def smooth(self) -> np.ndarray:
        return _blurred(self.hu, 1.0)

    @cached_property
    def brain(self) -> float:
        inside = self.hu[1][self.cavity[1] > 0]
        return float(np.clip(np.median(inside[::3]), 22, 42)) if inside.size else 32.0

    @cached_property
    def depth(self) -> np.ndarray:
        """The distance from the inner skull."""
        return np.stack([cv2.distanceTransform(mask, cv2.DIST_L2, 5) for mask in self.cavity]).clip(
            0, 200
        )

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def size(self, low: float, high: float) -> float:
        """Small sizes are as likely as large ones, in ratio."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def noise(self, grain: float) -> np.ndarray:
        """A smooth random field with a deviation near 1, alike in neighbouring slices."""
        side = self.hu.shape[-1]
        cells = max(2, round(side / grain))
        coarse = self.rng.standard_normal((4, cells, cells), dtype=np.float32)
        mixed = 0.85 * coarse[3] + 0.6 * coarse[:3]
        return np.stack([cv2.resize(m, (side, side), interpolation=cv2.INTER_CUBIC) for m in mixed])

    def distance(self, radius: float, *, stretch: float = 1.0, height: float = 1.0) -> np.ndarray:
        """From the anchor, in radii of a random ellipsoid that the middle slice cuts somewhere."""
        side, angle = self.hu.shape[-1], self.between(0, np.pi)
        rows, columns = (np.arange(side, dtype=np.float32) - float(at) for at in self.anchor)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        along = (cos * rows[:, None] + sin * columns) / (radius * stretch)
        across = (cos * columns - sin * rows[:, None]) / radius
        reach = max(radius * height, 0.7 * _SLICE_MM)
        levels = np.array([-1, 0, 1], np.float32) * (_SLICE_MM / reach) + self.between(-0.6, 0.6)
        return np.sqrt(along**2 + across**2 + levels[:, None, None] ** 2)

    def blood(self, low: float = 16, high: float = 44) -> np.ndarray:
        """Clot of uneven density that keeps the scan's own noise."""
        mottle = self.between(0, 6) * self.noise(self.size(4, 16))
        return self.brain + self.between(low, high) + mottle + self.grain

    @cached_property
    def grain(self) -> np.ndarray:
        return np.clip(self.hu - self.smooth, -5, 5)

    def brightened(self, cover: np.ndarray, towards: np.ndarray) -> np.ndarray:
        return cover * np.maximum(towards - self.hu, 0)

    def darkened(self, cover: np.ndarray, by: float) -> np.ndarray:
        """As swelling or fluid does; pixels that hold some bone are left alone."""
        return -by * cover * self.cavity * _step(self.brain + 22 - self.smooth, 8)


def _blurred(stack: np.ndarray, sigma: float) -> np.ndarray:
    return np.stack([cv2.GaussianBlur(image, (0, 0), sigma) for image in stack])


def _step(x: np.ndarray, width: float) -> np.ndarray:
    """From 0 to 1 as `x` passes zero."""
    return np.clip(x / width + 0.5, 0, 1)


def _along_skull(canvas: Canvas, thickness: float, radius: float) -> np.ndarray:
    """How far each pixel lies inside a collection that lines the skull around the anchor."""
    profile = 1 - canvas.distance(radius, height=canvas.between(0.4, 1)) ** canvas.between(2, 3)
    waves = 1 + canvas.between(0, 0.25) * canvas.noise(canvas.size(8, 24))
    return np.where(profile > 0, thickness * profile * waves + 1, 8 * profile + 1) - canvas.depth


def lens(canvas: Canvas) -> np.ndarray:
    """Epidural: biconvex, at times with a dark line where it lifts the dura."""
    thickness = canvas.size(3, 22)
    return _collection(
        canvas, thickness, thickness * canvas.between(1.2, 2.5) + canvas.between(4, 16)
    )


def crescent(canvas: Canvas) -> np.ndarray:
    """Subdural: thin and long."""
    return _collection(canvas, canvas.size(2.5, 12), canvas.between(25, 80))


def _collection(canvas: Canvas, thickness: float, radius: float) -> np.ndarray:
    inside = _along_skull(canvas, thickness, radius)
    cover = _step(inside, canvas.size(1, 2 + thickness / 3)) * _grown(canvas.cavity)
    change = canvas.brightened(cover, canvas.blood(14, 42))
    if canvas.rng.random() < 0.4:
        line = np.clip(1 - np.abs(inside + 1.5) / 2, 0, 1) * (1 - cover)
        change += canvas.darkened(line, canvas.between(3, 12))
    return change


def _grown(mask: np.ndarray) -> np.ndarray:
    return np.stack([cv2.dilate(image, np.ones((3, 3), np.uint8)) for image in mask])


def blob(canvas: Canvas) -> np.ndarray:
    """Within the brain: ragged, and often in a rim of swelling."""
    radius = canvas.size(2.2, 20)
    distance = canvas.distance(radius, stretch=canvas.between(1, 1.8))
    distance += canvas.between(0.05, 0.3) * canvas.noise(max(3, radius * canvas.between(0.5, 1.2)))
    cover = _step((1 - distance) * radius, canvas.size(1.5, 4)) * canvas.cavity
    change = canvas.brightened(cover, canvas.blood(18, 46))
    if canvas.rng.random() < 0.6:
        rim = _step((1 - distance) * radius + canvas.between(2, 8), 5) * (1 - cover)
        change += canvas.darkened(rim, canvas.between(3, 12))
    return change


def contusion(canvas: Canvas) -> np.ndarray:
    """Specks of blood in a bruised, darker patch."""
    radius = canvas.size(6, 20)
    patch = _step(1 - canvas.distance(radius, stretch=canvas.between(1, 1.6)), 0.5) * canvas.cavity
    specks = patch * _step(canvas.noise(canvas.size(3, 7)) - canvas.between(0, 0.8), 0.9)
    change = canvas.brightened(specks, canvas.blood(18, 42))
    return change + canvas.darkened(patch * (1 - specks), canvas.between(0, 10))


def in_fluid(canvas: Canvas) -> np.ndarray:
    """Subarachnoid or intraventricular: blood takes the place of the dark fluid nearby."""
    region = _step(1 - canvas.distance(canvas.size(7, 35), stretch=canvas.between(1, 2)), 0.3)
    fluid = _step(canvas.brain - canvas.between(5, 11) - canvas.smooth, 6)
    cover = _blurred(fluid * region * canvas.cavity, 0.6)
    return canvas.brightened(cover, canvas.blood(14, 38))


def streaks(canvas: Canvas) -> np.ndarray:
    """Subarachnoid, where the sulci are too tight to see: thin winding lines."""
    grain = canvas.size(10, 22)
    lines = _step(canvas.between(0.8, 1.8) - np.abs(canvas.noise(grain)) * grain / 1.5, 1.5)
    region = _step(1 - canvas.distance(canvas.size(9, 26), stretch=canvas.between(1, 1.8)), 0.5)
    return canvas.brightened(lines * region * canvas.cavity, canvas.blood(14, 34))


def along_dura(canvas: Canvas) -> np.ndarray:
    """Subdural beside the falx or tentorium: a faint bright line there grows thick and dense."""
    ridge = _step(canvas.smooth - _blurred(canvas.smooth, 4) - 5, 3) * _step(canvas.depth - 8, 2)
    region = _step(1 - canvas.distance(canvas.size(12, 40)), 0.5)
    cover = np.clip(
        canvas.between(2.5, 5) * _blurred(ridge * region, canvas.between(1.2, 2.5)) - 0.5, 0, 1
    )
    return canvas.brightened(cover * canvas.cavity, canvas.blood(24, 44))


def scalp_swelling(canvas: Canvas) -> np.ndarray:
    """Blood outside the skull, which goes with injuries but is no intracranial hemorrhage."""
    cavity = canvas.cavity
    beyond = np.stack([cv2.distanceTransform(1 - mask, cv2.DIST_L2, 3) for mask in cavity]).clip(
        0, 200
    )
    profile = 1 - canvas.distance(canvas.between(28, 70)) ** 2
    cover = (
        _step(6 + canvas.between(6, 18) * profile - beyond, 2) * _step(profile, 0.2) * (beyond > 3)
    )
    return canvas.brightened(cover, canvas.blood(-5, 35))


def calcification(canvas: Canvas) -> np.ndarray:
    """A dot that is far denser than blood."""
    radius = canvas.size(1.2, 4)
    cover = _step((1 - canvas.distance(radius, stretch=canvas.between(1, 2))) * radius, 1.5)
    change = canvas.between(120, 300) * cover
    return change if change[1].max() > 90 else np.zeros_like(change)


def dark_patch(canvas: Canvas) -> np.ndarray:
    """Swelling or an old infarct, so that darkness alone is not taken for a sign of blood."""
    distance = canvas.distance(canvas.size(5, 25), stretch=canvas.between(1, 2))
    cover = _step(1 - distance + 0.2 * canvas.noise(10), 0.4)
    return canvas.darkened(cover, canvas.between(4, 14))


Painter = Callable[[Canvas], np.ndarray]

# Each painter, its share, and where its anchor lies.
BLEEDS: list[tuple[Painter, float, str]] = [
    (lens, 0.33, "rim"),
    (crescent, 0.13, "rim"),
    (blob, 0.2, "inside"),
    (contusion, 0.1, "inside"),
    (in_fluid, 0.12, "fluid"),
    (streaks, 0.06, "inside"),
    (along_dura, 0.06, "dura"),
]
DECOYS: list[tuple[Painter, float, str]] = [
    (scalp_swelling, 0.6, "rim"),
    (calcification, 0.2, "inside"),
    (dark_patch, 0.2, "inside"),
]
