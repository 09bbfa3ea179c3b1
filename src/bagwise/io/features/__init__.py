"""Feature bags: long tables, Weka's relational ARFF, and folders with a file for each bag."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.features.bags import SLICE_COUNT, FeatureBags, SliceMap
from bagwise.io.features.discovery import bag_files
from bagwise.io.features.folder import read_folder
from bagwise.io.features.writing import check_file_names, write_bag, write_columns
from bagwise.io.labels.yes_no import label_meaning
from bagwise.utils.files import PathLike, writing_to

__all__ = [
    "FeatureBags",
    "check_destination",
    "is_feature_data",
    "label_copies",
    "read_bags",
    "write_bags",
]

_PARQUET = {".parquet", ".pq"}
_TABLES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".arff", *_PARQUET}
_FEWEST_BAGS_FOR_A_LEAK = 8


def is_feature_data(path: PathLike) -> bool:
    """Whether `path` holds feature bags rather than images, judged by file names alone."""
    path = Path(path)
    return (path.suffix.lower() in _TABLES and not path.is_dir()) or bool(bag_files(path))


def read_bags(
    path: PathLike, *, id_column: str | None = None, set_aside: Collection[str] = ()
) -> FeatureBags:
    """Read feature bags from a table, an ARFF file, or a folder with a file for each bag.

    The files may be `.npy`, `.h5`, `.pt` or `.csv`, and the folder may be the root that torchmil,
    CLAM or TRIDENT wrote. A large folder stays on disk.

    Args:
        id_column: The table's column that names the bags, if it is not `bag`, `scan` or the like.
        set_aside: Columns that are no features, such as labels with a name of their own.
    """
    path = Path(path)
    if not path.exists():
        raise BagwiseError(f"There is no {path}. Check the path.")
    if files := bag_files(path.absolute()):
        bags = read_folder(files)
    elif path.is_dir():
        raise BagwiseError(f"{path} holds no feature bags: a .npy, .h5, .pt or .csv file for each.")
    else:
        from bagwise.io.features import sources
        from bagwise.io.features.arff import read_arff
        from bagwise.io.features.table import bags_of_table

        if path.suffix.lower() == ".arff":
            table = read_arff(path)
        elif path.suffix.lower() in _PARQUET:
            table = sources.read_parquet(path, [id_column or "bag", *set_aside])
        else:
            table = sources.read_sheet(path, id_column, set_aside)
        bags = bags_of_table(table, path, id_column, set_aside)
        bags = dataclasses.replace(bags, are_named=path.suffix.lower() != ".arff")
    return dataclasses.replace(bags, notes=bags.notes + label_copies(bags, bags.labels or []))


def check_destination(path: PathLike) -> None:
    """Raise the error that `write_bags` would, before the features are computed."""
    path = Path(path)
    if path.suffix.lower() not in {"", ".csv", *_PARQUET}:
        raise BagwiseError(f"Cannot write features as {path}. Name a .csv, a .parquet or a folder.")
    if path.exists() and not path.suffix and (path.is_file() or any(path.iterdir())):
        raise BagwiseError(f"{path} exists already. Name a new or empty folder.")


def write_bags(
    path: PathLike,
    ids: Sequence[str],
    bags: Sequence[np.ndarray],
    *,
    columns: Mapping[str, Sequence[str]] | None = None,
    slices: Sequence[SliceMap] | None = None,
) -> None:
    """Write bags for `read_bags`: as CSV, as Parquet, or without a suffix as a folder.

    Args:
        columns: Text with one value per bag, such as `label` and `patient`.
        slices: For each bag, the slices of its scan that its instances cover.
    """
    path = Path(path)
    check_destination(path)
    columns = dict(columns or {})
    if not path.suffix:
        check_file_names(ids)
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=path.parent, prefix=".") as temporary:
                root = Path(temporary) / "bags"
                for name, bag in zip(ids, bags, strict=True):
                    write_bag(root, name, bag)
                write_columns(root, ids, columns, slices or ())
                root.replace(path)
        return
    from bagwise.io.features.sources import write_long_table

    if slices:
        columns[SLICE_COUNT] = [str(scan.n_slices) for scan in slices]
    text = {"bag": ids, **columns}
    write_long_table(path, text, bags, slices or (), parquet=path.suffix.lower() in _PARQUET)


def label_copies(bags: FeatureBags, labels: Sequence[str]) -> list[str]:
    """A note for each feature that has one value in each class, and another in the next.

    Args:
        labels: One for each bag, `""` where it is unknown.
    """
    labels = [str(label_meaning(label)) for label in labels]
    known = np.flatnonzero([label != "" for label in labels])
    if len(known) < _FEWEST_BAGS_FOR_A_LEAK:
        return []
    _, firsts, classes = np.unique(np.array(labels)[known], return_index=True, return_inverse=True)
    values = np.array([bags.bags[bag][0].copy() for bag in known[firsts]])
    follows = (values != values[0]).any(axis=0)
    # A few bags rule out every honest feature, so those on disk are seldom all read.
    for bag, expected in zip(known.tolist(), values[classes], strict=True):
        suspects = np.flatnonzero(follows)
        if not len(suspects):
            break
        follows[suspects] = (bags.bags[bag][:, suspects] == expected[suspects]).all(axis=0)
    return [
        f"The feature {bags.feature_names[feature]!r} only copies the label. A model would learn "
        "it and nothing else, and seem perfect. Remove that column."
        for feature in np.flatnonzero(follows)
    ]
