"""Synthetic H&E images, half of them with a nest of large, crowded nuclei."""

from pathlib import Path

import cv2
import numpy as np
from imagecodecs import png_encode

from bagwise.synthetic.texture import smooth_noise
from bagwise.synthetic.truth import Truth, draws, write_labels
from bagwise.utils.files import PathLike, write_atomically

# Optical densities in red, green and blue (Ruifrok and Johnston 2001).
_HEMATOXYLIN, _EOSIN = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32)


def write_slides(
    folder: PathLike, count: int, *, seed: int, size: int = 256, first: int = 0
) -> list[Truth]:
    """Write `slide-000.png`, `slide-001.png`, ... of `size` pixels a side."""
    truths = []
    for number, positive, rng in draws(count, seed=seed, first=first):
        image, tumor = draw_slide(rng, has_tumor=positive, size=size)
        truths.append(Truth(f"slide-{number:03d}", tumor[None]))
        write_atomically(
            Path(folder) / f"{truths[-1].id}.png", bytes(png_encode(image, level=1)), durable=False
        )
    return truths


def write_sheet(path: PathLike, truths: list[Truth]) -> None:
    """Write the columns `scan` and `tumor`."""
    write_labels(path, truths, "tumor")


def draw_slide(
    rng: np.random.Generator, *, has_tumor: bool, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A piece of tissue on glass as uint8 `(size, size, 3)`, and the mask of its tumor."""
    y, x = np.mgrid[:size, :size] / size - 0.5
    tissue = np.hypot(x, y) < 0.43 + 0.02 * smooth_noise(rng, size, 6)
    centre = rng.uniform(-0.15, 0.15, 2)
    nest = np.hypot(x - centre[0], y - centre[1]) < rng.uniform(0.15, 0.22)
    tumor = nest & tissue & has_tumor
    nuclei = np.zeros((size, size), np.float32)
    _scatter(rng, nuclei, tissue, pixels_each=rng.uniform(150, 300), radius=2.2)
    _scatter(rng, nuclei, tumor, pixels_each=110, radius=4.5)
    fibres = tissue * (0.55 + 0.12 * smooth_noise(rng, size, max(2, size // 8)))
    stains = cv2.GaussianBlur(np.dstack([nuclei + 0.15 * tissue, fibres]), (0, 0), 0.7)
    density = (stains * rng.uniform(0.75, 1.25, 2)) @ np.stack([_HEMATOXYLIN, _EOSIN])
    image = rng.uniform(238, 250) * np.exp(-density) + rng.normal(0, 2, density.shape)
    return np.clip(image, 0, 255).astype(np.uint8), tumor


def _scatter(
    rng: np.random.Generator,
    nuclei: np.ndarray,
    region: np.ndarray,
    *,
    pixels_each: float,
    radius: float,
) -> None:
    places = np.argwhere(region)
    for row, column in rng.permutation(places)[: int(len(places) / pixels_each)].tolist():
        axes = (2 * radius * rng.uniform(0.7, 1.3, 2)).tolist()
        cv2.ellipse(nuclei, ((column, row), axes, rng.uniform(0, 180)), rng.uniform(1.1, 1.7), -1)
