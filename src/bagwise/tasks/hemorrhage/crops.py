"""Random crops of three neighbouring slices, as they are or with something painted in."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from bagwise.io.window import Window
from bagwise.tasks.hemorrhage.bleeds import BLEEDS, DECOYS, Canvas, Painter, scalp_swelling
from bagwise.tasks.hemorrhage.cranium import cavity_mask, reference_channel

_VISIBLE_HU, _FEWEST_VISIBLE_PIXELS = 9.0, 16


def with_neighbours(slices: np.ndarray) -> np.ndarray:
    """`(slices, 3 · channels, ...)`: each slice between the ones below and above it."""
    # Channels last in memory, as the convolutions of each of an ensemble's networks want them.
    padded = np.concatenate([slices[:1], slices, slices[-1:]])
    shifted = (padded[:-2], slices, padded[2:])
    planes = [stack[:, channel] for stack in shifted for channel in range(slices.shape[1])]
    return np.moveaxis(np.stack(planes, axis=-1), -1, 1)


def _neighbours(index: np.ndarray | int, count: int) -> np.ndarray:
    return np.clip(np.add.outer(index, [-1, 0, 1]), 0, count - 1)


class Crop(NamedTuple):
    """`image` is float32 `(3 · channels, side, side)` in [0, 255]; `blood` marks painted pixels."""

    image: np.ndarray
    blood: np.ndarray | None = None


@dataclass(eq=False)
class CropSampler:
    """One scan's uint8 `(slices, channels, rows, columns)`, to take crops of `side` from."""

    slices: np.ndarray
    windows: tuple[Window, ...]
    side: int

    @cached_property
    def _reference(self) -> int:
        return reference_channel(self.windows)

    @cached_property
    def cavity(self) -> np.ndarray:
        """The largest enclosed space, which leaves out filled sinuses and the jaw's muscles."""
        mask = cavity_mask(self.slices[:, self._reference], self.windows[self._reference])
        parts = ndimage.label(mask)[0]
        sizes = np.bincount(parts[mask > 0], minlength=2)
        return (parts == 1 + sizes[1:].argmax()).view(np.uint8)

    @cached_property
    def _places(self) -> dict[str, np.ndarray]:
        """Where anchors may lie, as flat indices into `cavity`."""
        images, cavity = self.slices[:, self._reference], self.cavity
        if not cavity.any():
            return {}
        per_hu = 255 / self.windows[self._reference].width
        box, brain = np.ones((3, 3), np.uint8), np.median(images[cavity > 0][::7])
        smooth = np.stack([cv2.blur(image, (3, 3)) for image in images]).astype(np.int16)
        inner, deep = (np.stack([cv2.erode(m, box, iterations=n) for m in cavity]) for n in (1, 8))
        masks = {
            "inside": inner > 0,
            "rim": cavity > inner,
            "fluid": (inner > 0) & (smooth < brain - 10 * per_hu),
            "dura": (deep > 0) & (smooth > brain + 12 * per_hu),
        }
        places = {name: np.flatnonzero(mask) for name, mask in masks.items()}
        return {
            name: found[:: 1 + len(found) // 20_000].copy()
            for name, found in places.items()
            if len(found)
        }

    def crop(self, place: np.ndarray, rng: np.random.Generator) -> Crop:
        """Around a slice, row and column."""
        return Crop(self._finished(self._warped(place, self._view(place, rng)[0]), rng))

    def anywhere(self, rng: np.random.Generator) -> Crop:
        """Around some tissue or bone, inside the skull or not."""
        places = rng.integers(self.slices[:, 0].shape, size=(16, 3))
        lit = self.slices[places[:, 0], 0, places[:, 1], places[:, 2]] > 0
        return self.crop(places[lit.argmax()], rng)

    def with_decoy(self, rng: np.random.Generator) -> Crop:
        return Crop(self._painted(DECOYS, rng).image)

    def with_bleed(self, rng: np.random.Generator) -> Crop:
        """`blood` is None if no attempt showed, as where no cavity was found."""
        for _ in range(4):
            crop = self._painted(BLEEDS, rng)
            if crop.blood is not None and crop.blood.sum() >= _FEWEST_VISIBLE_PIXELS:
                return crop
        return self.anywhere(rng)

    def _painted(self, table: list[tuple[Painter, float, str]], rng: np.random.Generator) -> Crop:
        painter, _, where = table[rng.choice(len(table), p=[share for _, share, _ in table])]
        if where not in self._places:
            return self.anywhere(rng)
        place = np.array(np.unravel_index(rng.choice(self._places[where]), self.cavity.shape))
        matrix, anchor = self._view(place, rng)
        stack = self._warped(place, matrix)
        masks = self.cavity[_neighbours(place[0], len(self.cavity))]
        cavity = np.stack([self._warp(mask, matrix, cv2.INTER_NEAREST) for mask in masks])
        window = self.windows[self._reference]
        canvas = Canvas(
            window.low + stack[:, self._reference] * (window.width / 255), cavity, anchor, rng
        )
        change = painter(canvas)
        blood = change[1] > _VISIBLE_HU
        if table is BLEEDS and where == "rim" and rng.random() < 0.3:
            change += scalp_swelling(canvas)
        stack += change[:, None] * self._per_hu
        return Crop(self._finished(stack.clip(0, 255), rng), blood)

    @cached_property
    def _per_hu(self) -> np.ndarray:
        return np.array([255 / w.width for w in self.windows], np.float32)[:, None, None]

    def _view(self, place: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A random turn, zoom and flip, and the row and column of the crop where `place` lands."""
        angle, zoom = rng.uniform(-0.5, 0.5), np.exp(rng.uniform(-0.2, 0.2))
        cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
        linear = np.array([[cos, -sin], [sin, cos]]) * [
            rng.choice([-1, 1]),
            rng.uniform(0.92, 1.08),
        ]
        anchor = self.side * rng.uniform(0.3, 0.7, 2)
        return np.column_stack([linear, anchor[::-1] - linear @ place[:0:-1]]), anchor

    def _warp(
        self, image: np.ndarray, matrix: np.ndarray, how: int = cv2.INTER_LINEAR
    ) -> np.ndarray:
        return cv2.warpAffine(image, matrix, (self.side, self.side), flags=how)

    def _warped(self, place: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        slices = [self.slices[index] for index in _neighbours(place[0], len(self.slices))]
        return np.array([[self._warp(image, matrix) for image in s] for s in slices], np.float32)

    def _finished(self, stack: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Vary level, contrast, sharpness, noise and slice spacing, as scanners do."""
        if rng.random() < 0.1:
            stack[rng.choice([0, 2])] = stack[1]
        grey = np.clip(np.minimum(stack, 255 - stack) / 24, 0, 1)
        above_low = np.array([32 - window.low for window in self.windows], np.float32)
        pivot = above_low[:, None, None] * self._per_hu
        gain, shift = float(rng.uniform(-0.15, 0.2)), float(rng.uniform(-5, 5))
        change = (stack - pivot) * gain + shift * self._per_hu
        if rng.random() < 0.5:
            white = rng.standard_normal((3 * self.side, self.side), dtype=np.float32)
            noise = cv2.GaussianBlur(white, (3, 3), rng.uniform(0.3, 0.9))
            strength = float(rng.uniform(0, 6)) * self._per_hu
            change += noise.reshape(3, 1, self.side, -1) * strength
        stack = (stack + grey * change).reshape(-1, self.side)
        if rng.random() < 0.4:
            soft = cv2.GaussianBlur(stack, (3, 3), 0.8)
            stack += float(rng.uniform(-1, 0.7)) * (soft - stack)
        return stack.clip(0, 255).reshape(-1, self.side, self.side)
