"""A volume in any axis order, as the slices that its DICOM files would give."""

from typing import NamedTuple

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.geometry import Plane, Turn
from bagwise.io.volumes.voxels import VolumeHeader

_MOST_SCOUT_PLANES = 3


class Layout(NamedTuple):
    """How a file's array lies in the patient. Without a voxel size, the last three are None.

    Attributes:
        axes: The file's axes that count slices, rows and columns, before `turn`.
    """

    shape: tuple[int, int, int]
    axes: tuple[int, int, int]
    head_first: bool
    plane: Plane
    positions: tuple[float, ...] | None = None
    spacing: tuple[float, float] | None = None
    thickness: float | None = None

    @property
    def slices(self) -> int:
        return self.shape[self.axes[0]]

    @property
    def is_scout(self) -> bool:
        """Whether it is a picture from the front or side, so that each slice would be a line."""
        return min(self.shape) <= _MOST_SCOUT_PLANES and min(self.shape) < self.slices

    def arrange(self, voxels: np.ndarray) -> np.ndarray:
        """Flat voxels as `(slices, rows, columns)`."""
        stacked = voxels.reshape(self.shape, order="F").transpose(self.axes)
        return self.plane.turn.apply(stacked[:: -1 if self.head_first else 1])

    def as_stored(self, slices: np.ndarray) -> np.ndarray:
        """`(slices, rows, columns)` along the file's own axes."""
        stacked = self.plane.turn.undo(slices)[:: -1 if self.head_first else 1]
        return stacked.transpose(np.argsort(self.axes))


def layout_of(header: VolumeHeader) -> Layout:
    if any(length != 1 for length in header.shape[3:]):
        raise RefusedScanError(
            f"It is a {len(header.shape)}-D volume of shape {header.shape}, such as a time series. "
            "Save the one 3-D volume that you mean."
        )
    if header.dtype.kind not in "iuf":
        raise RefusedScanError("It holds colour or complex values, so it is not a CT scan.")
    x, y, z = (*header.shape, 1, 1)[:3]
    shape, steps = (x, y, z), np.eye(3) if header.steps is None else header.steps
    if not (
        np.isfinite(np.r_[steps.ravel(), header.origin]).all() and abs(np.linalg.det(steps)) > 1e-9
    ):
        raise RefusedScanError("Its affine gives no voxel size. Convert the scan again.")
    lengths = np.linalg.norm(steps, axis=1)
    up = int(np.argmax(np.abs(steps[:, 2]) / lengths))
    across, down = (axis for axis in range(3) if axis != up)
    limits.check_size(shape[up], shape[down], shape[across])
    directions = (steps / lengths[:, None]).tolist()
    plane = Plane.spanned_by(directions[across], directions[down]) or Plane((0, 0, 1), Turn())
    step = float(plane.height_of(steps[up]))
    layout = Layout(shape, (up, down, across), step < 0, plane)
    if header.steps is None:
        return layout
    positions = np.sort(plane.height_of(list(header.origin)) + step * np.arange(shape[up]))
    rows, columns = (across, down) if plane.turn.transpose else (down, across)
    return layout._replace(
        positions=tuple(positions.tolist()),
        spacing=(float(lengths[rows]), float(lengths[columns])),
        thickness=abs(step),
    )
