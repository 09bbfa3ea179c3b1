"""Synthetic low-dose CT of both thighs, half of them with myeloma.

Every patient's marrow has dense spots of the same kind: one to three if healthy, five to ten if
ill. One spot therefore proves nothing, and only their number tells the classes apart.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from bagwise.synthetic.dicom import write_series
from bagwise.synthetic.truth import Truth, draws, write_labels
from bagwise.utils.files import PathLike, write_atomically

SHAPE = (56, 80, 176)
SPACING = (3.0, 1.5, 1.5)
_HALF_LENGTH = 66.0


@dataclass(frozen=True, eq=False)
class Thighs:
    """Noise-free HU, and the masks of the marrow cavities and of their dense spots."""

    hu: np.ndarray
    marrow: np.ndarray
    spots: np.ndarray


def write_femurs(
    folder: PathLike, count: int, *, seed: int, first: int = 0, masks: PathLike | None = None
) -> list[Truth]:
    """Write `thighs-000`, ... as DICOM, and into `masks` each one's marrow mask as NIfTI."""
    truths = []
    for number, ill, rng in draws(count, seed=seed, first=first):
        shift, tilt = rng.uniform(-6, 6, 3), rng.uniform(-6, 6, 2)
        thighs = draw_thighs(rng, ill=ill, shift=tuple(shift), tilt=tuple(tilt))
        noise = rng.uniform(15, 25) * rng.standard_normal(SHAPE, dtype=np.float32)
        truths.append(Truth(f"thighs-{number:03d}", thighs.spots & ill))
        write_series(
            Path(folder) / truths[-1].id,
            np.rint(thighs.hu + noise),
            key=f"{seed}-{number}-THIGHS",
            spacing=SPACING[1],
            thickness=SPACING[0],
            body_part="WHOLEBODY",
        )
        if masks is not None:
            _write_mask(Path(masks) / f"{truths[-1].id}.nii", thighs.marrow)
    return truths


def write_sheet(path: PathLike, truths: list[Truth]) -> None:
    """Write the columns `scan` and `myeloma`."""
    write_labels(path, truths, "myeloma")


def draw_thighs(
    rng: np.random.Generator,
    *,
    ill: bool,
    shift: tuple[float, ...] = (0, 0, 0),
    tilt: tuple[float, ...] = (0, 0),
) -> Thighs:
    """One patient, whose anatomy depends on `rng` alone.

    Args:
        shift: Millimetres toward the head, the back and the left.
        tilt: Degrees by which each leg leans sideways, and forward.
    """
    hu = np.full(SHAPE, -1000, np.float32)
    marrow, spots = np.zeros(SHAPE, bool), np.zeros(SHAPE, bool)
    count = int(rng.integers(5, 11) if ill else rng.integers(1, 4))
    on_right = int(rng.binomial(count, 0.5))
    level, cavity, cortex = rng.uniform(-75, -35), rng.uniform(8, 10), rng.uniform(4.5, 6.5)
    to_leg = Rotation.from_euler("yz", tilt, degrees=True).as_matrix().tolist()
    half = SHAPE[2] // 2
    axes = [
        (np.arange(length, dtype=np.float32) - (length - 1) / 2) * step - float(moved)
        for length, step, moved in zip((*SHAPE[:2], half), SPACING, shift, strict=True)
    ]
    grid = np.meshgrid(*axes, indexing="ij", sparse=True)
    along, back, left = (row[0] * grid[0] + row[1] * grid[1] + row[2] * grid[2] for row in to_leg)
    back += 4 * (1 - (along / _HALF_LENGTH) ** 2)  # The shaft bows forward.
    radius = np.hypot(back, left)
    flare = cavity * (1 + 0.2 * (along / _HALF_LENGTH) ** 2)
    outside = np.maximum(radius - flare, np.abs(along) - _HALF_LENGTH)
    inside = outside < 0
    points = np.stack([along[inside], back[inside], left[inside]], axis=1)
    for columns, spot_count in ((np.s_[:half], on_right), (np.s_[half:], count - on_right)):
        leg = hu[..., columns]
        leg[radius < 48] = -100
        leg[radius < 39] = 50
        leg[outside < cortex] = 1200
        rise = _spots(rng, points, spot_count, cavity)
        leg[inside] = level + rise
        marrow[..., columns] = inside
        spots[..., columns][inside] = rise > 0
    return Thighs(gaussian_filter(hu, (0.3, 0.5, 0.5), truncate=2.5), marrow, spots)


def _spots(rng: np.random.Generator, points: np.ndarray, count: int, cavity: float) -> np.ndarray:
    """The HU that `count` round spots add at each point of a cavity."""
    rise = np.zeros(len(points), np.float32)
    for _ in range(count):
        angle, reach = rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.6 * cavity)
        centre = [
            rng.uniform(-0.9, 0.9) * _HALF_LENGTH,
            reach * np.cos(angle),
            reach * np.sin(angle),
        ]
        near = np.linalg.norm(points - centre, axis=1) < rng.uniform(4, 6)
        rise[near] = rng.uniform(80, 140)
    return rise


def _write_mask(path: Path, marrow: np.ndarray) -> None:
    import nibabel

    affine = np.diag([-SPACING[2], -SPACING[1], SPACING[0], 1])
    affine[:2, 3] = (np.array(SHAPE[:0:-1]) - 1) / 2 * SPACING[:0:-1]
    write_atomically(
        path, nibabel.Nifti1Image(marrow.T.astype(np.uint8), affine).to_bytes(), durable=False
    )
