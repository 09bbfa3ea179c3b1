"""What the header of any volume format says, and the voxels that it describes.

The formats' libraries read only headers here. Their readers of voxels cannot read inside a zip,
and unpack without a limit.
"""

import bz2
import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import IO, Any, Literal

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.discovery.tree import File
from bagwise.io.memory import allocate

Encoding = Literal["raw", "gzip", "bzip2", "zlib", "text"]
AT_THE_END = -1
_CHUNK = 2**22
_LONGEST_LINE = 2**20
_NUMBERED_FILES = re.compile(r"(.*%\d{0,2}d.*?)\s+(-?\d+)\s+(-?\d+)\s+(-?\d+)(\s+\d)?")
_DIRECTIONS = dict(zip("LPSRAI", [*np.eye(3), *-np.eye(3)], strict=True))


@dataclass(frozen=True, kw_only=True, eq=False)
class VolumeHeader:
    """A volume whose first axis varies fastest.

    Attributes:
        steps: `(3, 3)`: the step along each axis in millimetres and DICOM's directions. None if
            the file states no voxel size.
        oriented: Whether the file states those directions. If not, they are assumed.
        files: Each holds an equal part of the voxels.
        companions: Further files that were read, such as a transform.
        start: Where the encoded data begin in each of `files`.
        skip: The bytes before the voxels once those are decoded, or `AT_THE_END`.
    """

    format: str
    shape: tuple[int, ...]
    dtype: np.dtype
    steps: np.ndarray | None
    origin: Sequence[float] | np.ndarray = (0, 0, 0)
    oriented: bool
    files: tuple[File, ...]
    companions: tuple[File, ...] = ()
    encoding: Encoding = "raw"
    start: int = 0
    skip: int = 0
    slope: float = 1
    intercept: float = 0


def directions(letters: str) -> np.ndarray:
    """The unit step along each axis, from the side of the patient that it runs to, as in `LAS`."""
    return np.array([_DIRECTIONS[letter] for letter in letters])


def padded(matrix: np.ndarray) -> np.ndarray:
    """The steps of two, three or more axes as `(3, 3)`."""
    steps, size = np.eye(3), min(3, len(matrix))
    steps[:size, :size] = matrix[:size, :size]
    return steps


def text_lines(stream: IO[bytes]) -> Iterator[str]:
    """The lines of a text header. The stream stays just after the last one taken."""
    for _ in range(2 * limits.SLICES):
        if not (line := stream.readline(_LONGEST_LINE)):
            return
        yield os.fsdecode(line).strip()
    raise ValueError("the header has no end")


def data_files(header: File, entry: str, rest: Iterator[str]) -> tuple[File, ...]:
    """The files that a detached header names: one, a numbered run, or a `LIST` in its `rest`."""
    names = [entry]
    if entry.split()[0] == "LIST":
        names = [line for line in rest if line]
    elif run := _NUMBERED_FILES.fullmatch(entry):
        first, last, step = map(int, run.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        limits.check_size(len(numbers), 1, 1)
        names = [run[1] % number for number in numbers]
    return tuple(_data_file(header, PureWindowsPath(name)) for name in names)


def _data_file(header: File, path: PureWindowsPath) -> File:
    # A path that leaves the header's folder is most often that of another computer.
    names = (path.name,) if path.anchor or ".." in path.parts else path.parts
    if not (file := header.beside(*names)):
        raise RefusedScanError(
            "The data file that its header names is missing. Put it beside the header, under the "
            "name that the header gives."
        )
    return file


def read_voxels(header: VolumeHeader) -> np.ndarray:
    """The scaled values, flat. A damaged file raises whatever its decoder raises."""
    values = allocate((math.prod(header.shape),), header.dtype)
    for file, part in zip(header.files, values.reshape(len(header.files), -1), strict=True):
        with file.open() as stream:
            stream.seek(header.start)
            if header.encoding == "text":
                part[:] = np.fromstring(stream.read(), part.dtype, sep=" ").reshape(part.shape)
            else:
                _fill(part.view(np.uint8).data, stream, header)
    if (header.slope, header.intercept) != (1, 0):
        values = values.astype(np.float32, copy=False)
        values *= header.slope
        values += header.intercept
    return values


def _fill(buffer: memoryview, stream: Any, header: VolumeHeader) -> None:
    decoded = _DECODERS[header.encoding](stream)
    if header.skip == AT_THE_END:
        decoded.seek(-len(buffer), os.SEEK_END)
    elif header.skip:
        decoded.seek(header.skip, os.SEEK_CUR)
    for start in range(0, len(buffer), _CHUNK):
        piece = buffer[start : start + _CHUNK]
        if decoded.readinto(piece) < len(piece):
            raise EOFError
    # Only at the end of its stream does a decoder compare the checksum.
    if decoded.read(1) and header.encoding != "raw" and header.format in ("NRRD", "MetaImage"):
        raise ValueError("there are more voxels than the header says")


class _Inflated(io.RawIOBase):
    """A zlib stream as a file, which the standard library has only for gzip and bzip2."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._inflater = stream, zlib.decompressobj(zlib.MAX_WBITS | 32)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._stream.read(_CHUNK)
            if unpacked := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(unpacked)] = unpacked
                return len(unpacked)
            if not packed:
                raise EOFError
        return 0


_DECODERS: dict[str, Any] = {
    "raw": lambda stream: stream,
    "gzip": lambda stream: gzip.GzipFile(fileobj=stream),
    "bzip2": bz2.BZ2File,
    "zlib": lambda stream: io.BufferedReader(_Inflated(stream)),
}
