"""NIfTI: its headers and those of its forerunner Analyze, and masks written in it."""

import gzip
import io
import re
from typing import Any

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.discovery.tree import File
from bagwise.io.geometry import Grid
from bagwise.io.volumes.voxels import VolumeHeader, directions

GZIP = b"\x1f\x8b"
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_PAIR_SUFFIX = re.compile(r"(\.(hdr|img)(\.gz)?)?$", re.I)
# By the field `orient`: transverse, coronal and sagittal, and then each of them flipped.
_ANALYZE_AXES = ("LAS", "LSA", "ASL", "LPS", "LIA", "AIL")
_RAS_TO_LPS = np.diag([-1, -1, 1])


def has_nifti_magic(block: bytes) -> bool:
    return block[344:348] in (b"n+1\0", b"ni1\0") or block[4:8] in (b"n+2\0", b"ni2\0")


def nifti_header(file: File) -> VolumeHeader:
    from nibabel import Nifti1Header, Nifti2Header, Spm2AnalyzeHeader

    if file.parts[-1].lower().endswith((".img", ".img.gz")):
        file = _half_of_pair(file, ".hdr")
    with file.open() as stream:
        block = (gzip.GzipFile(fileobj=stream) if _is_zipped(file) else stream).read(540)
    is_nifti = has_nifti_magic(block)
    kind: Any = Nifti2Header if block[4:8] in (b"n+2\0", b"ni2\0") else Nifti1Header
    header: Any = (kind if is_nifti else Spm2AnalyzeHeader)(block[: kind.sizeof_hdr], check=False)
    is_single = is_nifti and header["magic"].item().startswith(b"n+")
    is_pair = header["sizeof_hdr"] == kind.sizeof_hdr and ".nii" not in file.parts[-1].lower()
    if not (is_single or is_pair):
        raise ValueError("it has no header")
    data = file if is_single else _half_of_pair(file, ".img")
    transform = None if is_nifti else _with_suffix(file, ".mat")
    slope, intercept = header.get_slope_inter()
    # Raw voxels may begin with any bytes, so a file of their full size is not compressed.
    shape, dtype = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
    is_raw = not is_single and data.size == np.prod(shape, dtype=float) * dtype.itemsize
    return VolumeHeader(
        format="NIfTI" if is_nifti else "Analyze",
        shape=shape,
        dtype=dtype,
        **(_nifti_geometry(header) if is_nifti else _analyze_geometry(header, transform)),
        files=(data,),
        companions=(file, transform) if transform else (file,),
        encoding="gzip" if not is_raw and _is_zipped(data) else "raw",
        skip=max(header.get_data_offset(), header.single_vox_offset if is_single else 0),
        slope=1 if slope is None else slope,
        intercept=intercept or 0,
    )


def nifti_file(grid: Grid) -> bytes:
    """The contents of a `.nii.gz`."""
    from nibabel import Nifti1Image

    affine = None
    if grid.steps is not None:
        affine = np.eye(4)
        affine[:3] = _RAS_TO_LPS @ np.column_stack([*grid.steps, grid.origin])
    image = Nifti1Image(grid.voxels, affine)
    image.header.set_xyzt_units("unknown" if affine is None else "mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _nifti_geometry(header: Any) -> dict[str, Any]:
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    if not (header["sform_code"] or header["qform_code"]):
        return {
            "steps": np.diag(np.abs(header["pixdim"][1:4].astype(float))) * unit,
            "oriented": False,
        }
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    return _stated_geometry(header.get_best_affine() * unit)


def _analyze_geometry(header: Any, transform: File | None) -> dict[str, Any]:
    """Analyze fixes its axes by convention. SPM states them in a `.mat` file beside it."""
    from nibabel import Spm2AnalyzeImage

    if transform:
        contents = {"header": header.binaryblock, "image": b"", "mat": transform.read()}
        files = Spm2AnalyzeImage.make_file_map({k: io.BytesIO(v) for k, v in contents.items()})
        return _stated_geometry(Spm2AnalyzeImage.from_file_map(files).affine)
    code = header["orient"].tobytes()[0]
    axes = _ANALYZE_AXES[code if code < len(_ANALYZE_AXES) else 0]
    return {"steps": directions(axes) * np.abs(header["pixdim"][1:4, None]), "oriented": False}


def _stated_geometry(affine: np.ndarray) -> dict[str, Any]:
    *steps, origin = (_RAS_TO_LPS @ affine[:3]).T
    return {"steps": np.array(steps), "origin": origin, "oriented": True}


def _is_zipped(file: File) -> bool:
    with file.open() as stream:
        return stream.read(2) == GZIP


def _with_suffix(file: File, suffix: str) -> File | None:
    stem = _PAIR_SUFFIX.sub("", file.parts[-1], count=1)
    endings = (suffix, suffix.upper(), f"{suffix}.gz")
    return next(filter(None, (file.beside(stem + ending) for ending in endings)), None)


def _half_of_pair(file: File, suffix: str) -> File:
    if not (half := _with_suffix(file, suffix)):
        raise RefusedScanError(f"Its {suffix} file is missing. Keep the .hdr and .img together.")
    return half
