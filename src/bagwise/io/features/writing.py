"""Writing feature bags as a folder, one at a time."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.features.bags import SLICE_COUNT, SliceMap
from bagwise.io.features.folder import SHEET, SLICES
from bagwise.io.features.layout import layout_of
from bagwise.io.tables.writing import write_csv
from bagwise.utils.files import atomic_path

_UNSAFE_NAME = re.compile(r'^\.|[\x00-\x1f<>:"/\\|?*]|^.{200}|^$')


def check_file_names(ids: Sequence[str]) -> None:
    if any(map(_UNSAFE_NAME.search, ids)) or len({name.casefold() for name in ids}) < len(ids):
        raise BagwiseError("Some IDs cannot name files. Write a .csv or .parquet file instead.")


def write_bag(root: Path, name: str, bag: np.ndarray) -> None:
    """`features/NAME.npy`; or for tiles `features/NAME.h5`, as CLAM and TRIDENT write it."""
    layout, features = layout_of(bag), np.asarray(bag, np.float32)
    path = root / "features" / f"{name}.{'h5' if layout else 'npy'}"
    with atomic_path(path, durable=layout is not None) as partial, partial.open("w+b") as file:
        if layout is None:
            np.save(file, features)
        else:
            import h5py

            with h5py.File(file, "w") as content:
                content["features"] = features
                whole = layout.corners.dtype.kind == "i"
                content["coords"] = layout.corners.astype(np.int64 if whole else np.float32)
                content["coords"].attrs.update(layout.attributes())


def write_thumbnail(root: Path, name: str, picture: np.ndarray) -> None:
    from PIL import Image

    with atomic_path(root / "thumbnails" / f"{name}.jpg") as partial:
        Image.fromarray(picture).save(partial, "JPEG", quality=85)


def write_columns(
    root: Path, ids: Sequence[str], columns: Mapping[str, Sequence[str]], slices: Sequence[SliceMap]
) -> None:
    """All columns in a sheet, and `labels/ID.npy` for whole-number labels, as torchmil has them."""
    for name, label in zip(ids, columns.get("label", ()), strict=False):
        if label.isdecimal():
            (root / "labels").mkdir(exist_ok=True)
            np.save(root / "labels" / f"{name}.npy", [int(label)])
    for name, scan in zip(ids, slices, strict=False):
        (root / SLICES).mkdir(exist_ok=True)
        np.save(root / SLICES / f"{name}.npy", scan.first_and_last)
    if slices:
        columns = {**columns, SLICE_COUNT: [str(scan.n_slices) for scan in slices]}
    write_csv(root / SHEET, ["bag", *columns], zip(ids, *columns.values(), strict=True))
