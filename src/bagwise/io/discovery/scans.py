"""A tree of files as scans."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, overload

import numpy as np

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.dicom import studies as dicom
from bagwise.io.dicom.assembly import damage_report, dicom_scan
from bagwise.io.dicom.records import Header
from bagwise.io.discovery.index import index_files
from bagwise.io.discovery.naming import Claim, Name, common_path, name_scans
from bagwise.io.discovery.privacy import echoes_of
from bagwise.io.discovery.tree import File, Parts, Tree, walk
from bagwise.io.identifiers import natural_key
from bagwise.io.nifti import nifti_scan
from bagwise.io.pictures import MASK_NAME, group_pictures, page_count, picture_scan
from bagwise.io.scan import Scan, Volume
from bagwise.io.window import Window
from bagwise.utils.files import PathLike

_VIEWER_FOLDER = re.compile(r"viewer|ihe_pdi|icons?|thumb|preview|resources|html|help", re.I)


@dataclass(frozen=True, eq=False, repr=False)
class Scans(Sequence[Scan]):
    """Scans in the natural order of their IDs, the refused ones included.

    Attributes:
        skipped: How many files belong to no scan.
    """

    scans: tuple[Scan, ...]
    skipped: int = 0

    def __len__(self) -> int:
        return len(self.scans)

    def __iter__(self) -> Iterator[Scan]:
        return iter(self.scans)

    def __repr__(self) -> str:
        return f"<{len(self)} scans, {sum(bool(scan.refusal) for scan in self)} of them refused>"

    @overload
    def __getitem__(self, index: int | str) -> Scan: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Scans": ...
    def __getitem__(self, index: Any) -> "Scan | Scans":
        """A scan by its number or ID, or several by a slice, numbers or a mask."""
        if isinstance(index, str):
            return {scan.id: scan for scan in self}[index]
        if isinstance(index, int | np.integer):
            return self.scans[index]
        chosen = np.arange(len(self))[index]
        return dataclasses.replace(self, scans=tuple(self.scans[number] for number in chosen))


@dataclass(frozen=True, kw_only=True, eq=False)
class UnreadableScan(Scan):
    """Files that may be a scan, but of which not even a header can be read."""

    def _decode(self) -> Volume:
        raise RefusedScanError(self.refusal)


class _Find(NamedTuple):
    claim: Claim
    build: Callable[[Name], Scan]


def read_scans(
    path: PathLike,
    *,
    image_window: str | tuple[float, float] | None = None,
    series: str | int | Mapping[str, str] | None = None,
) -> Scans:
    """Find the scans in a folder, zip or file. Only headers are read until pixels are asked for.

    Args:
        image_window: The CT window, such as `"40/120"`, that pictures and already windowed
            NIfTI files show.
        series: The number, UID or description of the DICOM series to read, or a mapping to
            that from scan IDs, in which `"*"` stands for all other scans.
    """
    window = None if image_window is None else Window.parse(image_window)
    overrides = {"*": str(series)} if isinstance(series, str | int) else dict(series or {})
    tree = walk(path)
    kinds: dict[str, list[tuple[File, Header]]] = defaultdict(list)
    headers = index_files(tree.files, os.path.realpath(path))
    for file, header in zip(tree.files, headers, strict=True):
        kinds[header.kind].append((file, header))
    private = _private_places(tree, headers)
    files = {kind: [file for file, _ in found] for kind, found in kinds.items()}

    finds = _dicom_finds(kinds, overrides)
    finds += _nifti_finds(files.get("nifti", []), window)
    finds += _picture_finds(files.get("picture", []), window, [find.claim for find in finds])
    inner = "It is a zip inside a zip. Unpack the outer one first."
    closed = tree.closed | {file.parts: inner for file in files.get("zip", [])}
    finds += [_Find(Claim([parts]), partial(_unreadable, why)) for parts, why in closed.items()]
    if not finds:
        raise BagwiseError(
            f"There are no scans in {path}: none of its {len(tree.files):,} files is a DICOM "
            "image, a NIfTI volume or a picture of a slice. Check the path."
        )
    names = name_scans([find.claim for find in finds], private)
    if unknown := overrides.keys() - {"*", *(name.id for name in names)}:
        raise BagwiseError(
            f"--series names the scan {min(unknown)!r}, but no scan has that ID. "
            "`bagwise check` lists the IDs."
        )
    scans = [find.build(name) for find, name in zip(finds, names, strict=True)]
    used = {parts for find in finds for parts in find.claim.paths}
    skipped = sum(file.parts not in used for file in tree.files)
    return Scans(tuple(sorted(scans, key=lambda scan: natural_key(scan.id))), skipped)


def _private_places(tree: Tree, headers: Sequence[Header]) -> set[Parts]:
    """The folders and files whose own name shows a patient's name or birth date."""
    pairs = list(zip(tree.files, headers, strict=True))
    private = {file.parts[: depth + 1] for file, header in pairs for depth in header.private}
    folders = {file.parts[:-1] for file, header in pairs if header.frames}
    checked = {folder[: depth + 1] for folder in folders for depth in range(len(folder))}
    headerless = [*tree.closed, *(file.parts for file, header in pairs if not header.frames)]
    return private | (echoes_of(private, headerless) - checked)


