"""Random crops of three neighbouring slices, as they are or with something painted in."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from bagwise.io.window import Window
from bagwise.tasks.hemorrhage.cranium import reference_channel
from bagwise.tasks.hemorrhage.simulation import mimics
from bagwise.tasks.hemorrhage.simulation.anatomy import Anatomy
from bagwise.tasks.hemorrhage.simulation.bleeds import BLEEDS
from bagwise.tasks.hemorrhage.simulation.canvas import Canvas, Painter, blur

CROP_SIDE = 64

_BRAIN_HU = 34
# To show, blood must change a pixel, differ from the brain, and lie clear of the skull's edge.
_VISIBLE_CHANGE_HU, _VISIBLE_CONTRAST_HU, _VISIBLE_DEPTH = 8, 10, 2.5
# Nearer to the skull, white blood would pass for a part of it.
_DEPTH_IF_WHITE = 10
_PIXELS = np.dstack([*np.indices((CROP_SIDE,) * 2)[::-1], np.ones((CROP_SIDE,) * 2)]).astype("f4")


def with_neighbours(slices: np.ndarray) -> np.ndarray:
    """`(slices, 3 · channels, ...)`: each slice between the ones below and above it."""
    # Channels last in memory, as the convolutions of each of an ensemble's networks want them.
    padded = np.concatenate([slices[:1], slices, slices[-1:]])
    shifted = (padded[:-2], slices, padded[2:])
    planes = [stack[:, channel] for stack in shifted for channel in range(slices.shape[1])]
    return np.moveaxis(np.stack(planes, axis=-1), -1, 1)


def _neighbours(index: int, count: int) -> np.ndarray:
    return np.array([max(index - 1, 0), index, min(index + 1, count - 1)])


class Crop(NamedTuple):
    """`image` is float32 `(3 · channels, side, side)` in [0, 255]; `blood` marks painted pixels."""

    image: np.ndarray
    blood: np.ndarray | None = None
    subtype: str | None = None


class CropSampler:
    """Takes crops from one scan's uint8 `(slices, channels, rows, columns)`.

    Every crop is varied as patients and scanners vary, whether or not it is painted, so that no
    variation tells of blood. With `simulate` off, atrophy and artefacts are left out.
    """

    def __init__(
        self, slices: np.ndarray, windows: tuple[Window, ...], *, simulate: bool = True
    ) -> None:
        self.slices, self.simulate = slices, simulate
        self._reference = reference_channel(windows)
        self._anatomy = Anatomy(slices[:, self._reference], windows[self._reference])
        ranges = np.array([(window.low, window.high) for window in windows], np.float32)
        self._low, self._high = ranges.T[..., None, None]

    def around(self, place: np.ndarray, rng: np.random.Generator) -> Crop:
        """Around a slice, row and column."""
        return Crop(self._finish(*self._view(place, rng)))

    def anywhere(self, rng: np.random.Generator) -> Crop:
        """Around some tissue or bone, inside the skull or not."""
        places = rng.integers(self.slices[:, 0].shape, size=(16, 3))
        lit = self.slices[places[:, 0], self._reference, places[:, 1], places[:, 2]] > 2
        return self.around(places[lit.argmax()], rng)

    def with_mimic(self, rng: np.random.Generator) -> Crop:
        return self.painted(_choose(mimics.MIMICS, rng), rng) or self.anywhere(rng)

    def with_bleed(self, rng: np.random.Generator) -> Crop:
        """`blood` is None if no attempt showed, as where no cavity was found."""
        attempts = (self.painted(_choose(BLEEDS, rng), rng) for _ in range(4))
        return next(filter(None, attempts), None) or self.anywhere(rng)

    def painted(self, painter: Painter, rng: np.random.Generator) -> Crop | None:
        """None if this head has no site for the painter, or if its bleed does not show."""
        sites = self._anatomy.sites.get(painter.site)
        if sites is None:
            return None
        place = np.unravel_index(sites[rng.integers(len(sites))], self._landmarks.shape)
        hu, canvas = self._view(np.array(place), rng)
        change, cover = painter.paint(canvas)
        if canvas.chance(0.7):
            # A scanner draws no edge as sharply as a painter does.
            change = blur(change.astype(np.float32), canvas.uniform(0.4, 1.6))
        if cover is None:
            return Crop(self._finish(hu + change[:, None], canvas))
        if canvas.chance(0.3):
            change = np.minimum(change, change * canvas.uniform(0.6, 1))
        blood = cover[1] > 0.5
        if (blood & self._shows(change[1], canvas)).sum() < painter.fewest_pixels:
            return None
        if painter.site in ("rim", "vault") and canvas.chance(0.25):
            change = change + mimics.scalp_swelling(canvas).change
        return Crop(self._finish(hu + change[:, None], canvas), blood, painter.subtype)

    def _shows(self, change: np.ndarray, canvas: Canvas) -> np.ndarray:
        """Blood that nobody could see would teach a network to suspect every place like it."""
        is_grey = canvas.hu[1] + change < self._high[self._reference] - 6
        return (
            (is_grey | (canvas.depth[1] > _DEPTH_IF_WHITE))
            & (np.abs(change) > _VISIBLE_CHANGE_HU)
            & (np.abs(canvas.smooth[1] + change - canvas.brain) > _VISIBLE_CONTRAST_HU)
            & (canvas.depth[1] > _VISIBLE_DEPTH)
        )

    @cached_property
    def _landmarks(self) -> np.ndarray:
        """1 in the cavity and 2 on its midline, so that one warp moves both."""
        return self._anatomy.cavity + self._anatomy.midline

    def _view(self, place: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Canvas]:
        """`(3, channels, side, side)` HU around a place, as another patient's might look."""
        anchor = CROP_SIDE * rng.uniform(0.3, 0.7, 2)
        grid, levels = _random_grid(place[1:], anchor, rng), _neighbours(place[0], len(self.slices))
        how = cv2.INTER_CUBIC if rng.random() < 0.5 else cv2.INTER_LINEAR
        grey = [[_warp(image, grid, how) for image in self.slices[level]] for level in levels]
        hu = self._low + np.array(grey, np.float32) * ((self._high - self._low) / 255)
        # Most scanners show the brain darker, and with more contrast, than CT-ICH's does.
        gain, shift = float(rng.uniform(-0.35, 0.5)), float(rng.uniform(-10, 4))
        hu += self._unclipped(hu) * ((hu - _BRAIN_HU) * gain + shift)
        marks = np.array([_warp(self._landmarks[at], grid, cv2.INTER_NEAREST) for at in levels])
        cavity, midline = (marks > 0).view(np.uint8), (marks > 1).view(np.uint8)
        canvas = Canvas(hu[:, self._reference], cavity, midline, anchor, rng)
        if self.simulate and canvas.chance(0.25):
            hu = hu + mimics.atrophy(canvas).change[:, None]
            canvas = replace(canvas, hu=hu[:, self._reference])
        return hu, canvas

    def _finish(self, hu: np.ndarray, canvas: Canvas) -> np.ndarray:
        """Add what the scanner adds to blood and brain alike, and window the result."""
        if self.simulate and canvas.chance(0.25):
            hu = hu + mimics.artefacts(canvas).change[:, None]
        if self.simulate and canvas.chance(0.5):
            hu = hu + mimics.bone_glow(canvas).change[:, None]
        hu = hu.clip(self._low, self._high).astype(np.float32, copy=False)
        # A slice on its own is its own neighbour, and so are the first and the last.
        if canvas.chance(0.5):
            hu = hu[1:2]
        elif canvas.chance(0.1):
            hu[2 * canvas.chance(0.5)] = hu[1]
        change = (hu - _BRAIN_HU) * canvas.uniform(-0.08, 0.08) + canvas.uniform(-2, 2)
        if canvas.chance(0.5):
            white = canvas.rng.standard_normal((len(hu) * CROP_SIDE, CROP_SIDE), dtype=np.float32)
            noise = cv2.GaussianBlur(white, (3, 3), canvas.uniform(0.3, 0.9))
            change += noise.reshape(-1, 1, CROP_SIDE, CROP_SIDE) * canvas.uniform(0, 6)
        hu += self._unclipped(hu) * change
        grey = ((hu - self._low) * (255 / (self._high - self._low))).reshape(
            -1, CROP_SIDE, CROP_SIDE
        )
        if canvas.chance(0.4):
            soft = np.array([cv2.GaussianBlur(image, (3, 3), 0.8) for image in grey])
            grey += canvas.uniform(-1, 0.9) * (soft - grey)
        if canvas.chance(0.2):
            grey = blur(grey, canvas.uniform(0.6, 1.3))
        return np.tile(grey.clip(0, 255), (3 // len(hu), 1, 1))

    def _unclipped(self, hu: np.ndarray) -> np.ndarray:
        """0 at a window's ends, where the true value is unknown, and 1 well inside it."""
        return (np.minimum(hu - self._low, self._high - hu) / 10).clip(0, 1)


def _choose(painters: Sequence[Painter], rng: np.random.Generator) -> Painter:
    shares = np.cumsum([painter.share for painter in painters])
    return painters[shares.searchsorted(rng.random() * shares[-1])]


def _random_grid(source: np.ndarray, anchor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each crop pixel's x and y in the slice: turned, zoomed, flipped and bent about the anchor."""
    widest_turn = np.pi if rng.random() < 0.3 else 0.5
    angle, zoom = widest_turn * rng.uniform(-1, 1), np.exp(rng.uniform(-0.3, 0.25))
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    stretch = [1 if rng.random() < 0.5 else -1, rng.uniform(0.92, 1.08)]
    linear = np.array([[cos, -sin], [sin, cos]]) * stretch
    affine = np.column_stack([linear, source[::-1] - linear @ anchor[::-1]]).astype(np.float32)
    bends = rng.standard_normal((5, 5, 2), dtype=np.float32) * float(rng.uniform(0, 3))
    return _PIXELS @ affine.T + cv2.resize(bends, (CROP_SIDE,) * 2, interpolation=cv2.INTER_CUBIC)


def _warp(image: np.ndarray, grid: np.ndarray, how: int) -> np.ndarray:
    return cv2.remap(image, grid, None, how)
