"""Finding the bags' files below a folder, as torchmil, CLAM, TRIDENT or `embed` lays them out."""

import re
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.io.features.files import ARRAYS, TABLES
from bagwise.io.identifiers import natural_key
from bagwise.utils.text import some_of

_COMPANIONS = {*TABLES, ".txt", ".xlsx", ".json", ".md", ".toml", ".html", ".bagwise"}
_COMPANIONS |= {".lock", ".log", ".yaml", ".yml"}
# CLAM saves each bag twice, and trains on the first kind, which is the quicker to read.
_CLAM = ("pt_files", "h5_files")
_TRIDENT = re.compile(r"[\d.]+x_\d+px(_\d+px_overlap)?")
_IN_THE_ROOT = ("bags.csv", "labels", "coords", "patches", "thumbnails")
_MOST_FOLDERS_TRIED = 32


def bag_files(path: Path) -> list[Path]:
    """The bags' files, or none if `path` is not such a folder: a stray array makes no data set."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in ARRAYS else []
    feature_sets = _feature_sets(path)
    if len(feature_sets) > 1:
        names = some_of([folder.relative_to(path) for folder in feature_sets], most=12)
        raise BagwiseError(f"{path} holds several sets of features: {names}. Name one of them.")
    return sorted(next(iter(feature_sets.values()), []), key=lambda file: natural_key(file.stem))


def root_of(file: Path) -> Path | None:
    """The folder in which a bag's folder of features lies beside its labels and coordinates."""
    root = file.parent
    while _holds_features(root) or root.name in _CLAM:
        root = root.parent
        # The root itself may be called `features`.
        if any((root / name).exists() for name in _IN_THE_ROOT):
            break
    return None if root == file.parent else root


def coordinate_folders(file: Path) -> list[tuple[Path, str]]:
    """The folders that may hold the coordinates of this file's bags, and how their names end."""
    folder, root = file.parent, root_of(file)
    if root is None:
        return []
    # CLAM states the tiles' size only in the files of its patching step.
    clam = [(folder.parent / "h5_files", ".h5"), (root / "patches", ".h5")]
    places = clam if folder.name in _CLAM else []
    coordinates = root / "coords"
    places += [(coordinates / folder.name.replace("features", "coords", 1), ".npy")]
    places += [(coordinates, ".npy"), (root / "patches", "_patches.h5")]
    return [(place, ending) for place, ending in places if place.is_dir()]


def thumbnail_folder(file: Path) -> Path | None:
    if (root := root_of(file)) is None:
        return None
    folder = (root.parent if _TRIDENT.fullmatch(root.name) else root) / "thumbnails"
    return folder if folder.is_dir() else None


def _feature_sets(folder: Path) -> dict[Path, list[Path]]:
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    except OSError as error:
        raise BagwiseError(f"Cannot read {folder}: {error.strerror}.") from error
    others = [entry for entry in entries if entry.suffix.lower() not in _COMPANIONS]
    arrays = [entry for entry in others if entry.suffix.lower() in ARRAYS]
    if len(arrays) > len(others) / 2:
        return {folder: arrays}
    if clam := [folder / name for name in reversed(_CLAM) if folder / name in others]:
        files = {file.stem: file for part in clam for file in bag_files(part)}
        return {folder: list(files.values())} if files else {}
    # Among slides or scans, only a folder's plain name says that it is meant.
    only_folders = len(others) <= _MOST_FOLDERS_TRIED and all(map(Path.is_dir, others))
    inner = [
        entry
        for entry in sorted(others)
        if (_holds_features(entry) and entry.is_dir()) or (only_folders and _is_tools_output(entry))
    ]
    feature_sets = {name: files for part in inner for name, files in _feature_sets(part).items()}
    tables = [entry for entry in entries if entry.suffix.lower() in TABLES]
    return {folder: tables} if len(tables) > 1 and not others else feature_sets


def _holds_features(folder: Path) -> bool:
    return folder.name.casefold().partition("_")[0] == "features"


def _is_tools_output(folder: Path) -> bool:
    return bool(_TRIDENT.fullmatch(folder.name)) or any((folder / name).is_dir() for name in _CLAM)
