"""The `patches` task: a CT volume is a bag of cubes of a size given in millimetres."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.scan import Scan
from bagwise.tasks.base import Instances, middle_slices
from bagwise.tasks.ct import Millimetres, Slices
from bagwise.tasks.grid import covering_starts, has_voxel_size

_FEWEST_VOXELS = 8
_MOST_VOXELS = 2**30


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Cubes(Instances):
    """The pictures are the slices, or slabs of thin ones.

    Attributes:
        picture_spans: As `spans`, for the pictures.
        corners: `(instances, 2)`: each patch's first row and column, in a slice `side` voxels wide.
    """

    picture_spans: np.ndarray
    corners: np.ndarray
    side: int

    def picture_slices(self) -> np.ndarray:
        return middle_slices(self.picture_spans)

    def picture_scores(self, scores: np.ndarray) -> np.ndarray:
        return self.overlays(scores, None).max(axis=(1, 2))

    def overlays(self, scores: np.ndarray, heatmaps: np.ndarray | None) -> np.ndarray:
        """The best score of the patches that hold each voxel."""
        painted = np.zeros((len(self.pictures), self.side, self.side), np.float32)
        shown, size = np.searchsorted(self.picture_slices(), self.spans), self.data.shape[-1]
        for patch in np.argsort(scores):
            (first, last), (row, column) = shown[patch], self.corners[patch]
            painted[first:last, row : row + size, column : column + size] = scores[patch]
        return painted


class Patches(Slices):
    """Slices are framed and windowed as in `ct`. Patches that are all black are dropped.

    Attributes:
        patch_size: A patch's side in millimetres.
        voxel_size: A voxel's width in millimetres. Its height is `slice_thickness`, or less
            where a patch would have under 8 layers.
        overlap: The least share of its side that a patch has in common with its neighbour.
    """

    name: ClassVar[str] = "patches"
    instance_kind: ClassVar[Literal["volume"]] = "volume"  # type: ignore[assignment]
    instance_noun: ClassVar[str] = "patch"
    picture_noun: ClassVar[str] = "slice"
    augmentation: ClassVar[frozenset[str]] = frozenset({"flip", "turn"})
    default_settings: ClassVar = {"learning_rate": 0.003, "epochs": 30}
    default_encoder: ClassVar[str] = "density"
    preview_settings: ClassVar = {}

    image_size: Annotated[int, Field(ge=16, le=2048)] = 256
    patch_size: Millimetres = 40.0
    voxel_size: Annotated[float, Field(ge=0.2, le=20)] = 2.5
    overlap: Annotated[float, Field(ge=0, le=0.75)] = 0.25

    @classmethod
    def rejection_reason(cls, scan: Scan) -> str | None:
        if not has_voxel_size(scan):
            return "Patches need a DICOM or NIfTI volume with its voxel size. Use --task ct."
        return None

    def transform(self, scan: Scan) -> Cubes:
        if reason := self.header_refusal(scan):
            raise RefusedScanError(reason)
        if self.field_of_view is None:
            scan.read()
            return self.fit([scan]).transform(scan)
        if self.patch_size > self.field_of_view:
            raise BagwiseError(
                f"A patch of {self.patch_size:g} mm is wider than the field of view of "
                f"{self.field_of_view:g} mm. Choose a smaller patch_size."
            )
        depth, size = (
            max(_FEWEST_VOXELS, round(self.patch_size / step))
            for step in (self.slice_thickness, self.voxel_size)
        )
        layer, voxel = self.patch_size / depth, self.patch_size / size
        side = max(size, round(self.field_of_view / voxel))
        positions = np.array(scan.positions)
        count = max(depth, round(np.ptp(positions) / layer) + 1)
        if count * side**2 / (1 - self.overlap) ** 3 > _MOST_VOXELS:
            raise RefusedScanError("Its patches would take over 1 GB a window. Raise voxel_size.")
        heights = (positions[0] + positions[-1]) / 2 + layer * (np.arange(count) - (count - 1) / 2)
        slabs = super().transform(scan)
        centres = positions[slabs.spans - [0, 1]].mean(axis=1)
        places = np.interp(heights, centres, np.arange(len(centres)))
        volume = _resampled(slabs.data, places, side)
        across = covering_starts(side, size, self.overlap)
        starts = np.array(
            list(product(covering_starts(count, depth, self.overlap), across, across))
        )
        cubes = np.lib.stride_tricks.sliding_window_view(volume, (depth, size, size), (0, 1, 2))
        data = cubes[tuple(starts.T)]
        filled = data.any(axis=(1, 2, 3, 4))
        if not filled.any():
            raise RefusedScanError("It is all black in the model's windows.")
        first, corners = starts[filled, 0], starts[filled, 1:]
        lowest, highest = np.rint(places[[first, first + depth - 1]]).astype(int)
        y, x = ((corners + size / 2) * self.field_of_view / side - self.field_of_view / 2).T
        z = heights[first] + layer * (depth - 1) / 2 - positions[0]
        return Cubes(
            data=data[filled],
            spans=np.column_stack([slabs.spans[lowest, 0], slabs.spans[highest, 1]]),
            pictures=slabs.pictures,
            coordinates={"x_mm": x.round(1), "y_mm": y.round(1), "z_mm": z.round(1)},
            repairs=slabs.repairs,
            picture_spans=slabs.spans,
            corners=corners,
            side=side,
        )


def _resampled(slabs: np.ndarray, places: np.ndarray, side: int) -> np.ndarray:
    """`(places, side, side, channels)`, interpolated between the slabs at fractional places."""
    small = [
        cv2.resize(slab.transpose(1, 2, 0), (side, side), interpolation=cv2.INTER_AREA)
        for slab in slabs
    ]
    layers = [
        cv2.addWeighted(small[int(at)], 1 - at % 1, small[int(np.ceil(at))], at % 1, 0)
        for at in places.tolist()
    ]
    return np.reshape(layers, (len(places), side, side, -1))
