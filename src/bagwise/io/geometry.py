"""One orientation for every format. Directions are DICOM's: x left, y back, z head."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Turn(NamedTuple):
    """What brings stored slices to rows from front to back, and columns from right to left."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def apply(self, images: np.ndarray) -> np.ndarray:
        """A view of `(..., rows, columns)`."""
        turned = images.swapaxes(-1, -2) if self.transpose else images
        return turned[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def undo(self, images: np.ndarray) -> np.ndarray:
        """A view of turned `(..., rows, columns)` as they were stored."""
        flipped = self._replace(transpose=False).apply(images)
        return Turn(self.transpose).apply(flipped)


class Grid(NamedTuple):
    """Voxels as a file stores them, and where they lie.

    Attributes:
        steps: `(3, 3)`: the step along each axis in millimetres. None if the source gives none.
        origin: The middle of the first voxel.
    """

    voxels: np.ndarray
    steps: np.ndarray | None = None
    origin: Sequence[float] | np.ndarray = (0, 0, 0)


class Plane(NamedTuple):
    """The plane of a slice.

    Attributes:
        normal: A unit vector that points towards the head.
    """

    normal: tuple[float, float, float]
    turn: Turn

    @classmethod
    def spanned_by(cls, across: Sequence[float], down: Sequence[float]) -> "Plane | None":
        """From the directions in which the column and the row number grow; None if degenerate."""
        (a, b, c), (d, e, f) = across, down
        x, y, z = b * f - c * e, c * d - a * f, a * e - b * d
        length = (x * x + y * y + z * z) ** 0.5 * (1 if z >= 0 else -1)
        if not abs(length) > 1e-6:
            return None
        transpose = abs(a * e) < abs(b * d)
        if transpose:
            across, down = down, across
        turn = Turn(bool(transpose), bool(down[1] < 0), bool(across[0] < 0))
        return cls((x / length, y / length, z / length), turn)

    @property
    def name(self) -> str:
        sizes = [abs(part) for part in self.normal]
        return ("sagittal", "coronal", "axial")[sizes.index(max(sizes))]

    @property
    def tilt(self) -> float:
        """Degrees from a plane at right angles to the table."""
        return round(float(np.degrees(np.arccos(min(1.0, self.normal[2])))), 1)

    def height_of(self, point: Sequence[float]) -> float:
        x, y, z = self.normal
        return x * point[0] + y * point[1] + z * point[2]
