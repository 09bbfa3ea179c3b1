"""Where on its slide each instance of a feature bag lies."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from bagwise.errors import BagwiseError

Bounds = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False, repr=False)
class TileLayout:
    """The places of a slide's tiles, in pixels of its finest level.

    Attributes:
        corners: `(tiles, 2)`: each tile's left and top.
        size: A tile's side.
        bounds: The left, top, width and height of the scanned area, where known.
        thumbnail: A picture of that area, where there is one.
    """

    corners: np.ndarray
    size: float
    bounds: Bounds | None = None
    thumbnail: Path | None = None

    @classmethod
    def of(
        cls,
        corners: np.ndarray,
        source: object,
        attributes: Mapping[str, Any] | None = None,
        thumbnail: Path | None = None,
    ) -> Self:
        """From a file's coordinates, and the attributes that CLAM or TRIDENT stores with them."""
        if corners.dtype.kind not in "iuf" or not (np.abs(corners) < 2**31).all():
            raise BagwiseError(f"{source} has coordinates that are missing, or are no pixels.")
        is_whole = (corners == corners.astype(np.int32)).all()
        corners, stated = corners.astype(np.int32 if is_whole else np.float32), attributes or {}
        size = _number(stated, "patch_size_level0")
        # CLAM counts its patch_size in pixels of the level that it read.
        if not size and (_number(stated, "downsample") or np.all(stated.get("patch_level") == 0)):
            size = _number(stated, "patch_size") * (_number(stated, "downsample") or 1)
        size = size or _grid_step(corners)
        sides = ("bounds_x", "bounds_y", "level0_width", "level0_height")
        left, top, width, height = (int(_number(stated, name)) for name in sides)
        bounds = (left, top, width, height) if width and height else None
        return cls(corners, max(1, round(size)) if is_whole else size, bounds, bounds and thumbnail)

    def __repr__(self) -> str:
        return f"TileLayout({len(self.corners):,} tiles of {self.size:g} pixels)"

    def attributes(self) -> dict[str, float]:
        """What `of` reads back, under TRIDENT's names where it has them."""
        sides = ("bounds_x", "bounds_y", "level0_width", "level0_height")
        return {"patch_size_level0": self.size, **dict(zip(sides, self.bounds or (), strict=False))}

    @property
    def area(self) -> tuple[float, float, float, float]:
        """`bounds`; or without them the least such rectangle around the tiles."""
        if self.bounds:
            return self.bounds
        (left, top), (right, bottom) = (f(self.corners, axis=0).tolist() for f in (np.min, np.max))
        return left, top, right - left + self.size, bottom - top + self.size

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The columns `x`, `y` and `size` of the score table."""
        x, y = self.corners.T
        return {"x": x, "y": y, "size": np.full_like(x, self.size)}


class TileFeatures(np.ndarray):
    """A plain array of features, with its `layout`. Arrays that are made from it have none."""

    layout: TileLayout | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_layout, (np.asarray(self), self.layout)


def with_layout(features: np.ndarray, layout: TileLayout | None) -> np.ndarray:
    if layout is None:
        return features
    located = features.view(TileFeatures)
    located.layout = layout
    return located


def layout_of(bag: object) -> TileLayout | None:
    """The layout of an array from `read_bags`, or of a `BagFile`."""
    layout = getattr(bag, "layout", None)
    return layout if isinstance(layout, TileLayout) else None


def _number(attributes: Mapping[str, Any], name: str) -> float:
    """The attribute's first value, or 0 unless that is a number of pixels."""
    values = np.ravel(attributes.get(name, ()))
    is_number = len(values) and values.dtype.kind in "iuf" and 0 < values[0] < 2**31
    return float(values[0]) if is_number else 0


def _grid_step(corners: np.ndarray) -> float:
    """The commonest distance between neighbours in a row or column.

    CLAM starts a grid anew for each piece of tissue, so the least distance would be too small.
    """
    steps = []
    for along, across in (corners.T, corners.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    distances, counts = np.unique(np.concatenate(steps), return_counts=True)
    if (distances > 0).any():
        return float(distances[np.argmax(counts * (distances > 0))])
    # Without a grid, squares of this side would cover about half of the area.
    return float(np.ptp(corners.astype(float), axis=0).max() / np.sqrt(2 * len(corners))) or 1.0
