"""Folders with a `.npy` or `.h5` file for each bag, as torchmil lays them out."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.io.features.bags import SLICE_COUNT, FeatureBags, SliceMap, label_text
from bagwise.io.identifiers import natural_key
from bagwise.io.tables.writing import unguard, write_csv
from bagwise.utils.progress import track

_ARRAYS = {".npy", ".h5", ".hdf5"}
_COMPANIONS = {".csv", ".tsv", ".txt", ".xlsx", ".json", ".md", ".toml", ".html", ".bagwise"}
_SHEET, _SLICES = "bags.csv", "slices"
_UNSAFE_NAME = re.compile(r'^\.|[\x00-\x1f<>:"/\\|?*]|^.{200}|^$')


def bag_files(path: Path) -> list[Path]:
    """The bags' files, or none if `path` is not such a folder: a stray array makes no data set."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in _ARRAYS else []
    try:
        entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        raise BagwiseError(f"Cannot read {path}: {error.strerror}.") from error
    arrays = [entry for entry in entries if entry.suffix.lower() in _ARRAYS]
    if len(arrays) > sum(entry.suffix.lower() not in _COMPANIONS for entry in entries) / 2:
        return sorted(arrays, key=lambda file: natural_key(file.stem))
    folders = [entry for entry in entries if _holds_features(entry) and entry.is_dir()]
    feature_sets = {folder: files for folder in sorted(folders) if (files := bag_files(folder))}
    if len(feature_sets) > 1:
        names = ", ".join(folder.name for folder in feature_sets)
        raise BagwiseError(f"{path} holds several sets of features: {names}. Name one of them.")
    return next(iter(feature_sets.values()), [])


def read_folder(files: Sequence[Path]) -> FeatureBags:
    ids = [file.stem for file in files]
    if len(set(ids)) < len(ids):
        twice = next(name for name, after in pairwise(ids) if name == after)
        raise BagwiseError(f"{files[0].parent} has two files for bag {twice!r}. Keep one of them.")
    arrays = [_features(file) for file in track(files, "Reading bags")]
    for file, array in zip(files, arrays, strict=True):
        if array.shape[1] != arrays[0].shape[1]:
            raise BagwiseError(
                f"{file} has {array.shape[1]} features, but {files[0].name} has "
                f"{arrays[0].shape[1]}. All bags need the same features."
            )
    root = files[0].absolute().parent
    while _holds_features(root):
        root = root.parent
    laid_out = root != files[0].absolute().parent
    columns = {"bag": ids} | _labels(files, root / "labels" if laid_out else None)
    if laid_out and (root / _SHEET).is_file():
        columns |= _sheet_columns(root / _SHEET, ids)
    return FeatureBags(
        bags=Bags.join(arrays),
        slices=_slices(root / _SLICES, columns, arrays) if laid_out else None,
        ids=ids,
        feature_names=[f"feature_{number}" for number in range(arrays[0].shape[1])],
        labels=columns.get("label"),
        groups=columns.get("patient"),
        columns=columns,
    )


def write_folder(
    path: Path,
    ids: Sequence[str],
    bags: Sequence[np.ndarray],
    columns: Mapping[str, Sequence[str]],
    slices: Sequence[SliceMap],
) -> None:
    """`features/ID.npy`, `labels/ID.npy` for whole-number labels, and all columns in a sheet."""
    if any(map(_UNSAFE_NAME.search, ids)) or len({name.casefold() for name in ids}) < len(ids):
        raise BagwiseError("Some IDs cannot name files. Write a .csv or .parquet file instead.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".") as temporary:
            root = Path(temporary) / "bags"
            (root / "features").mkdir(parents=True)
            for name, bag in zip(ids, bags, strict=True):
                np.save(root / "features" / f"{name}.npy", np.asarray(bag, np.float32))
            for name, label in zip(ids, columns.get("label", ()), strict=False):
                if label.isdecimal():
                    (root / "labels").mkdir(exist_ok=True)
                    np.save(root / "labels" / f"{name}.npy", [int(label)])
            for name, scan in zip(ids, slices, strict=False):
                (root / _SLICES).mkdir(exist_ok=True)
                np.save(root / _SLICES / f"{name}.npy", scan.first_and_last)
            write_csv(root / _SHEET, ["bag", *columns], zip(ids, *columns.values(), strict=True))
            root.replace(path)
    except OSError as error:
        raise BagwiseError(
            f"Cannot write {path}: {error.strerror}. Choose another place."
        ) from error


def _holds_features(folder: Path) -> bool:
    return folder.name.casefold().partition("_")[0] == "features"


def _load(file: Path, name: str) -> np.ndarray | None:
    """The array of a `.npy` file, or the data set `name` of an HDF5 file if it has one."""
    try:
        if file.suffix.lower() == ".npy":
            # Mapping first checks the header's shape against the file's length.
            return np.array(np.lib.format.open_memmap(file, mode="r"))
        import h5py

        with h5py.File(file, "r") as content:
            stored = content.get(name)
            return np.asarray(stored[()]) if isinstance(stored, h5py.Dataset) else None
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise BagwiseError(f"Cannot read {file} as an array ({error}). Save it again.") from error


def _features(file: Path) -> np.ndarray:
    array = _load(file, "features")
    if array is None:
        raise BagwiseError(
            f"{file} has no data set named 'features'. Store the bag under that name."
        )
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise BagwiseError(
            f"{file} holds {array.dtype} values of shape {array.shape}. "
            "A bag is an (instances, features) array of numbers, with at least one instance."
        )
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    if not np.isfinite(array).all():
        raise BagwiseError(f"{file} holds NaN or infinite values. Fill or drop them first.")
    return array


def _labels(files: Sequence[Path], folder: Path | None) -> dict[str, list[str]]:
    """From the files of the same names in `folder`, or from the bags' own HDF5 files."""
    beside = {file.stem: file for file in bag_files(folder)} if folder else {}
    rows = []
    for file in files:
        source = beside.get(file.stem, None if file.suffix.lower() == ".npy" else file)
        values = _load(source, "labels") if source else None
        rows.append([] if values is None else [label_text(value) for value in values.ravel()])
    widths = {len(row) for row in rows} - {0}
    if len(widths) > 1:
        raise BagwiseError(
            f"The bags in {files[0].parent} have from {min(widths)} to {max(widths)} labels each. "
            "Store labels of whole bags, not of instances."
        )
    width = max(widths, default=0)
    names = ["label"] if width == 1 else [f"label_{number}" for number in range(width)]
    return {name: [row[n] if row else "" for row in rows] for n, name in enumerate(names)}


def _slices(
    folder: Path, columns: Mapping[str, Sequence[str]], bags: Sequence[np.ndarray]
) -> list[SliceMap] | None:
    if SLICE_COUNT not in columns or not folder.is_dir():
        return None
    slices = []
    for name, count, bag in zip(columns["bag"], columns[SLICE_COUNT], bags, strict=True):
        numbers = _load(file := folder / f"{name}.npy", _SLICES)
        if numbers is None or numbers.shape != (len(bag), 2) or numbers.dtype.kind not in "iuf":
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