def _unreadable(reason: str, name: Name) -> Scan:
    return UnreadableScan(
        id=name.id, identifiers=name.identifiers, fingerprint=name.id, refusal=reason
    )


def _by_folder(files: Iterable[File]) -> dict[Parts, list[File]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.parts[:-1]].append(file)
    return folders


def _dicom_finds(
    kinds: Mapping[str, list[tuple[File, Header]]], overrides: Mapping[str, str]
) -> list[_Find]:
    studies = dicom.gather(kinds["dicom"])
    suspects = [(file, header.kind) for file, header in kinds["damaged"] + kinds["unknown"]]
    orphans = dicom.adopt_strays(studies, suspects)
    constant = dicom.constant_patient(studies)

    def study_scan(study: dicom.StudyFiles, name: Name) -> Scan:
        return dicom_scan(study, name, overrides.get(name.id, overrides.get("*")), constant)

    def damaged_scan(files: list[File], name: Name) -> Scan:
        return _unreadable(damage_report(files, name), name)

    finds = [_Find(Claim(s.paths, s.study.uid), partial(study_scan, s)) for s in studies]
    for files in _by_folder(orphans).values():
        claim = Claim([file.parts for file in files], stem="damaged files")
        finds.append(_Find(claim, partial(damaged_scan, files)))
    return finds


def _nifti_finds(files: Sequence[File], window: Window | None) -> list[_Find]:
    finds = []
    for folder, volumes in _by_folder(files).items():
        images = [file for file in volumes if not MASK_NAME.search(file.parts[-1])]
        for file in images if len(images) == 1 and len(folder) > 1 else volumes:
            finds.append(_Find(Claim([file.parts]), partial(nifti_scan, file, window=window)))
    return finds


def _picture_finds(
    files: Sequence[File], window: Window | None, others: Sequence[Claim]
) -> list[_Find]:
    """Among other scans, pictures are mostly a viewer's icons, or previews with names in them."""
    studies = {common_path([path[:-1] for path in claim.paths]) for claim in others if claim.uid}
    if len(others) > 1 or studies != {others[0].paths[0][:1] for _ in others}:
        studies = {folder for folder in studies if len(folder) > 1}
    finds = []
    for folder, pictures in _by_folder(files).items():
        in_study = any(folder[:depth] in studies for depth in range(1, len(folder) + 1))
        if others and (in_study or len(folder) < 2 or any(map(_VIEWER_FOLDER.search, folder[1:]))):
            continue
        groups = group_pictures(pictures)
        if pictures[0].parts[-1].lower().endswith(("tif", "tiff")) and page_count(pictures[0]) > 1:
            groups = {file.parts[-1]: [file] for file in pictures}
        elif others:
            groups = {stem: group for stem, group in groups.items() if len(group) > 1}
        for stem, group in groups.items():
            claim = Claim([file.parts for file in group], stem=stem)
            finds.append(_Find(claim, partial(picture_scan, group, window=window)))
    return finds
