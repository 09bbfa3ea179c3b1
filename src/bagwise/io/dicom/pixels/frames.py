"""The stored values of DICOM frames, in every transfer syntax."""

import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import NamedTuple, cast

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.dicom.headers.records import BIG_ENDIAN, DEFLATED, Encoding
from bagwise.io.dicom.pixels import decoders
from bagwise.io.dicom.pixels.bit_planes import without_lowest_planes
from bagwise.io.discovery.tree import File
from bagwise.utils.parallel import cores, prefetch

_JPEG = "1.2.840.10008.1.2.4."
_CODECS = {
    "1.2.840.10008.1.2.5": "rle",
    **{f"{_JPEG}{number}": "jpeg" for number in (50, 51, 57, 70)},
    **{f"{_JPEG}{number}": "jpegls" for number in (80, 81)},
    **{f"{_JPEG}{number}": "jpeg2k" for number in (90, 91, 201, 202, 203)},
    **{f"{_JPEG}{number}": "jpegxl" for number in (110, 112)},
}
TRANSFER_SYNTAXES = ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1", DEFLATED, BIG_ENDIAN, *_CODECS)
LOSSY_SYNTAXES = tuple(f"{_JPEG}{number}" for number in (50, 51, 81, 91, 112, 203))
_MOST_DECODERS_PER_SCAN = 4
# A third plane of the finest level would change the texture of the brain, which models notice.
_PLANES_OF_NOISE = ((2, 4), (2, 3))
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)


class Location(NamedTuple):
    """One frame, counted from 0, of the pixel data that begin at `offset` in a file.

    Attributes:
        rough: Skip the finest noise of a JPEG 2000 frame, which halves the time to decode it.
    """

    file: File
    encoding: Encoding
    offset: int
    frame: int
    compressed: bool
    rough: bool = False

    @property
    def is_jpeg_2000(self) -> bool:
        return self.compressed and _CODECS.get(self.encoding.syntax) == "jpeg2k"


def stored_frames(jobs: Sequence[tuple[Location, str]]) -> Generator[np.ndarray, None, None]:
    """Yield each frame. Its name comes with it, for the refusal if it is damaged."""
    reader = _Reader()
    read = ((reader.bytes_of(*job), *job) for job in jobs)
    if any(location.compressed for location, _ in jobs):
        yield from prefetch(
            lambda frame: _values(*frame), read, min(cores(), _MOST_DECODERS_PER_SCAN)
        )
    else:
        yield from starmap(_values, read)


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except RefusedScanError:
        raise
    except OSError as error:
        # The error's own message holds the path, which may name the patient.
        cause = error.strerror or "damaged"
        raise RefusedScanError(f"{source} cannot be read ({cause}). Copy it again.") from None
    except Exception:  # Parsers and decoders raise nearly every kind of error on damaged files.
        raise RefusedScanError(
            f"{source} is damaged: its pixels are cut short or cannot be decoded. "
            "Export the study again."
        ) from None


class _Reader:
    """Reads frames' bytes. It keeps the last file whose frames could not be read one by one."""

    def __init__(self) -> None:
        self._file: File | None = None
        self._frames: Sequence[bytes | memoryview] = ()

    def bytes_of(self, location: Location, source: str) -> bytes | memoryview:
        file, encoding = location.file, location.encoding
        with _blaming(source):
            file.require_unchanged()
            if not (location.compressed or encoding.syntax == DEFLATED or file.member):
                with file.open() as stream:
                    stream.seek(location.offset + location.frame * encoding.frame_bytes)
                    return stream.read(encoding.frame_bytes)
            if file != self._file:
                self._file, self._frames = file, _all_frames(location)
            return self._frames[location.frame]


def _all_frames(location: Location) -> Sequence[bytes | memoryview]:
    encoding = location.encoding
    with location.file.open() as stream:
        # Even noise that a codec has made larger fits in this, whatever else the file holds.
        most = location.offset + 2 * encoding.frames * encoding.frame_bytes + 2**24
        content = stream.read(min(most, location.file.size))
    if location.compressed:
        return _fragments_joined(content[location.offset :], encoding.frames)
    data = memoryview(content)[location.offset :]
    if encoding.syntax == DEFLATED:
        from pydicom import dcmread

        data = memoryview(dcmread(io.BytesIO(content), force=True).PixelData)
    size = encoding.frame_bytes
    return [data[index * size : (index + 1) * size] for index in range(encoding.frames)]


