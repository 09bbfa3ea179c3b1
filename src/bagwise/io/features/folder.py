"""A folder with a file for each bag. A large one stays on disk."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bagwise.bags import Bags, DiskBags
from bagwise.errors import BagwiseError
from bagwise.io.features import discovery
from bagwise.io.features.bags import SLICE_COUNT, FeatureBags, SliceMap, column_order, label_text
from bagwise.io.features.files import TABLES, BagFile, open_arrays, shape_of_bag
from bagwise.io.features.layout import TileLayout
from bagwise.io.tables.writing import unguard
from bagwise.utils.hashing import file_stamp
from bagwise.utils.progress import track
from bagwise.utils.text import some_of

SHEET, SLICES = "bags.csv", "slices"
MOST_BYTES_IN_MEMORY = 2**27
"""Training holds about four copies of bags that are in memory."""


class _Listed(NamedTuple):
    """What the first look at a file gives. `features` and `layout` are read while there is room."""

    file: BagFile
    columns: dict[str, str]
    labels: list[str]
    has_coordinates: bool
    features: np.ndarray | None
    layout: TileLayout | None


def read_folder(paths: Sequence[Path]) -> FeatureBags:
    """The `paths` are absolute, since a worker may read them later."""
    for path, after in pairwise(paths):
        if path.stem == after.stem:
            raise BagwiseError(
                f"{path.parent} has two files for bag {path.stem!r}. Keep one of them."
            )
    listed = list(_listed(paths))
    if not listed:
        raise BagwiseError(f"{paths[0].parent} holds tables of several bags. Name one of them.")
    files, first = [bag.file for bag in listed], listed[0].file
    ids = [file.path.stem for file in files]
    root = discovery.root_of(first.path)
    columns = _columns(listed, root) | {"bag": ids}
    arrays = [bag.features for bag in listed if bag.features is not None]
    in_memory, notes = len(arrays) == len(listed), []
    if sheets := sorted({path.name for path in paths} - {file.path.name for file in files}):
        notes.append(f"These tables have rows of several bags, so are no bag: {some_of(sheets)}.")
    if 0 < sum(bag.has_coordinates for bag in listed) < len(listed):
        lacking = [bag.file.path.name for bag in listed if not bag.has_coordinates]
        notes.append(f"These files have no coordinates, unlike the others: {some_of(lacking)}.")
    return FeatureBags(
        bags=Bags.join(arrays) if in_memory else DiskBags(files),
        ids=ids,
        feature_names=list(first.columns) or [f"feature_{n}" for n in range(first.shape[1])],
        are_named=bool(first.columns),
        labels=columns.get("label"),
        groups=columns.get("patient"),
        columns=columns,
        layouts=[bag.layout for bag in listed] if in_memory else None,
        are_tiles=any(bag.has_coordinates for bag in listed),
        slices=_slices(root / SLICES, columns, files) if root else None,
        notes=notes,
    )


def _listed(paths: Sequence[Path]) -> Iterator[_Listed]:
    room, first = MOST_BYTES_IN_MEMORY, None
    beside = discovery.coordinate_folders(paths[0])
    thumbnails = discovery.thumbnail_folder(paths[0])
    for path in track(paths, "Reading bags"):
        with open_arrays(path) as arrays:
            if not arrays and path.suffix.lower() in TABLES:
                continue
            file = BagFile(
                path=path,
                shape=shape_of_bag(arrays, path),
                stamp=file_stamp(path),
                columns=arrays.get("names", ()) if path.suffix.lower() in TABLES else (),
                coordinate_files=tuple(folder / f"{path.stem}{end}" for folder, end in beside),
                thumbnail=thumbnails and thumbnails / f"{path.stem}.jpg",
            )
            first = first or file
            file = _like(first, file)
            room -= 4 * file.size
            layout = file.layout_in(arrays)
            yield _Listed(
                file,
                arrays.get("columns", {}) if path.suffix.lower() in TABLES else {},
                _labels_in(arrays),
                layout is not None,
                *((file.features_in(arrays), layout) if room >= 0 else (None, None)),
            )


def _like(first: BagFile, file: BagFile) -> BagFile:
    """The file with its features in the order of the first one's, if it has the same."""
    if file.shape[1] != first.shape[1]:
        raise BagwiseError(
            f"{file.path} has {file.shape[1]} features, but {first.path.name} has "
            f"{first.shape[1]}. All bags need the same features."
        )
    if file.columns == first.columns:
        return file
    if sorted(map(str.casefold, file.columns)) != sorted(map(str.casefold, first.columns)):
        raise BagwiseError(
            f"{file.path} does not have the headings of {first.path.name}. Head all files alike."
        )
    return file.with_columns(column_order(first.columns, file.columns, file.path))


def _labels_in(arrays: Mapping[str, Any]) -> list[str]:
    stored: Any = arrays.get("labels")
    return [label_text(value) for value in np.ravel(stored)] if hasattr(stored, "dtype") else []


def _columns(listed: Sequence[_Listed], root: Path | None) -> dict[str, list[str]]:
    """Labels and the like: from the bags' own files, a folder `labels` or the sheet beside them."""
    names = dict.fromkeys(name for bag in listed for name in bag.columns)
    columns = {name: [bag.columns.get(name, "") for bag in listed] for name in names}
    ids, rows = [bag.file.path.stem for bag in listed], [bag.labels for bag in listed]
    beside = {file.stem: file for file in discovery.bag_files(root / "labels")} if root else {}
    for bag, name in enumerate(ids):
        if name in beside:
            with open_arrays(beside[name], lone="labels") as arrays:
                rows[bag] = _labels_in(arrays)
    widths = {len(row) for row in rows} - {0}
    if len(widths) > 1:
        raise BagwiseError(
            f"The bags in {listed[0].file.path.parent} have from {min(widths)} to {max(widths)} "
            "labels each. Store labels of whole bags, not of instances."
        )
    for number in range(width := max(widths, default=0)):
        name = f"label_{number}" if width > 1 else "label"
        columns[name] = [row[number] if row else "" for row in rows]
    if root and (root / SHEET).is_file():
        columns |= _sheet_columns(root / SHEET, ids)
    return columns


def _slices(
    folder: Path, columns: Mapping[str, Sequence[str]], bags: Sequence[BagFile]
) -> list[SliceMap] | None:
    if SLICE_COUNT not in columns or not folder.is_dir():
        return None
    slices = []
    for name, count, bag in zip(columns["bag"], columns[SLICE_COUNT], bags, strict=True):
        with open_arrays(file := folder / f"{name}.npy", lone=SLICES) as arrays:
            numbers = np.array(arrays[SLICES])
        if numbers.shape != (len(bag), 2) or numbers.dtype.kind not in "iuf":
            raise BagwiseError(f"{file} must hold the first and last slice of each instance.")
        slices.append(SliceMap.checked(numbers, int(count) if count.isdecimal() else 0, file))
    return slices


def _sheet_columns(path: Path, ids: Sequence[str]) -> dict[str, list[str]]:
    from bagwise.io.tables.table import read_table

    table = read_table(path, expect=["bag"]).map(unguard)
    if "bag" not in table or not table["bag"].is_unique:
        return {}
    rows = table.set_index("bag").reindex(ids, fill_value="")
    return {name: rows[name].tolist() for name in rows}
