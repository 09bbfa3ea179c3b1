"""The header of MetaImage, attached (`.mha`) or detached (`.mhd`): lines of `Key = value`."""

from typing import Any

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.discovery.tree import File
from bagwise.io.volumes.voxels import (
    AT_THE_END,
    Encoding,
    VolumeHeader,
    data_files,
    directions,
    padded,
    text_lines,
)

_TYPES = {
    "CHAR": "i1",
    "SHORT": "i2",
    "INT": "i4",
    "LONG": "i4",
    "LONG_LONG": "i8",
    "UCHAR": "u1",
    "USHORT": "u2",
    "UINT": "u4",
    "ULONG": "u4",
    "ULONG_LONG": "u8",
    "FLOAT": "f4",
    "DOUBLE": "f8",
}
_SYNONYMS = {
    "position": "offset",
    "origin": "offset",
    "orientation": "transformmatrix",
    "rotation": "transformmatrix",
    "elementbyteordermsb": "binarydatabyteordermsb",
}


def metaimage_header(file: File) -> VolumeHeader:
    fields: dict[str, str] = {}
    with file.open() as stream:
        lines = text_lines(stream)
        for line in lines:
            key, _, value = line.partition("=")
            fields[_SYNONYMS.get(key := key.strip().lower(), key)] = value.strip()
            if key == "elementdatafile":
                break
        is_local = fields["elementdatafile"].upper() == "LOCAL"
        files = (file,) if is_local else data_files(file, fields["elementdatafile"], lines)
        start = stream.tell() if is_local else 0
    if int(fields.get("elementnumberofchannels", 1)) != 1:
        raise RefusedScanError("It holds colour or vectors, so it is not a CT scan.")
    if fields.get("modality", "").startswith(("MET_MOD_MR", "MET_MOD_NM", "MET_MOD_US")):
        raise RefusedScanError(f"Its modality is {fields['modality'][8:10]}, not CT.")
    shape = tuple(map(int, fields["dimsize"].split()))
    order = ">" if _is_true(fields.get("binarydatabyteordermsb", "")) else "<"
    encoding: Encoding = "raw" if _is_true(fields.get("binarydata", "True")) else "text"
    header_size = int(fields.get("headersize", 0))
    return VolumeHeader(
        format="MetaImage",
        shape=shape,
        dtype=np.dtype(order + _TYPES[fields["elementtype"].removeprefix("MET_")]),
        **_geometry(fields, len(shape)),
        files=files,
        encoding="zlib" if _is_true(fields.get("compresseddata", "")) else encoding,
        start=max(start, header_size),
        skip=AT_THE_END if header_size == -1 else 0,
        slope=float(fields.get("elementtointensityfunctionslope", 1)),
        intercept=float(fields.get("elementtointensityfunctionoffset", 0)),
    )


def _is_true(value: str) -> bool:
    return value.startswith(("T", "t", "1"))


def _geometry(fields: dict[str, str], dimensions: int) -> dict[str, Any]:
    def numbers(key: str) -> np.ndarray:
        return np.array(fields.get(key, "").split(), float)

    if not len(sizes := numbers("elementspacing" if "elementspacing" in fields else "elementsize")):
        return {"steps": None, "oriented": False}
    letters = fields.get("anatomicalorientation", "?")
    axes = None
    if "transformmatrix" in fields:
        axes = padded(numbers("transformmatrix").reshape(dimensions, dimensions))
    elif len(letters) == 3 and "?" not in letters:
        axes = -directions(letters)  # Each letter is the side that its axis comes from.
    return {
        "steps": padded(np.diag(sizes)) @ (np.eye(3) if axes is None else axes),
        "origin": [*numbers("offset"), 0, 0, 0][:3],
        "oriented": axes is not None and dimensions > 2,
    }