def _fragments_joined(data: bytes, count: int) -> list[bytes]:
    from pydicom.encaps import generate_frames

    frames = list(generate_frames(data, number_of_frames=count))
    if len(frames) != count:
        raise EOFError
    return frames


def _values(data: bytes | memoryview, location: Location, source: str) -> np.ndarray:
    encoding = location.encoding
    order = ">" if encoding.syntax == BIG_ENDIAN else "<"
    dtype = np.dtype(f"{order}{'i' if encoding.signed else 'u'}{encoding.bits_allocated // 8}")
    shape = encoding.rows, encoding.columns
    with _blaming(source):
        if location.compressed:
            values, precision = _decompressed(cast(bytes, data), location, dtype)
            return _from_stream(values.reshape(shape), precision, encoding)
        return _stored_bits(np.frombuffer(data, dtype).reshape(shape), encoding)


def _lowest_bits(values: np.ndarray, bits: int) -> np.ndarray:
    if (unused := values.itemsize * 8 - bits) > 0:
        # The bits above may hold anything; shifting back also extends the sign.
        return (values << unused) >> unused
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _stored_bits(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    """The BitsStored bits that end at HighBit."""
    lowest = _lowest_bits(values, encoding.bits_stored)
    shift = encoding.high_bit + 1 - encoding.bits_stored
    if shift <= 0:
        return lowest
    # Many writers state HighBit 15 for values that begin at bit 0 all the same.
    fits_below = np.array_equal(lowest, values) or not (values >> encoding.bits_stored).any()
    if fits_below and (values & (2**shift - 1)).any():
        return lowest
    return _lowest_bits(values >> shift, encoding.bits_stored)


def _from_stream(values: np.ndarray, precision: int, encoding: Encoding) -> np.ndarray:
    """The values of a stream whose precision may differ from BitsStored."""
    stored = encoding.bits_stored
    if precision > stored:
        # Bits above BitsStored are real, unless they only repeat a sign or HighBit claims them.
        top = int(values.view(f"u{values.itemsize}").max())
        if encoding.high_bit >= stored:
            return _stored_bits(values, encoding)
        if top < 2**stored:
            return _smoother(_lowest_bits(values, stored), values)
        is_extended = values.dtype.kind == "u" and top >= 2 ** (8 * values.itemsize) - 2048
        return _lowest_bits(values, stored if is_extended else precision)
    extended = _lowest_bits(values, precision)
    if precision == stored or values.dtype.kind == "u":
        return extended
    # The stream's top bit is a sign, or the encoder took only as many bits as the values needed.
    return _smoother(extended, values)


def _smoother(usual: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of two readings of a sign bit, the wrong one jumps wherever that bit changes."""
    if np.array_equal(usual, other):
        return usual
    jumps = [np.abs(np.diff(image[::4].astype(np.int32))).sum() for image in (usual, other)]
    return usual if jumps[0] <= jumps[1] else other


def _decompressed(data: bytes, location: Location, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """The values, and the precision of their stream in bits."""
    encoding = location.encoding
    codec = _CODECS.get(encoding.syntax)
    if codec is None:
        raise RefusedScanError(
            f"Its transfer syntax, {encoding.syntax}, cannot be decoded. Export it uncompressed."
        )
    if codec in ("jpeg", "jpegls", "jpeg2k"):
        # Decoders fill in a stream that stops early, without an error. Here that raises one.
        data = data[: data.rindex(_END_OF_IMAGE) + len(_END_OF_IMAGE)]
    if location.rough:
        data = without_lowest_planes(data, _PLANES_OF_NOISE)
    values = decoders.decode(codec, data, encoding.rows, encoding.columns, dtype)
    precision = 8 * dtype.itemsize if encoding.high_bit >= encoding.bits_stored else None
    if codec == "jpeg2k":
        from pydicom.pixels.utils import get_j2k_parameters

        precision = cast(int | None, get_j2k_parameters(data).get("precision"))
        # The stream's sign wins where the header disagrees.
        if values.dtype.kind == "i":
            dtype = np.dtype(f"i{dtype.itemsize}")
    elif codec in ("jpeg", "jpegls"):
        precision = _jpeg_precision(data)
    return values.astype(dtype, copy=False), precision or encoding.bits_stored


def _jpeg_precision(data: bytes) -> int | None:
    start = 2
    while start + 4 < len(data) and data[start] == 0xFF:
        if data[start + 1] in _START_OF_FRAME:
            return data[start + 4]
        is_fill = data[start + 1] == 0xFF
        start += 1 if is_fill else 2 + int.from_bytes(data[start + 2 : start + 4], "big")
    return None
