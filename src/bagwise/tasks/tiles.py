"""Histopathology: an RGB image is a bag of its tiles that hold tissue."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import cv2
import numpy as np
from PIL import Image
from pydantic import Field

from bagwise.errors import RefusedScanError
from bagwise.io.features.layout import TileLayout
from bagwise.io.scan import Scan
from bagwise.io.slides.pixels import Level
from bagwise.io.slides.slide import Slide, read_slides
from bagwise.tasks.base import Instances, Task
from bagwise.tasks.grid import covering_starts
from bagwise.utils.files import PathLike

_OVERVIEW = 1024
_OVERLAY = 256
_GLASS_AND_TISSUE = np.array([[250, 250, 250], [205, 195, 215]], np.uint8)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SlideTiles(Instances):
    """The one picture is the whole slide, and the heat map shows each tile's score on it."""

    tiles: TileLayout

    @classmethod
    def on(cls, tiles: TileLayout, overview: np.ndarray, data: np.ndarray) -> Self:
        spans = np.tile([0, 1], (len(tiles.corners), 1))
        return cls(
            data=data,
            spans=spans,
            pictures=overview[None],
            coordinates=tiles.coordinates,
            tiles=tiles,
        )

    @classmethod
    def of_features(cls, tiles: TileLayout) -> Self:
        """For showing a feature bag: on its slide's thumbnail, or else on its tissue's shape."""
        nothing = np.zeros((len(tiles.corners), 0), np.float32)
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            if tiles.thumbnail:
                with Image.open(tiles.thumbnail) as thumbnail:
                    return cls.on(tiles, np.asarray(thumbnail.convert("RGB")), nothing)
        is_tissue = painted(tiles, np.ones(len(nothing)), _OVERVIEW) > 0
        return cls.on(tiles, _GLASS_AND_TISSUE[is_tissue.astype(np.uint8)], nothing)

    def picture_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(keepdims=True)

    def picture_slices(self) -> np.ndarray:
        return np.zeros(1, int)

    def overlays(self, scores: np.ndarray, heatmaps: np.ndarray | None) -> np.ndarray:
        return painted(self.tiles, scores, _OVERLAY)[None]


def painted(tiles: TileLayout, values: np.ndarray, side: int) -> np.ndarray:
    """`tiles.area` as a picture of at most `side` pixels, which is 0 where there is no tile.

    Where tiles share a pixel the highest value shows, so that a small focus is never averaged away.
    """
    left, top, *extent = tiles.area
    per_tile = side * tiles.size / max(extent)
    # A whole number of pixels per tile keeps the squares equal.
    per_tile = per_tile // 1 or per_tile
    shape = np.maximum(1, np.rint(np.array(extent) * per_tile / tiles.size)).astype(int)
    scale, near = shape / np.array(extent), tiles.corners - np.array([left, top])
    starts = np.rint(near * scale).astype(int).clip(0, shape - 1)
    stops = np.maximum(starts + 1, np.rint((near + tiles.size) * scale).astype(int))
    picture, order = np.zeros(shape[::-1], values.dtype), np.argsort(values, kind="stable")
    boxes = np.hstack([starts, stops])[order].tolist()
    for (x0, y0, x1, y1), value in zip(boxes, values[order].tolist(), strict=True):
        picture[y0:y1, x0:x1] = value
    return picture


