"""The header of NRRD, attached (`.nrrd`) or detached (`.nhdr`)."""

import io
import re
from itertools import islice
from typing import Any

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.discovery.tree import File
from bagwise.io.volumes.voxels import (
    Encoding,
    VolumeHeader,
    data_files,
    directions,
    padded,
    text_lines,
)

_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gz": "gzip",
    "gzip": "gzip",
    "bz2": "bzip2",
    "bzip2": "bzip2",
    "ascii": "text",
    "text": "text",
    "txt": "text",
}
_SPACES = {
    "left-posterior-superior": "LPS",
    "right-anterior-superior": "RAS",
    "left-anterior-superior": "LAS",
    "scanner-xyz": "LPS",
    **{letters.lower(): letters for letters in ("LPS", "RAS", "LAS")},
}
_MILLIMETRES = {"m": 1000, "cm": 10, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
_SPATIAL_KINDS = ("domain", "space", "???", "none")


def nrrd_header(file: File) -> VolumeHeader:
    import nrrd

    with file.open() as stream:
        lines, rest = [], text_lines(stream)
        for line in rest:
            lines.append(line)
            if not line or re.match(r"data ?file: *LIST", line):
                break
        # A `key:=value` pair is a note of the writer's, though pynrrd takes it for a field.
        parsed = nrrd.read_header([line for line in lines if not re.match(r"[^:]*:=", line)])
        fields = {name.replace(" ", ""): value for name, value in parsed.items()}
        files = data_files(file, fields["datafile"], rest) if "datafile" in fields else (file,)
        start = 0 if "datafile" in fields else stream.tell()
    if fields["encoding"].lower() not in _ENCODINGS:
        raise RefusedScanError("Its NRRD encoding is not raw, gzip, bzip2 or text. Save it as one.")
    encoding = _ENCODINGS[fields["encoding"].lower()]
    axes = _spatial_axes(fields)
    return VolumeHeader(
        format="NRRD",
        shape=tuple(int(fields["sizes"][axis]) for axis in axes),
        dtype=_dtype(fields["type"], "little" if encoding == "text" else fields.get("endian")),
        **_geometry(fields, axes[:3]),
        files=files,
        encoding=encoding,
        start=_after_lines(files[0], start, fields.get("lineskip", 0)),
        skip=fields.get("byteskip", 0),
    )


def _dtype(name: str, endian: str | None) -> np.dtype:
    """pynrrd knows the 40 names of types, and tells them only by reading a voxel."""
    import nrrd

    one = {"type": name, "encoding": "raw", "dimension": 1, "sizes": np.array([1])}
    return nrrd.read_data(one | ({"endian": endian} if endian else {}), io.BytesIO(bytes(8))).dtype


def _after_lines(file: File, start: int, lines: int) -> int:
    if not lines:
        return start
    with file.open() as stream:
        stream.seek(start)
        list(islice(text_lines(stream), lines))
        return stream.tell()


def _spatial_axes(fields: dict[str, Any]) -> list[int]:
    axes = []
    for axis, size in enumerate(fields["sizes"]):
        kind = fields["kinds"][axis] if "kinds" in fields else "domain"
        step = fields["spacedirections"][axis] if "spacedirections" in fields else 1
        if kind in _SPATIAL_KINDS and step is not None and not np.isnan(step).all():
            axes.append(axis)
        elif size != 1:
            raise RefusedScanError(
                f"It holds {size} values per voxel, as colour or a time series does. "
                "Save the one grey 3-D volume that you mean."
            )
    return axes


def _geometry(fields: dict[str, Any], axes: list[int]) -> dict[str, Any]:
    units = fields.get("spaceunits") or fields.get("units") or [""]
    unit = _MILLIMETRES.get(units[-1], 1)
    if "spacedirections" not in fields:
        sizes = np.abs(fields["spacings"][axes]) if "spacings" in fields else np.nan
        steps = None if np.isnan(sizes).any() else padded(np.diag(sizes * unit))
        return {"steps": steps, "oriented": False}
    letters = _SPACES.get(fields.get("space", "").lower().removesuffix("-time"))
    to_lps = directions(letters or "LPS") * unit
    stated = np.array([fields["spacedirections"][axis][:3] for axis in axes])
    if stated.shape == (2, 3):
        stated = np.array([*stated, np.cross(*stated) / np.linalg.norm(np.cross(*stated))])
    return {
        "steps": padded(stated) @ to_lps,
        "origin": np.array([*fields.get("spaceorigin", ()), 0, 0, 0][:3]) @ to_lps,
        "oriented": letters is not None,
    }
