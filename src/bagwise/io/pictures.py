"""Scans kept as one picture a slice, or as one TIFF file of many pages."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.discovery.naming import Name
from bagwise.io.discovery.tree import File, fingerprint
from bagwise.io.hounsfield import interpret
from bagwise.io.identifiers import natural_key, without_extension
from bagwise.io.scan import Scan, Volume
from bagwise.io.window import Window

if TYPE_CHECKING:
    from PIL.Image import Image

MASK_NAME = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|labels?)(?![a-z])", re.I)
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.S)
# JPEG leaves the channels of a grey picture a little apart.
_GREY_TOLERANCE = 8
_BIT_DEPTH_IN_PNG = 24
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP")


@dataclass(frozen=True, kw_only=True, eq=False)
class PictureScan(Scan):
    files: tuple[File, ...] = field(repr=False)

    def _decode(self) -> Volume:
        slices = (
            image
            for number, file in enumerate(self.files)
            for image in _grey_pages(file, self.sources[number])
        )
        first = next(slices)
        limits.check_size(len(self.sources), *first.shape)
        pixels = np.empty((len(self.sources), *first.shape), first.dtype)
        pixels[0] = first
        for target, source, image in zip(pixels[1:], self.sources[1:], slices, strict=False):
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                raise RefusedScanError(
                    f"{source} differs from {self.sources[0]} in size or bit depth. "
                    "Keep only the slices of one scan in a folder."
                )
            target[...] = image
        return interpret(pixels, self.image_window)


def group_pictures(files: Sequence[File]) -> dict[str, list[File]]:
    """One folder's pictures as scans in natural order, by what their names share."""
    files = [file for file in files if not MASK_NAME.search(file.parts[-1])] or files
    files = sorted(files, key=lambda file: natural_key(_stem(file)))
    groups, unnumbered = defaultdict(list), {}
    for file in files:
        if numbered := _LAST_NUMBER.fullmatch(_stem(file)):
            groups[f"{numbered[1]}{numbered[3]}".strip("_-.() ")].append(file)
        else:
            unnumbered[_stem(file)] = [file]
    if not groups:
        return unnumbered
    if all(len(group) == 1 for group in groups.values()):
        return {"": [group[0] for group in groups.values()]}
    return groups


def page_count(file: File) -> int:
    try:
        with _opened(file, "") as picture:
            return getattr(picture, "n_frames", 1)
    except RefusedScanError:
        return 1


def picture_scan(files: Sequence[File], name: Name, window: Window | None) -> Scan:
    sources = [name.source_of(file) or f"picture {n}" for n, file in enumerate(files)]
    if len(files) == 1 and (pages := page_count(files[0])) > 1:
        sources = [f"{sources[0]}#{page}" for page in range(pages)]
    numbers = [int(n[2]) for file in files if (n := _LAST_NUMBER.fullmatch(_stem(file)))]
    steps = [after - before for before, after in pairwise(numbers)]
    counted = steps.count(1) > len(steps) / 2
    holes = [sources[n] for n, step in enumerate(steps) if counted and step > 1]
    refusal = None
    if steps.count(0) and len({_stem(file).lstrip("0") for file in files}) < len(files):
        refusal = "Two pictures have the same number. Keep one picture a slice."
    try:
        limits.check_size(len(sources), 1, 1)
    except RefusedScanError as error:
        refusal = str(error)
    return PictureScan(
        id=name.id,
        identifiers=name.identifiers,
        fingerprint=fingerprint(files, window),
        files=tuple(files),
        sources=tuple(sources),
        image_window=window,
        series="pictures",
        incomplete=bool(holes),
        repairs=(f"Slices are missing after {', '.join(holes[:5])}.",) if holes else (),
        refusal=refusal,
    )


def _stem(file: File) -> str:
    return without_extension(file.parts[-1])


@contextmanager
def _opened(file: File, source: str) -> Iterator["Image"]:
    from PIL import Image

    try:
        with file.open() as stream, Image.open(stream, formats=_FORMATS) as picture:
            yield picture
    except RefusedScanError:
        raise
    except Image.DecompressionBombError:
        raise RefusedScanError(
            f"{source} has more than the limit of {limits.PIXELS_A_SLICE:,} pixels a slice. "
            "For slides, use --task tiles."
        ) from None
    except Exception:  # Pillow's decoders raise nearly every kind of error on damaged files.
        raise RefusedScanError(f"{source} is damaged or cut short. Copy it again.") from None


def _grey_pages(file: File, source: str) -> Iterator[np.ndarray]:
    with _opened(file, source) as picture:
        pages = getattr(picture, "n_frames", 1) if picture.format == "TIFF" else 1
        for page in range(pages):
            picture.seek(page)
            limits.check_size(pages, picture.height, picture.width)
            yield _grey(_native_values(picture, file), source)


def _native_values(picture: "Image", file: File) -> np.ndarray:
    if picture.mode in ("P", "1", "CMYK", "YCbCr"):
        return np.asarray(picture.convert("RGB"))
    if picture.format == "PNG" and picture.mode in ("RGB", "RGBA", "LA"):
        content = file.read()
        if content[_BIT_DEPTH_IN_PNG] == 16:  # Pillow would keep only the upper 8 bits.
            from imagecodecs import png_decode

            return png_decode(content)
    values = np.asarray(picture)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _grey(values: np.ndarray, source: str) -> np.ndarray:
    if values.ndim == 2:
        return values
    if values.shape[2] < 3:
        return values[..., 0]
    red, green, blue = np.moveaxis(values[..., :3], -1, 0)
    apart = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    if apart.max() > _GREY_TOLERANCE:
        raise RefusedScanError(
            f"{source} is in colour, so it is not a plain CT slice. Export the slices in grey "
            "and without drawings, or use --task tiles for histology."
        )
    return green
