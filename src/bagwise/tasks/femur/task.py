"""Myeloma in CT of the thighs: both marrow cavities are one bag of segments (Hering 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from bagwise.errors import RefusedScanError
from bagwise.io.masks import MaskedScan
from bagwise.io.scan import Scan
from bagwise.io.window import Window
from bagwise.tasks.base import Instances, Task
from bagwise.tasks.ct import apply_window
from bagwise.tasks.femur.marrow import SHORTEST_CAVITY, Cavity, Voxels, enclosed_by_bone, long_parts
from bagwise.tasks.grid import has_voxel_size

HISTOGRAM_EDGES = np.arange(-90, 91, 30)
"""In HU, from fatty to cellular marrow. The first and last of the eight bins are open."""

_SAMPLES = (12, 4, 8)  # In a segment, along l, t and φ.
_SHOWN = Window(25, 450)
_SURROUNDINGS = 25.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Segments(Instances):
    """The pictures are the slices through the middles of the segments.

    Attributes:
        slices: The slice of each picture.
        regions: Like `pictures`: the segment at each pixel, or -1.
    """

    slices: np.ndarray
    regions: np.ndarray

    def picture_scores(self, scores: np.ndarray) -> np.ndarray:
        return self.overlays(scores, None).max(axis=(1, 2))

    def picture_slices(self) -> np.ndarray:
        return self.slices

    def overlays(self, scores: np.ndarray, heatmaps: np.ndarray | None) -> np.ndarray:
        return np.append(scores, 0).astype(np.float32)[self.regions]


class Femur(Task):
    """An instance is [l, t, φ, mean, SD, histogram], with `marrow.Cavity`'s coordinates.

    Attributes:
        levels, rings, sectors: Into how many equal parts l, t and φ are cut.
        margin: Millimetres next to the cortex that are left out, because it blurs into them.
        bone_level: Without masks, a cavity is what HU from this level on enclose.
        femurs: How many each scan shows. A scan with fewer would have fewer dense segments.
        needs_masks: Refuse a scan without a mask, whose cavity would be found in another way.
            Unset, it is true if the training scans have masks.
    """

    name = "femur"
    instance_kind = "features"
    default_model = "mil-forest"
    default_settings: ClassVar = {"zeta": "optimize"}
    instance_noun: ClassVar[str] = "segment"
    picture_noun: ClassVar[str] = "slice"
    uses_masks: ClassVar[bool] = True

    levels: Annotated[int, Field(ge=1, le=64)] = 12
    rings: Annotated[int, Field(ge=1, le=8)] = 2
    sectors: Annotated[int, Field(ge=1, le=16)] = 4
    margin: Annotated[float, Field(ge=0, le=10)] = 2.0
    bone_level: Annotated[float, Field(ge=100, le=2000)] = 400.0
    femurs: Annotated[int, Field(ge=1, le=2)] = 2
    needs_masks: bool | None = None

    def fit(self, scans: Sequence[Scan]) -> Self:
        if self.needs_masks is not None:
            return self
        has_masks = any(isinstance(scan, MaskedScan) for scan in scans)
        return self.model_copy(update={"needs_masks": has_masks})

    @classmethod
    def rejection_reason(cls, scan: Scan) -> str | None:
        if not has_voxel_size(scan):
            return "The femur task needs a DICOM or NIfTI volume with its voxel size."
        return None

    def transform(self, scan: Scan) -> Segments:
        if reason := self.header_refusal(scan):
            raise RefusedScanError(reason)
        assert scan.spacing is not None
        volume = scan.read()
        if not volume.in_hu or (volume.window and not volume.window.covers(Window(0, 180))):
            raise RefusedScanError("Its values are not Hounsfield units. Give the original CT.")
        hu, voxels = volume.pixels, Voxels(np.array(scan.positions), scan.spacing)
        cavities = self._cavities(scan, hu, voxels)
        points = np.concatenate([self._sample_points(cavity) for cavity in cavities])
        values = voxels.sample(hu, points, beyond="nearest")
        places = np.tile(self._places(), (len(cavities), 1))
        covered = np.rint(voxels.slice_at(points[..., 0])).astype(int).clip(0, len(hu) - 1)
        middles = np.median(covered.reshape(len(cavities) * self.levels, -1), axis=1)
        slices = np.unique(middles.astype(int))
        box = _box_around(cavities, scan.spacing)
        row, column = (points[..., 1:].mean(axis=1) / scan.spacing).round().astype(int).T
        sides = ["left" if cavity.left else "right" for cavity in cavities]
        return Segments(
            data=np.column_stack([places, intensity_features(values)]).astype(np.float32),
            spans=np.column_stack([covered.min(axis=1), covered.max(axis=1) + 1]),
            pictures=np.array([apply_window(image, _SHOWN) for image in hu[slices][box]]),
            coordinates={"femur": np.repeat(sides, np.prod(self._counts))}
            | dict(zip(("l", "t", "phi"), places.round(3).T, strict=True))
            | {"row": row, "column": column},
            repairs=volume.repairs,
            slices=slices,
            regions=self._regions(cavities, slices, hu.shape)[box].copy(),
        )

    def _cavities(self, scan: Scan, hu: np.ndarray, voxels: Voxels) -> list[Cavity]:
        if isinstance(scan, MaskedScan):
            mask, source, remedy = scan.mask(hu.shape), "Its mask", "Correct the mask."
        elif self.needs_masks:
            raise RefusedScanError("It has no mask, but the training scans had. Give --masks.")
        else:
            mask = enclosed_by_bone(hu, voxels.spacing, self.bone_level)
            source, remedy = "The threshold", "Crop the scan to the thighs, or give --masks."
        parts = long_parts(mask, voxels)
        if len(parts) != self.femurs:
            raise RefusedScanError(
                f"{source} gives {len(parts)} marrow cavities of {SHORTEST_CAVITY:g} mm or more, "
                f"where the setting femurs expects {self.femurs}. {remedy}"
            )
        if len(parts) == 2 and not np.intersect1d(parts[0][:, 0], parts[1][:, 0]).size:
            raise RefusedScanError(f"{source} gives cavities that are not side by side. {remedy}")
        stray = 1 - sum(map(len, parts)) / np.count_nonzero(mask)
        if isinstance(scan, MaskedScan) and stray > 0.05:
            raise RefusedScanError(
                f"{stray:.0%} of its mask is cut off from the cavities. {remedy}"
            )
        lefts = [False, True] if len(parts) == 2 else [parts[0][:, 2].mean() > hu.shape[2] / 2]
        return [
            Cavity(part, voxels, left=left, margin=self.margin)
            for part, left in zip(parts, lefts, strict=True)
        ]

    @property
    def _counts(self) -> tuple[int, int, int]:
        return self.levels, self.rings, self.sectors

    def _places(self) -> np.ndarray:
        """`(segments, 3)`: l, t and φ in degrees at the middle of one cavity's segments."""
        length, t, turn = map(_middles, self._counts)
        grid = np.meshgrid(length, t, 360 * turn, indexing="ij")
        return np.stack(grid, axis=-1).reshape(-1, 3)

    def _sample_points(self, cavity: Cavity) -> np.ndarray:
        """`(segments, samples, 3)` millimetres, spread evenly through each segment."""
        length, t, turn = map(_middles, np.multiply(self._counts, _SAMPLES))
        points = cavity.points(length, t, 2 * np.pi * turn)
        split = points.reshape(*np.ravel([self._counts, _SAMPLES], order="F"), 3)
        return split.transpose(0, 2, 4, 1, 3, 5, 6).reshape(np.prod(self._counts), -1, 3)

    def _regions(
        self, cavities: Sequence[Cavity], slices: np.ndarray, shape: tuple[int, ...]
    ) -> np.ndarray:
        regions = np.full((len(slices), *shape[1:]), -1, np.int16)
        for number, cavity in enumerate(cavities):
            shown = cavity.indices[np.isin(cavity.indices[:, 0], slices)]
            length, t, phi = cavity.coordinates(shown)
            shares = np.array([length, t, phi / (2 * np.pi) % 1])
            cells = (shares.T * self._counts).astype(int).T
            segments = np.ravel_multi_index(tuple(cells), self._counts, mode="clip")
            picture = np.searchsorted(slices, shown[:, 0])
            regions[picture, shown[:, 1], shown[:, 2]] = segments + number * np.prod(self._counts)
        return regions


def intensity_features(values: np.ndarray) -> np.ndarray:
    """The mean, SD and histogram shares of each row of HU."""
    below = (values[:, :, None] < HISTOGRAM_EDGES).mean(axis=1)
    shares = np.diff(below, axis=1, prepend=0, append=1)
    return np.column_stack([values.mean(axis=1), values.std(axis=1), shares])


def _middles(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def _box_around(cavities: Sequence[Cavity], spacing: tuple[float, float]) -> tuple[slice, ...]:
    inside = np.concatenate([cavity.indices[:, 1:] for cavity in cavities])
    border = np.rint(_SURROUNDINGS / np.array(spacing)).astype(int)
    starts, ends = (inside.min(axis=0) - border).clip(0), inside.max(axis=0) + border + 1
    return slice(None), *map(slice, starts, ends)
