"""The stored values of DICOM frames, in every transfer syntax."""

import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import NamedTuple, cast

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.dicom import decoders
from bagwise.io.dicom.records import BIG_ENDIAN, DEFLATED, Encoding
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
_MOST_DECODERS_A_SCAN = 4
_END_OF_IMAGE = b"\xff\xd9"


class Location(NamedTuple):
    """Frame `place` of the pixel data that begin at `offset` in a file."""

    file: File
    encoding: Encoding
    offset: int
    place: int
    compressed: bool


def stored_frames(jobs: Sequence[tuple[Location, str]]) -> Generator[np.ndarray, None, None]:
    """Yield each frame. Its name comes with it, for the refusal if it is damaged."""
    reader = _Reader()
    read = ((reader.bytes_of(*job), *job) for job in jobs)
    if any(location.compressed for location, _ in jobs):
        yield from prefetch(
            lambda frame: _values(*frame), read, min(cores(), _MOST_DECODERS_A_SCAN)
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
                    stream.seek(location.offset + location.place * encoding.frame_bytes)
                    return stream.read(encoding.frame_bytes)
            if file != self._file:
                self._file, self._frames = file, _all_frames(location)
            return self._frames[location.place]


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
    return [data[place * size : (place + 1) * size] for place in range(encoding.frames)]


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
    bits = encoding.bits_stored
    with _blaming(source):
        if location.compressed:
            values, bits = _decompressed(cast(bytes, data), encoding, dtype)
        else:
            values = np.frombuffer(data, dtype)
        values = values.reshape(encoding.rows, encoding.columns)
    if unused := values.itemsize * 8 - bits:
        # The bits above BitsStored may hold anything; shifting back also extends the sign.
        return (values << unused) >> unused
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _decompressed(data: bytes, encoding: Encoding, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """The values, and how many of their bits count."""
    codec = _CODECS.get(encoding.syntax)
    if codec is None:
        raise RefusedScanError(
            f"Its transfer syntax, {encoding.syntax}, cannot be decoded. Export it uncompressed."
        )
    # Decoders fill in the rest of a stream that stops early, without an error.
    if codec in ("jpeg", "jpegls", "jpeg2k") and _END_OF_IMAGE not in data[-16:]:
        raise EOFError
    values = decoders.decode(codec, data, encoding.rows, encoding.columns, dtype)
    bits = encoding.bits_stored
    if codec == "jpeg2k":
        from pydicom.pixels.utils import get_j2k_parameters

        # The stream's own depth and sign win where the header disagrees.
        bits = cast(int, get_j2k_parameters(data).get("precision", bits))
        if values.dtype.kind == "i":
            dtype = np.dtype(f"i{dtype.itemsize}")
    return values.astype(dtype, copy=False), bits