class Tiles(Task):
    """Tiles cover the whole image, overlapping evenly where its side is no multiple of theirs.

    Attributes:
        tile_size: A tile's side in pixels of the image.
        image_size: The side to which it is resized for the model.
        microns: The pixel size that `tile_size` refers to; by default the training slides'
            median. A slide that states another gets tiles of the same physical size.
        min_tissue: The share of a tile that must be tissue.
        max_tiles: A slide with more is refused, which bounds the memory.
    """

    name = "tiles"
    instance_kind = "image"
    scan_noun = "slide"
    instance_noun = "tile"
    augmentation = frozenset({"flip", "turn", "colour"})
    default_model = "mean"
    default_settings: ClassVar = {
        "encoder": "texture",
        "members": 4,
        "max_instances": 8,
        "patience": 100,
    }

    tile_size: Annotated[int, Field(ge=8, le=8192)] = 128
    image_size: Annotated[int, Field(ge=8, le=1024)] = 64
    microns: Annotated[float, Field(ge=0.05, le=20)] | None = None
    min_tissue: Annotated[float, Field(ge=0, le=1)] = 0.25
    max_tiles: Annotated[int, Field(ge=1)] = 100_000

    @classmethod
    def read_scans(
        cls, path: PathLike, *, image_window: str | None, series: Mapping[str, str]
    ) -> Sequence[Scan]:
        return read_slides(path)

    def fit(self, scans: Sequence[Scan]) -> Self:
        stated = [1000 * scan.spacing[0] for scan in scans if scan.spacing]
        if self.microns or not stated:
            return self
        return self.model_copy(update={"microns": round(float(np.median(stated)), 4)})

    @classmethod
    def rejection_reason(cls, scan: Scan) -> str | None:
        if isinstance(scan, Slide):
            return None
        return "The tiles task needs an RGB image. Read it with bagwise.read_slides."

    def transform(self, scan: Scan) -> SlideTiles:
        return self.encoded(scan, np.asarray)

    def encoded(self, scan: Scan, encode: Callable[[np.ndarray], np.ndarray]) -> SlideTiles:
        """`transform`, but each row of tiles is kept only as `encode` gives it."""
        if scan.refusal or not isinstance(scan, Slide):
            raise RefusedScanError(self.header_refusal(scan))
        side = float(self.tile_size)
        if self.microns and scan.spacing:
            side *= self.microns / (1000 * scan.spacing[0])
        if min(scan.shape) < round(side):
            raise RefusedScanError(
                f"The image of {scan.shape[1]} x {scan.shape[0]} pixels is smaller than a tile "
                f"of {side:.0f}. Train with a smaller tile_size."
            )
        with scan.level(shrink=side / self.image_size) as level:
            return self._tile(scan, level, side, encode)

    def _tile(
        self, slide: Slide, level: Level, side: float, encode: Callable[[np.ndarray], np.ndarray]
    ) -> SlideTiles:
        shape, scale = level.shape, slide.shape[1] / level.shape[1]
        step = max(1, min(round(side / scale), *shape))
        tops, lefts = (covering_starts(length, step) for length in shape)
        is_tissue = np.zeros((len(tops), len(lefts)), bool)
        size, count = self.image_size, 0
        # A bytearray grows in place, where joining a list of tiles would double the memory.
        data = bytearray()
        shrink = max(1, max(shape) / _OVERVIEW)
        overview = np.zeros((*(round(length / shrink) or 1 for length in shape), 3), np.uint8)
        for row, strip in enumerate(_strips(level.bands, tops.tolist(), step)):
            tiles = np.stack([_resized(strip[:, x : x + step], size, size) for x in lefts])
            kept = np.flatnonzero(tissue_share(tiles) >= self.min_tissue)
            is_tissue[row, kept] = True
            count += len(kept)
            if count > self.max_tiles:
                raise RefusedScanError(
                    f"It has more than {self.max_tiles:,} tiles of tissue. "
                    "Set a larger tile_size or max_tiles."
                )
            if len(kept):
                instances = encode(tiles[kept].transpose(0, 3, 1, 2))
                data += instances.tobytes()
            shown = overview[round(tops[row] / shrink) : round((tops[row] + step) / shrink)]
            if len(shown):
                shown[:] = _resized(strip, *shown.shape[:2])
        if not count:
            raise RefusedScanError("No tissue was found. The image is blank, or too pale.")
        rows, columns = np.nonzero(is_tissue)
        corners = np.rint(np.column_stack([lefts[columns], tops[rows]]) * scale) + slide.origin
        bounds = (*slide.origin, slide.shape[1], slide.shape[0])
        layout = TileLayout(corners.astype(np.int32), round(step * scale), bounds)
        bag = np.frombuffer(data, instances.dtype).reshape(count, *instances.shape[1:])
        return SlideTiles.on(layout, overview, bag)


def tissue_share(tiles: np.ndarray) -> np.ndarray:
    """The share of each RGB tile that is neither glass, a pale shadow nor black."""
    red, green, blue = cv2.split(tiles.reshape(len(tiles), -1, 3))
    darkest, lightest = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    stained = (lightest - darkest >= 20) & (darkest < 220)
    return (stained | ((darkest < 160) & (lightest > 25))).mean(axis=1)


def _strips(bands: Iterable[np.ndarray], tops: list[int], height: int) -> Iterator[np.ndarray]:
    """Rows `top` to `top + height` for each top, from consecutive bands of any heights."""
    remaining, held, end = iter(bands), list[np.ndarray](), 0
    for top in tops:
        while end < top + height:
            held.append(next(remaining))
            end += len(held[-1])
        rows = held[0] if len(held) == 1 else np.concatenate(held)
        held = [rows[top - end :]]
        yield held[0][:height]


def _resized(image: np.ndarray, rows: int, columns: int) -> np.ndarray:
    method = cv2.INTER_AREA if rows <= len(image) else cv2.INTER_LINEAR
    return cv2.resize(image, (columns, rows), interpolation=method)
