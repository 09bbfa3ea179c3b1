"""NIfTI volumes in any axis order, as the slices that their DICOM files would give."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple, cast
from zipfile import BadZipFile

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.discovery.naming import Name
from bagwise.io.discovery.tree import File, fingerprint
from bagwise.io.geometry import Plane, Turn
from bagwise.io.hounsfield import AIR, DARKER_THAN_TISSUE, interpret
from bagwise.io.scan import Scan, Volume
from bagwise.io.window import Window

_MILLIMETRES = {1: 1000.0, 3: 0.001}
_CHUNK = 2**22


class Layout(NamedTuple):
    """How a file's array lies in the patient.

    Attributes:
        axes: The file's axes that count slices, rows and columns, before `turn`.
    """

    shape: tuple[int, int, int]
    axes: tuple[int, int, int]
    head_first: bool
    plane: Plane
    positions: tuple[float, ...]
    spacing: tuple[float, float]
    thickness: float
    oriented: bool

    def arrange(self, array: np.ndarray) -> np.ndarray:
        stacked = array.transpose(self.axes)[:: -1 if self.head_first else 1]
        return self.plane.turn.apply(stacked)


@dataclass(frozen=True, kw_only=True, eq=False)
class NiftiScan(Scan):
    file: File = field(repr=False)

    def _decode(self) -> Volume:
        pixels, _ = read_nifti(self.file)
        repairs: tuple[str, ...] = ()
        if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
            missing = ~np.isfinite(pixels)
            if missing.all(axis=(1, 2)).any():
                raise RefusedScanError("A whole slice holds no numbers. Convert the scan again.")
            lowest = pixels.min(where=~missing, initial=np.inf)
            pixels[missing] = AIR if lowest < DARKER_THAN_TISSUE else lowest
            repairs = ("Pixels that held no number became background.",)
        volume = interpret(pixels, self.image_window)
        return Volume(
            pixels=volume.pixels, in_hu=volume.in_hu, window=volume.window, repairs=repairs
        )


def nifti_scan(file: File, name: Name, window: Window | None) -> Scan:
    common: dict[str, Any] = {
        "id": name.id,
        "identifiers": name.identifiers,
        "fingerprint": fingerprint([file], window),
        "file": file,
        "series": "NIfTI",
    }
    try:
        with _opened(file) as (header, _):
            layout = _layout(header)
    except RefusedScanError as error:
        return NiftiScan(**common, refusal=str(error))
    source = name.source_of(file) or "volume"
    stored = range(len(layout.positions))[:: -1 if layout.head_first else 1]
    unknown = "The file states no orientation, so it is taken as stored."
    return NiftiScan(
        **common,
        sources=tuple(f"{source}#{index}" for index in stored),
        positions=layout.positions,
        spacing=layout.spacing,
        thickness=layout.thickness,
        tilt=layout.plane.tilt if layout.oriented else None,
        oriented=layout.oriented,
        image_window=window,
        notes=() if layout.oriented else (unknown,),
    )


def read_nifti(file: File) -> tuple[np.ndarray, Layout]:
    """The scaled values as `(slices, rows, columns)` in bagwise's orientation."""
    with _opened(file) as (header, stream):
        layout = _layout(header)
        array = np.empty(layout.shape[::-1], header.get_data_dtype())
        stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        buffer = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(buffer), _CHUNK):
            piece = buffer[start : start + _CHUNK]
            if cast(io.BufferedIOBase, stream).readinto(piece) < len(piece):
                raise EOFError
        stream.read(1)  # Only at the end of its stream does gzip compare the checksum.
        slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        array = array.astype(np.float32, copy=False)
        array *= slope
        array += intercept
    return layout.arrange(array.T), layout


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, BinaryIO]]:
    from nibabel import Nifti1Header, Nifti2Header
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    try:
        with file.open() as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            stream = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if zipped else raw
            block = stream.read(Nifti2Header.sizeof_hdr)
            kind = Nifti2Header if block[4:7] == b"n+2" else Nifti1Header
            header = kind(block[: kind.sizeof_hdr], check=False)
            if not header["magic"].item().startswith(b"n+"):
                raise EOFError
            yield header, stream
    except RefusedScanError:
        raise
    except (
        *(OSError, EOFError, KeyError, ValueError, zlib.error, BadZipFile),
        *(HeaderDataError, WrapStructError),
    ):
        raise RefusedScanError(
            "The NIfTI file is damaged, cut short or unreadable. Copy or convert it again."
        ) from None


def _layout(header: Any) -> Layout:
    stored = header.get_data_shape()
    if any(length != 1 for length in stored[3:]):
        raise RefusedScanError(
            f"It is a {len(stored)}-D volume of shape {stored}, such as a time series. "
            "Save the one 3-D volume that you mean."
        )
    if header.get_data_dtype().kind not in "iuf":
        raise RefusedScanError("It holds colour or complex values, so it is not a CT scan.")
    shape = (*map(int, stored), 1, 1)[:3]
    oriented = bool(header["sform_code"] or header["qform_code"])
    if oriented:
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        affine = np.diag([-1, -1, 1, 1]) @ header.get_best_affine()
    else:
        affine = np.diag([*np.abs(header["pixdim"][1:4]), 1])
    steps = affine[:3].T * _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    lengths = np.linalg.norm(steps[:3], axis=1)
    if not (np.isfinite(steps).all() and abs(np.linalg.det(steps[:3])) > 1e-9):
        raise RefusedScanError("Its affine gives no voxel size. Convert the scan again.")
    up = int(np.argmax(np.abs(steps[:3, 2]) / lengths))
    across, down = (axis for axis in range(3) if axis != up)
    limits.check_size(shape[up], shape[down], shape[across])
    directions = (steps[:3] / lengths[:, None]).tolist()
    plane = Plane.spanned_by(directions[across], directions[down]) or Plane((0, 0, 1), Turn())
    step = float(plane.height_of(steps[up]))
    positions = np.sort(plane.height_of(steps[3]) + step * np.arange(shape[up]))
    rows, columns = (across, down) if plane.turn.transpose else (down, across)
    return Layout(
        shape=(shape[0], shape[1], shape[2]),
        axes=(up, down, across),
        head_first=step < 0,
        plane=plane,
        positions=tuple(positions.tolist()),
        spacing=(float(lengths[rows]), float(lengths[columns])),
        thickness=abs(step),
        oriented=oriented,
    )
