"""A picture file as grey pages, the way a viewer shows them and at their own depth."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.discovery.tree import File
from bagwise.io.geometry import Turn

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# JPEG leaves the channels of a grey picture a little apart.
_GREY_TOLERANCE = 8
_BIT_DEPTH_IN_PNG = 24
_MOST_CHANNELS = 4
_ORIENTATION_TAG = 274
_TURNS = {
    2: Turn(flip_columns=True),
    3: Turn(flip_rows=True, flip_columns=True),
    4: Turn(flip_rows=True),
    5: Turn(transpose=True),
    6: Turn(transpose=True, flip_columns=True),
    7: Turn(transpose=True, flip_rows=True, flip_columns=True),
    8: Turn(transpose=True, flip_rows=True),
}


def page_count(file: File) -> int:
    """1 for a file that cannot be read, which `grey_pages` then refuses."""
    try:
        with _refusing_damage(""), file.open() as stream:
            if stream.read(4) not in TIFF_SIGNATURES:
                return 1
            with _open_tiff(stream) as tiff:
                return _tiff_page_count(tiff)
    except RefusedScanError:
        return 1


def grey_pages(file: File, source: str, count: int) -> Iterator[np.ndarray]:
    """The `count` pages of a file, which messages call `source`."""
    with _refusing_damage(source), file.open() as stream:
        is_tiff = stream.read(4) in TIFF_SIGNATURES
        pages = _tiff_pages(stream, source, count) if is_tiff else [_single_page(stream, source)]
        for values, orientation in pages:
            native = values.astype(values.dtype.newbyteorder("="), copy=False)
            yield _TURNS.get(orientation, Turn()).apply(_grey(native, source))


@contextmanager
def _refusing_damage(source: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except (RefusedScanError, MemoryError, ImportError):
        raise
    except Image.DecompressionBombError:
        raise RefusedScanError(
            f"{source} has more than the limit of {limits.PIXELS_PER_SLICE:,} pixels per slice. "
            "For slides, use --task tiles."
        ) from None
    except Exception:  # Decoders raise nearly every kind of error on damaged files.
        raise RefusedScanError(f"{source} is damaged or cut short. Copy it again.") from None


def _single_page(stream: IO[bytes], source: str) -> tuple[np.ndarray, int]:
    from PIL import Image

    stream.seek(_BIT_DEPTH_IN_PNG)
    is_deep = stream.read(1) == b"\x10"
    with Image.open(stream, formats=("JPEG", "PNG", "BMP")) as picture:
        limits.check_size(1, picture.height, picture.width)
        if picture.format == "PNG" and getattr(picture, "is_animated", False):
            raise RefusedScanError(
                f"{source} is an animated PNG, whose frames need not be whole slices. "
                "Save one picture per slice, or a TIFF of many pages."
            )
        is_indirect = picture.mode in ("P", "1", "CMYK", "YCbCr")
        values = np.asarray(picture.convert("RGB") if is_indirect else picture)
        orientation = picture.getexif().get(_ORIENTATION_TAG, 1)
        if picture.format == "PNG" and is_deep and values.dtype == np.uint8:
            from imagecodecs import png_decode

            stream.seek(0)
            values = png_decode(stream.read())  # Pillow keeps only the upper 8 bits of colour.
        return values, orientation


def _open_tiff(stream: IO[bytes]) -> Any:
    from tifffile import TiffFile

    stream.seek(0)
    # Its log would otherwise quote the file's name, which may be the patient's.
    return TiffFile(stream, name="picture.tif")


def _full_pages(tiff: Any) -> list[Any]:
    """Without thumbnails and transparency masks."""
    limits.check_size(len(tiff.pages), 1, 1)
    return [page for page in tiff.pages if not (page.is_reduced or page.is_mask)]


def _tiff_page_count(tiff: Any) -> int:
    if len(tiff.pages) > limits.SLICES:
        return len(tiff.pages)
    return int((tiff.imagej_metadata or {}).get("images") or len(_full_pages(tiff)))


def _tiff_pages(stream: IO[bytes], source: str, count: int) -> Iterator[tuple[np.ndarray, int]]:
    with _open_tiff(stream) as tiff:
        pages, imagej = _full_pages(tiff), tiff.imagej_metadata or {}
        # tifffile takes a chain of pages that breaks off for a shorter one.
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise EOFError
        if _tiff_page_count(tiff) != count:
            raise RefusedScanError(
                f"{source} has several pages, unlike the pictures beside it. "
                "Keep only the slices of one scan in a folder."
            )
        _refuse_other_axes(pages[0].description, imagej, source)
        for number in range(count):
            page = pages[number if len(pages) == count else 0]
            limits.check_size(count * page.imagedepth, page.imagelength, page.imagewidth)
            if page.imagedepth > 1 or page.samplesperpixel > _MOST_CHANNELS:
                raise RefusedScanError(f"{source} has layers. Save one slice per page.")
            stored = page.asarray(maxworkers=1) if len(pages) == count else _following(page, number)
            if page.axes.startswith("S"):
                stored = np.moveaxis(stored, 0, -1)
            values = _calibrated(stored, imagej, source) if imagej else _shown(stored, page, source)
            yield values, page.tags.valueof(_ORIENTATION_TAG, 1)


def _following(page: Any, number: int) -> np.ndarray:
    """ImageJ may describe only a stack's first slice, and put the others straight after it."""
    tiff = page.parent
    if not page.is_contiguous:
        raise EOFError
    tiff.filehandle.seek(page.dataoffsets[0] + number * page.nbytes)
    stored = np.frombuffer(
        tiff.filehandle.read(page.nbytes), page.dtype.newbyteorder(tiff.byteorder)
    )
    return stored.reshape(page.shape)


def _refuse_other_axes(description: str, imagej: dict[str, Any], source: str) -> None:
    ome = dict(re.findall(r' Size([CZT])="(\d+)"', description))
    names = {"channels": "C", "slices": "Z", "frames": "T"}
    sizes = [int(imagej.get(name, ome.get(letter, 1))) for name, letter in names.items()]
    # Some writers call the slices of any stack channels, but there are more of those.
    if sum(size > 1 for size in sizes) > 1 or 1 < sizes[0] <= _MOST_CHANNELS:
        raise RefusedScanError(
            f"{source} has several channels or time points. Save the one stack that you mean."
        )


def _calibrated(stored: np.ndarray, imagej: dict[str, Any], source: str) -> np.ndarray:
    """ImageJ keeps signed values as unsigned, with a line that restores them."""
    if "cf" not in imagej:
        return stored
    if imagej["cf"] != 0:
        raise RefusedScanError(f"{source} has a curved ImageJ calibration. Save it as 32-bit.")
    return stored * np.float32(imagej["c1"]) + np.float32(imagej["c0"])


def _shown(stored: np.ndarray, page: Any, source: str) -> np.ndarray:
    colours = page.photometric.name
    if colours == "PALETTE":
        palette = page.colormap.T
        return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[stored]
    # Signed values are Hounsfield units however they are displayed, as with MONOCHROME1.
    if colours == "MINISWHITE" and stored.dtype.kind == "u":
        return 2**page.bitspersample - 1 - stored
    is_jpeg = colours == "YCBCR" and page.compression.name in ("JPEG", "OJPEG")
    if not (is_jpeg or colours in ("MINISBLACK", "MINISWHITE", "RGB")):
        raise RefusedScanError(f"{source} is stored as {colours}. Export the slices in grey.")
    return stored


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
