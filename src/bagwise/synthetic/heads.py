"""Synthetic head CT studies, half of them with a bleed.

Blood is 20-50 HU above the brain. So are scalp muscle, the falx, the venous sinus and the rims of
the skull and of calcifications, and the brain's own level varies, so no threshold finds it.
"""

from pathlib import Path

import cv2
import numpy as np

from bagwise.synthetic.dicom import write_series
from bagwise.synthetic.texture import smooth_noise
from bagwise.synthetic.truth import Truth, draws, write_labels, write_slice_labels
from bagwise.utils.files import PathLike

FIELD_OF_VIEW = 240.0
THICKNESS = 5.0
_AIR, _FAT, _FLUID = -1000, -70, 6
_GREY = 4  # Grey matter is this far above the brain's level, and white matter this far below.


def write_studies(
    folder: PathLike,
    count: int,
    *,
    seed: int,
    size: int = 256,
    slices: int | tuple[int, int] = (12, 16),
    first: int = 0,
) -> list[Truth]:
    """Write `study-000`, `study-001`, ... as DICOM, the same bytes for the same seed.

    Args:
        size: Pixels a side, over 240 mm.
        slices: The number of 5 mm slices, or the least and the most. From three on, they span
            the whole head, which is flattened to fit if they are fewer than about 28.
        first: The number of the first study, to go on with other patients.
    """
    least, most = (slices, slices) if isinstance(slices, int) else slices
    truths = []
    for number, positive, rng in draws(count, seed=seed, first=first):
        depth = int(rng.integers(least, most + 1))
        hu, bleed = draw_head(rng, bleeds=positive, size=size, slices=depth)
        truths.append(Truth(f"study-{number:03d}", bleed))
        write_series(
            Path(folder) / truths[-1].id,
            hu,
            key=f"{seed}-{number}",
            spacing=FIELD_OF_VIEW / size,
            thickness=THICKNESS,
            body_part="HEAD",
        )
    return truths


def write_sheets(folder: PathLike, truths: list[Truth]) -> None:
    """Write `labels.csv` (scan, hemorrhage) and `slice_labels.csv` (scan, slice, hemorrhage)."""
    write_labels(Path(folder) / "labels.csv", truths, "hemorrhage")
    write_slice_labels(Path(folder) / "slice_labels.csv", truths, "hemorrhage")


def draw_head(
    rng: np.random.Generator, *, bleeds: bool, size: int, slices: int
) -> tuple[np.ndarray, np.ndarray]:
    """One head in HU as int16 `(slices, size, size)`, and the mask of its bleed."""
    head = _Head(rng, size)
    heights = np.linspace(-1, 1, slices) * (slices > 2) * rng.uniform(0.92, 0.95) * head.half_height
    bleed = _Bleed(rng, head, heights) if bleeds else None
    noise = rng.uniform(3, 5.5)
    blur = max(0.6 * size / FIELD_OF_VIEW, 0.3)
    hu = np.empty((slices, size, size), np.int16)
    mask = np.zeros(hu.shape, bool)
    for number, height in enumerate(heights.tolist()):
        depth = head.depth(height)
        image = head.brain(rng, height, depth)
        if bleed and number in bleed.extents:
            mask[number] = bleed.section(rng, depth, bleed.extents[number])
            image[mask[number]] = bleed.level
        head.cover(image, height, depth)
        image = cv2.GaussianBlur(image, (0, 0), blur)
        hu[number] = np.rint(image + noise * rng.standard_normal(image.shape, dtype=np.float32))
    return hu, mask


