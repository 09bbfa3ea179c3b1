"""Histopathology: an RGB image is a bag of its tiles that hold tissue."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import cv2
import numpy as np
from pydantic import Field

from bagwise.errors import RefusedScanError
from bagwise.io.scan import Scan
from bagwise.io.slides.slide import Slide, read_slides
from bagwise.tasks.base import Instances, Task
from bagwise.tasks.grid import covering_starts
from bagwise.utils.files import PathLike

_OVERVIEW = 1024
_OVERLAY = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class SlideTiles(Instances):
    """`grid` holds each tile's number at its place on the slide, and -1 for background."""

    grid: np.ndarray

    def picture_scores(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(keepdims=True)

    def picture_slices(self) -> np.ndarray:
        return np.zeros(1, int)

    def overlays(self, scores: np.ndarray, heatmaps: np.ndarray | None) -> np.ndarray:
        """Each tile's score, repeated so that it stays a square when it is stretched."""
        repeats = max(1, _OVERLAY // max(self.grid.shape))
        return np.append(scores, 0)[self.grid].repeat(repeats, 0).repeat(repeats, 1)[None]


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
        with scan.level(shrink=side / self.image_size) as (shape, bands, _):
            return self._tile(bands, shape, side, scale=scan.shape[1] / shape[1])

    def _tile(
        self, bands: Iterable[np.ndarray], shape: tuple[int, int], side: float, *, scale: float
    ) -> SlideTiles:
        """Cut a level whose pixels are `scale` times those of the full image."""
        step = max(1, min(round(side / scale), *shape))
        tops, lefts = (covering_starts(length, step) for length in shape)
        grid = np.full((len(tops), len(lefts)), -1)
        size, count = self.image_size, 0
        # A bytearray grows in place, where joining a list of tiles would double the memory.
        data = bytearray()
        shrink = max(1, max(shape) / _OVERVIEW)
        overview = np.zeros((*(round(length / shrink) or 1 for length in shape), 3), np.uint8)
        for row, strip in enumerate(_strips(bands, tops.tolist(), step)):
            tiles = np.stack([_resized(strip[:, x : x + step], size, size) for x in lefts])
            kept = np.flatnonzero(tissue_share(tiles) >= self.min_tissue)
            grid[row, kept] = count + np.arange(len(kept))
            count += len(kept)
            if count > self.max_tiles:
                raise RefusedScanError(
                    f"It has more than {self.max_tiles:,} tiles of tissue. "
                    "Train with a larger tile_size or max_tiles."
                )
            data += tiles[kept].transpose(0, 3, 1, 2).tobytes()
            shown = overview[round(tops[row] / shrink) : round((tops[row] + step) / shrink)]
            if len(shown):
                shown[:] = _resized(strip, *shown.shape[:2])
        if not count:
            raise RefusedScanError("No tissue was found. The image is blank, or too pale.")
        rows, columns = np.nonzero(grid >= 0)
        return SlideTiles(
            data=np.frombuffer(data, np.uint8).reshape(count, 3, size, size),
            spans=np.tile([0, 1], (count, 1)),
            pictures=overview[None],
            coordinates={
                "x": np.rint(lefts[columns] * scale).astype(int),
                "y": np.rint(tops[rows] * scale).astype(int),
                "size": np.full(count, round(step * scale)),
            },
            grid=grid,
        )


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
