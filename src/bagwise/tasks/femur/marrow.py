"""Marrow cavities: finding them, and coordinates that follow the bone and not the scanner."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage

from bagwise.errors import RefusedScanError

SHORTEST_CAVITY = 40.0
_WIDEST_SECTION = 2500.0
_RAY_STEP = 0.5
_END_MARGIN = 5.0


@dataclass(frozen=True, eq=False)
class Voxels:
    """Converts between indices and millimetres toward the head, the back and the left."""

    positions: np.ndarray
    spacing: tuple[float, float]

    def to_millimetres(self, indices: np.ndarray) -> np.ndarray:
        return np.column_stack([self.positions[indices[:, 0]], indices[:, 1:] * self.spacing])

    def slice_at(self, heights: np.ndarray) -> np.ndarray:
        """Fractional slice numbers, from -1 below the scan to its length above it."""
        known = np.pad(self.positions, 1, mode="reflect", reflect_type="odd")
        return np.interp(heights, known, np.arange(-1, len(known) - 1))

    def sample(self, volume: np.ndarray, points: np.ndarray, *, beyond: str) -> np.ndarray:
        """Interpolate at `(..., 3)` millimetres; `beyond` is SciPy's mode past the edge."""
        height, back, left = np.moveaxis(points, -1, 0)
        indices = [self.slice_at(height), back / self.spacing[0], left / self.spacing[1]]
        return ndimage.map_coordinates(volume, indices, np.float32, order=1, mode=beyond)


def enclosed_by_bone(hu: np.ndarray, spacing: tuple[float, float], bone_level: float) -> np.ndarray:
    """The holes in each slice's bone, with any islands in them, unless they are wide or air."""
    holes = np.zeros(hu.shape, np.uint8)
    for image, found in zip(hu, holes, strict=True):
        bone = (image >= bone_level).view(np.uint8)
        outlines, family = cv2.findContours(bone, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for outline, (*_, parent) in zip(outlines, family[0] if outlines else [], strict=True):
            if parent >= 0 and cv2.contourArea(outline) * np.prod(spacing) < _WIDEST_SECTION:
                # A hole's outline runs through the bone around it.
                cv2.drawContours(found, [outline], 0, 1, cv2.FILLED)
                cv2.drawContours(found, [outline], 0, 0, 1)
        found[image < -400] = 0
    return holes.view(bool)


def long_parts(mask: np.ndarray, voxels: Voxels) -> list[np.ndarray]:
    """The `(voxels, 3)` indices of each long, large part, from the patient's right to left."""
    spans = [np.flatnonzero(mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if not len(spans[0]):
        return []
    box = mask[tuple(slice(span[0], span[-1] + 1) for span in spans)]
    labels, _ = ndimage.label(box, np.ones((3, 3, 3)))
    corner = [span[0] for span in spans]
    parts = [
        np.column_stack(at) + corner
        for at in ndimage.value_indices(labels, ignore_value=0).values()
    ]
    parts = [part for part in parts if np.ptp(voxels.positions[part[:, 0]]) >= SHORTEST_CAVITY]
    large = [part for part in parts if len(part) >= max(map(len, parts)) / 4]
    return sorted(large, key=lambda part: part[:, 2].mean())


class Cavity:
    """One cavity, in the coordinates l, t and φ.

    l runs from 0 at the knee's end to 1 at the hip's, along the long axis. t is the share of the
    section's area that lies nearer to the curved centre line: 0 there, and 1 at `margin`
    millimetres from the wall. φ is 0 at the front and a quarter turn at the outer side.
    """

    def __init__(self, indices: np.ndarray, voxels: Voxels, *, left: bool, margin: float) -> None:
        self.indices, self.left = indices, left
        self._voxels, self._margin = voxels, margin
        # The mask is kept for the cavity's rows and columns only, and `_corner` is their origin.
        first = indices.min(axis=0) * [0, 1, 1]
        self._corner = first * [0, *voxels.spacing]
        self._mask = np.zeros((indices - first).max(axis=0) + 1, np.uint8)
        self._mask[tuple((indices - first).T)] = 1
        points = voxels.to_millimetres(indices)
        self._origin = points.mean(axis=0)
        self._frame = _frame(points, left)
        along, *across = self._frame @ (points - self._origin).T
        self._bends = [Polynomial.fit(along, offsets, 2) for offsets in across]
        self._reach = 1.5 * np.hypot(*(across - self._centre(along))).max()
        steps = np.arange(along.min() - _END_MARGIN, along.max() + _END_MARGIN, _RAY_STEP)
        inside = steps[self._inside(self._point(steps, np.zeros(1), np.zeros(1))) > 0.5]
        if len(inside) * _RAY_STEP < SHORTEST_CAVITY / 2:
            raise RefusedScanError("A marrow cavity is not a solid tube. Give or correct its mask.")
        self._start, self._end = inside[0] + _END_MARGIN, inside[-1] - _END_MARGIN

    def points(self, length: np.ndarray, t: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """Millimetres `(l, t, φ, 3)` in the scan, for every combination of the coordinates."""
        along = (self._start + length * (self._end - self._start))[:, None]
        radius = self._wall(along, phi)[:, None] * np.sqrt(t)[:, None]
        return self._point(along[:, None], radius, phi)

    def coordinates(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """l, t and φ of voxels. l and t leave [0, 1] in the margins."""
        along, *across = self._frame @ (self._voxels.to_millimetres(indices) - self._origin).T
        front, side = across - self._centre(along)
        phi = np.arctan2(side, front)
        t = (np.hypot(front, side) / self._wall(along, phi)) ** 2
        return (along - self._start) / (self._end - self._start), t, phi

    def _centre(self, along: np.ndarray) -> np.ndarray:
        return np.array([bend(along) for bend in self._bends])

    def _point(self, along: np.ndarray, radius: np.ndarray, phi: np.ndarray) -> np.ndarray:
        front, side = self._centre(along)
        local = np.broadcast_arrays(
            along, front + radius * np.cos(phi), side + radius * np.sin(phi)
        )
        return self._origin + np.stack(local, axis=-1) @ self._frame

    def _inside(self, points: np.ndarray) -> np.ndarray:
        return self._voxels.sample(self._mask, points - self._corner, beyond="grid-constant")

    def _wall(self, along: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """How far a ray from the centre line stays in the mask, less the margin."""
        radii = np.arange(_RAY_STEP / 2, self._reach, _RAY_STEP)
        inside = self._inside(self._point(along[..., None], radii, phi[..., None]))
        length = np.minimum.accumulate(inside, axis=-1).sum(axis=-1) * _RAY_STEP
        return np.maximum(length - self._margin, _RAY_STEP)


def _frame(points: np.ndarray, left: bool) -> np.ndarray:
    """Unit vectors as rows: up the long axis, to the front, and to the outer side."""
    axis = np.linalg.eigh(np.cov(points.T)).eigenvectors[:, -1]
    if abs(axis[0]) < np.cos(np.radians(45)):
        raise RefusedScanError("A marrow cavity lies along the slices. Give axial slices.")
    axis *= np.sign(axis[0])
    front = axis * axis[1] - [0, 1, 0]
    front /= np.linalg.norm(front)
    return np.array([axis, front, np.cross(front, axis) * (1 if left else -1)])