class _Head:
    """One patient's anatomy, in millimetres: `x` to the left and `y` to the back of the centre."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        axis = (np.arange(size, dtype=np.float32) - (size - 1) / 2) * (FIELD_OF_VIEW / size)
        across, down = np.meshgrid(axis + rng.uniform(-10, 10), axis + rng.uniform(-8, 8))
        turn = rng.uniform(-0.2, 0.2)
        cos, sin = float(np.cos(turn)), float(np.sin(turn))
        self.x, self.y = cos * across + sin * down, cos * down - sin * across
        scale = rng.uniform(0.9, 1.08)
        self.half_width = scale * rng.uniform(60, 68)
        self.half_length = scale * rng.uniform(77, 85)
        self.half_height = scale * rng.uniform(72, 80)
        forehead_narrowing = 1 + 0.07 * self.y / self.half_length
        self.radius = np.hypot(
            self.x / (self.half_width * forehead_narrowing), self.y / self.half_length
        )
        self.skull = rng.uniform(4.5, 8) + 0.6 * smooth_noise(rng, size, 8)
        self.bone, self.muscle = rng.uniform(900, 1400), rng.uniform(45, 75)
        self.scalp = rng.uniform(2, 5.5)
        self.level = rng.uniform(25, 41)
        self.falx = self.level + rng.uniform(10, 28)
        self.ventricle = rng.uniform(4, 9)
        self.calcifications = self._calcifications(rng)

    def _calcifications(self, rng: np.random.Generator) -> list[list[float]]:
        """x, y, height, radius and HU: choroid plexuses, the pineal gland, and a few anywhere."""
        places = [(-17, 24, 5), (17, 24, 5), (0, 18, -8), *rng.uniform(-35, 35, (3, 3))]
        spots = [[*place, rng.uniform(1.5, 3.5), rng.uniform(90, 350)] for place in places]
        return [spot for spot in spots if rng.random() < 0.65]

    def section(self, height: float) -> float:
        """The size of the skull's section at this height, as a share of the widest."""
        return float(np.sqrt(max(1 - (height / self.half_height) ** 2, 0.02)))

    def depth(self, height: float) -> np.ndarray:
        """About how far each pixel lies inside the skull; negative outside it."""
        return (self.section(height) - self.radius) * (self.half_width + self.half_length) / 2

    def brain(self, rng: np.random.Generator, height: float, depth: np.ndarray) -> np.ndarray:
        folds = smooth_noise(rng, len(depth), 30)
        grey = np.clip((13 + 6 * folds - depth) / 3, -1, 1)
        image = self.level + _GREY * grey + smooth_noise(rng, len(depth), 10)
        image[(depth < 1.2) | ((np.abs(folds) < 0.1) & (depth < 11))] = _FLUID + 6
        side = np.abs(self.x)
        if (opening := 1 - ((height - 8) / 22) ** 2) > 0:
            off_centre = (side - 4 - self.ventricle - self.y**2 / 130) / self.ventricle
            image[off_centre**2 + (self.y / 33) ** 2 < opening] = _FLUID
        image[(side < 0.9) & ((depth < 35) | (height > 25))] = self.falx
        image[(self.y > 0) & (side + depth < 7)] = self.falx + 5
        for x, y, z, radius, level in self.calcifications:
            if abs(z - height) < 0.7 * THICKNESS:
                image[(self.x - x) ** 2 + (self.y - y) ** 2 < radius**2] = level
        return image

    def cover(self, image: np.ndarray, height: float, depth: np.ndarray) -> None:
        """Lay skull, muscle, fat, skin and air around the brain."""
        image[depth < 0] = self.bone
        outside = -depth - self.skull
        muscle = self.scalp * float(np.interp(height, [-30, 40], [1.5, 0.6]))
        layers = {0: self.muscle, muscle: _FAT, muscle + 2.5: 30, muscle + 4: _AIR}
        for start, level in layers.items():
            image[outside > start] = level


class _Bleed:
    """A lens along the skull or a blob in the brain, on two to five slices."""

    def __init__(self, rng: np.random.Generator, head: _Head, heights: np.ndarray) -> None:
        self.head = head
        self.level = head.level - _GREY + rng.uniform(25, 48)
        self.is_lens = rng.random() < 0.5
        self.size = rng.uniform(9, 17)
        usable = np.flatnonzero(np.abs(heights) < 50)
        count = min(int(rng.integers(2, 6)), max(1, len(usable) // 2))
        start = int(rng.choice(usable[: len(usable) - count + 1]))
        taper = 1 - 0.3 * np.linspace(-1, 1, count) ** 2
        self.extents = dict(enumerate((taper / taper.max()).tolist(), start))
        self.angle = rng.uniform(-1.1, 1.1) + np.pi * rng.integers(2)
        self.reach = rng.uniform(0.35, 0.65) * head.section(heights[start + count // 2])

    def section(self, rng: np.random.Generator, depth: np.ndarray, extent: float) -> np.ndarray:
        head, size = self.head, self.size * extent
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        if self.is_lens:
            away = np.arctan2(cos * head.y - sin * head.x, cos * head.x + sin * head.y)
            return (depth > 0) & (depth < 0.85 * size * (1 - (away / (0.55 * extent)) ** 2))
        x, y = self.reach * head.half_width * cos, self.reach * head.half_length * sin
        outline = size * (1 + 0.15 * smooth_noise(rng, len(depth), 20))
        return (depth > 0) & (np.hypot(head.x - x, head.y - y) < outline)
