"""Decoding a slide from top to bottom, in bands, so that a large one is never held twice."""

import html
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
from PIL import BmpImagePlugin, Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from bagwise.errors import RefusedScanError

ORDINARY_PIXELS = 80_000_000
"""Up to this many are decoded at once by Pillow, at 4 bytes each."""
MOST_PIXELS_AT_ONCE = 450_000_000
MOST_PIXELS = 10**11
_BAND_BYTES = 2**24
_PHOTOMETRIC, _YCBCR = 262, 6
_YCBCR_DECODERS = ("JPEG", "OJPEG", "ALT_JPEG", "JPEG_LOSSY")
_MICRONS = {
    "pm": 1e-6,
    "Å": 1e-4,
    "nm": 1e-3,
    "µm": 1,
    "μm": 1,
    "um": 1,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
_RETILE = "Save it as a tiled 8-bit RGB TIFF."
# imagecodecs' errors are RuntimeErrors, and a damaged header gives any of the others.
DECODING_ERRORS = (
    *(OSError, EOFError, RuntimeError, SyntaxError, ValueError, LookupError, TypeError),
    *(ArithmeticError, struct.error, zlib.error, BadZipFile),
)
# Opened without `Image.open`, whose own limit on pixels is a global setting.
_FORMATS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
)


class Level(NamedTuple):
    """An image at one resolution. `bands` are its consecutive rows, as `(rows, columns, 3)`.

    `origin` is its left and top on the glass slide, in pixels of the full image.
    """

    shape: tuple[int, int]
    bands: Iterator[np.ndarray]
    microns: float | None = None
    origin: tuple[int, int] = (0, 0)


@contextmanager
def open_level(file: IO[bytes], shrink: float = 1) -> Iterator[Level]:
    """The coarsest stored level that is at most `shrink` times smaller than the full image.

    Only the header is read until the bands are asked for. `microns` is that of the full image.
    """
    is_tiff = file.read(4).startswith(tuple(TiffImagePlugin.PREFIXES))
    image = _open(file, (TiffImagePlugin.TiffImageFile,) if is_tiff else _FORMATS)
    if is_tiff and not _is_ordinary_tiff(image):
        from tifffile import TiffFile

        file.seek(0)
        with TiffFile(file, name="slide.tif") as tiff:
            yield _tiff_level(tiff, shrink)
    elif image is None:
        raise RefusedScanError(f"It is not a PNG, JPEG, BMP or TIFF image. {_RETILE}")
    else:
        yield _whole_level(image, file, shrink)


class NeedsOpenSlideError(RefusedScanError):
    """A TIFF that only OpenSlide reads rightly. The message says what kind it is."""

    def __init__(self, message: str, *, has_overview: bool = False) -> None:
        super().__init__(message)
        self.has_overview = has_overview


def _open(file: IO[bytes], formats: tuple[Any, ...]) -> ImageFile.ImageFile | None:
    for kind in formats:
        file.seek(0)
        try:
            return kind(file)
        except (SyntaxError, ValueError):
            continue
    return None


def _is_ordinary_tiff(image: Any) -> bool:
    if image is None or image.is_animated or TiffImagePlugin.TILEWIDTH in image.tag_v2:
        return False
    # Pillow converts YCbCr only when libtiff decodes it, and uncompressed data never get there.
    if image.tag_v2.get(_PHOTOMETRIC) == _YCBCR and image.info["compression"] == "raw":
        return False
    return image.width * image.height <= ORDINARY_PIXELS


def _whole_level(image: Any, file: IO[bytes], shrink: float) -> Level:
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        raise RefusedScanError(f"It is a grey image of more than 8 bits. {_RETILE}")
    pixels = image.width * image.height
    if pixels > ORDINARY_PIXELS and _is_plain_png(image):
        check_pixels(pixels, MOST_PIXELS)
        return Level((image.height, image.width), map(on_glass, _png_bands(image, file)))
    check_pixels(pixels, MOST_PIXELS_AT_ONCE)
    microns = None
    if image.format == "TIFF":
        microns = _microns(*map(image.tag_v2.get, (270, 282, 296)))
    if pixels > ORDINARY_PIXELS and shrink >= 2:
        image.draft("RGB", (int(image.width / shrink), int(image.height / shrink)))
    return Level((image.height, image.width), _whole_bands(image), microns)


