"""Slides in scanners' own formats, through OpenSlide."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.slides.pixels import MOST_PIXELS, Level, check_pixels, on_glass, plausible_microns

PLAIN_TIFF = "generic-tiff"
_BLOCK = 512
# A block is known to be glass only from a level that still shows it as 8 to 64 pixels a side.
_OVERVIEW_SHRINKS = (_BLOCK / 64, _BLOCK / 8)
_PALEST_TISSUE, _MOST_SPREAD_IN_GLASS = 215, 12


def openslide_module() -> ModuleType | None:
    with suppress(ImportError, OSError):
        import openslide

        return openslide
    return None


def vendor_of(path: str) -> str | None:
    """OpenSlide's name for the file's format; None if it knows none, or is not installed."""
    openslide = openslide_module()
    return openslide.OpenSlide.detect_format(path) if openslide else None


@contextmanager
def open_scanned_level(path: str, shrink: float = 1) -> Iterator[Level]:
    """`pixels.open_level` for the scanned area, which may be a small part of the glass slide."""
    import openslide

    try:
        with openslide.OpenSlide(path) as slide:
            yield _level(slide, shrink)
    except openslide.OpenSlideError as error:
        # OpenSlide's message may quote the path, which may name a patient.
        cause = "" if "/" in str(error) or "\\" in str(error) else f" ({str(error)[:120]})"
        raise RefusedScanError(
            f"OpenSlide cannot read it{cause}. Copy it again with any files that belong to it, or "
            "export it from its viewer as a tiled 8-bit RGB TIFF."
        ) from error


def _level(slide: Any, shrink: float) -> Level:
    def stated(name: str, default: float = 0) -> float:
        return float(slide.properties.get(f"openslide.{name}", default))

    left, top = int(stated("bounds-x")), int(stated("bounds-y"))
    width = stated("bounds-width", slide.dimensions[0])
    height = stated("bounds-height", slide.dimensions[1])
    check_pixels(int(width * height), MOST_PIXELS)
    level = slide.get_best_level_for_downsample(1.01 * shrink)
    factor = slide.level_downsamples[level]
    shape = max(1, round(height / factor)), max(1, round(width / factor))
    # By convention, a 20x objective gives 0.5 microns per pixel.
    microns = stated("mpp-x") or 10 / (stated("objective-power") or np.inf)
    bands = _bands(slide, level, (left, top), shape)
    return Level(shape, bands, plausible_microns(microns), (left, top))


def _bands(
    slide: Any, level: int, origin: tuple[int, int], shape: tuple[int, int]
) -> Iterator[np.ndarray]:
    """Most of a slide is glass, which a coarse level shows at a small share of the cost."""
    factors, (rows, columns) = slide.level_downsamples, shape

    def read(at: int, left: int, top: int, width: int, height: int) -> np.ndarray:
        """A region that is given in pixels of `level`, from the level `at`."""
        corner = [round(o + n * factors[level]) for o, n in zip(origin, (left, top), strict=True)]
        size = [max(1, round(n * factors[level] / factors[at])) for n in (width, height)]
        return on_glass(np.asarray(slide.read_region(tuple(corner), at, tuple(size))))

    least, most = (factors[level] * shrink for shrink in _OVERVIEW_SHRINKS)
    coarse = [at for at, factor in enumerate(factors) if 0.99 * least <= factor <= 1.01 * most]
    for top in range(0, rows, _BLOCK):
        band = np.empty((min(_BLOCK, rows - top), columns, 3), np.uint8)
        for left in range(0, columns, _BLOCK):
            block = band[:, left : left + _BLOCK]
            region = left, top, block.shape[1], block.shape[0]
            overview = read(coarse[0], *region) if coarse else None
            if overview is not None and _is_glass(overview):
                block[:] = np.tile(overview[0, 0], (block.shape[1], 1))
            else:
                block[:] = read(level, *region)
        yield band


def _is_glass(overview: np.ndarray) -> bool:
    """Bright, grey and even. Any tissue would differ in at least one of its pixels."""
    return bool(overview.min() > _PALEST_TISSUE and np.ptp(overview) <= _MOST_SPREAD_IN_GLASS)