def _whole_bands(image: Image.Image) -> Iterator[np.ndarray]:
    height = max(1, _BAND_BYTES // (4 * image.width))
    for top in range(0, image.height, height):
        band = image.crop((0, top, image.width, min(top + height, image.height)))
        yield on_glass(np.asarray(band.convert("RGBA" if band.has_transparency_data else "RGB")))


def _is_plain_png(image: Any) -> bool:
    special = image.info.keys() & {"interlace", "transparency"}
    return image.format == "PNG" and image.tile[0][3] in ("L", "RGB", "RGBA") and not special


def _png_bands(image: Any, file: IO[bytes]) -> Iterator[np.ndarray]:
    """Pillow decodes only whole images, so each band is given to it as one.

    A row is stored as a difference from the row above, which therefore heads the band.
    """
    above = bytes(image.width * len(image.mode))
    height = max(1, _BAND_BYTES // len(above))
    stream, packed, inflater = _png_data(file, image.tile[0][2]), b"", zlib.decompressobj()
    for top in range(0, image.height, height):
        rows = 1 + min(height, image.height - top)
        stored = bytearray(b"\0" + above)
        while missing := rows * (1 + len(above)) - len(stored):
            stored += inflater.decompress(packed or next(stream), missing)
            packed = inflater.unconsumed_tail
        size, mode = (image.width, rows), image.mode
        decoded = Image.frombytes(mode, size, zlib.compress(stored, 0), "zip", mode)
        band = np.atleast_3d(np.asarray(decoded))
        above = band[-1].tobytes()
        yield band[1:]


def _png_data(file: IO[bytes], start: int) -> Iterator[bytes]:
    file.seek(start - 8)
    while (header := struct.unpack(">I4s", file.read(8)))[1] == b"IDAT":
        for done in range(0, header[0], 2**20):
            yield file.read(min(2**20, header[0] - done))
        file.read(4)
    yield b""  # zlib may still hold the last bytes back.
    raise EOFError("the image data end early")


def _tiff_level(tiff: Any, shrink: float) -> Level:
    if tiff.is_scn or tiff.is_bif:
        vendor = "Leica SCN" if tiff.is_scn else "Ventana BIF"
        raise NeedsOpenSlideError(f"It is a slide in the {vendor} format.", has_overview=True)
    series = tiff.series[0]
    if series.axes not in ("YXS", "YX"):
        raise RefusedScanError(f"It is a stack, or has separate colour planes. {_RETILE}")
    full = series.keyframe
    check_pixels(full.imagelength * full.imagewidth, MOST_PIXELS)
    if max(np.add(full.dataoffsets, full.databytecounts)) > tiff.filehandle.size:
        raise EOFError
    pages = [level.keyframe for level in series.levels]
    fine_enough = [page for page in pages if full.imagewidth / page.imagewidth <= 1.01 * shrink]
    page = min(fine_enough or [full], key=lambda page: page.imagewidth)
    colours = page.photometric.name
    decoded_as_rgb = colours == "RGB" or (
        colours == "YCBCR" and page.compression.name in _YCBCR_DECODERS
    )
    if page.dtype == np.uint8 and colours == "YCBCR" and page.is_tiled and not decoded_as_rgb:
        raise NeedsOpenSlideError(f"Its pixels are {colours}.")
    if page.dtype != np.uint8 or not (decoded_as_rgb or colours == "MINISBLACK"):
        raise RefusedScanError(f"Its pixels are {page.dtype} {colours}. {_RETILE}")
    if page.is_contiguous and not page.is_tiled:
        bands = _raw_bands(page)
    else:
        check_pixels(page.chunks[0] * max(page.chunks[1], page.imagewidth), MOST_PIXELS_AT_ONCE)
        bands = _decoded_bands(page)
    microns = _microns(*map(full.tags.valueof, (270, 282, 296)))
    return Level((page.imagelength, page.imagewidth), map(on_glass, bands), microns)


def _raw_bands(page: Any) -> Iterator[np.ndarray]:
    """An uncompressed image is often one strip, too large to take at once."""
    file, row = page.parent.filehandle, (page.imagewidth, page.samplesperpixel)
    height = max(1, _BAND_BYTES // (row[0] * row[1]))
    file.seek(page.dataoffsets[0])
    for top in range(0, page.imagelength, height):
        rows = min(height, page.imagelength - top)
        yield np.frombuffer(file.read(rows * row[0] * row[1]), np.uint8).reshape(rows, *row)


def _decoded_bands(page: Any) -> Iterator[np.ndarray]:
    """Each strip or row of tiles. Scanners leave out tiles of empty glass."""
    for pixels, place, shape in page.segments(maxworkers=1, buffersize=_BAND_BYTES):
        top, left, (_, rows, columns, samples) = place[2], place[3], shape
        if left == 0:
            rows = min(rows, page.imagelength - top)
            band = np.full((rows, page.imagewidth, samples), 255, np.uint8)
        if pixels is not None:
            band[:, left : left + columns] = pixels[0, : len(band), : page.imagewidth - left]
        if left + columns >= page.imagewidth:
            yield band


def on_glass(band: np.ndarray) -> np.ndarray:
    """As RGB, white where it was transparent."""
    if band.shape[2] == 3 or (band.shape[2] == 4 and band[..., 3].min() == 255):
        return band[..., :3]
    image = Image.fromarray(band[..., 0] if band.shape[2] == 1 else band).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def _microns(description: object, resolution: Any, unit: int | None) -> float | None:
    """The pixel size that a TIFF states, unless it is a printer's such as 300 dpi."""
    text = str(description)
    if stated := re.search(r"""(?:MPP = |PhysicalSizeX=["'])(\d*\.?\d+([eE][-+]?\d+)?)""", text):
        named = re.match(
            r"""[^>]*?PhysicalSizeXUnit=["'](.*?)["']""",
            text[text.rfind("<", 0, stated.start()) + 1 :],
        )
        # Pillow reads the UTF-8 of a description as Latin-1.
        unit_name = html.unescape(named[1]).replace("Âµ", "µ").replace("Î¼", "µ") if named else "µm"
        size = float(stated[1]) * _MICRONS.get(unit_name, 0)
    else:
        pixels, units = resolution if isinstance(resolution, tuple) else (resolution or 0, 1)
        size = {2: 25_400, 3: 10_000}.get(unit or 2, 0) * units / float(pixels or np.inf)
    return plausible_microns(size)


def plausible_microns(size: float) -> float | None:
    return size if 0.05 <= size <= 10 else None


def check_pixels(count: int, limit: int) -> None:
    if count > limit:
        raise RefusedScanError(
            f"It needs {count:,} pixels decoded, and the limit is {limit:,}. {_RETILE}"
        )
