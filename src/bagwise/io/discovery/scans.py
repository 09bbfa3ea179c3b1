"""A tree of files as scans."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.dicom import studies as dicom
from bagwise.io.dicom.assembly import damage_report, dicom_scan
from bagwise.io.dicom.headers.records import Header
from bagwise.io.discovery.candidates import (
    Candidate,
    archive_candidates,
    by_folder,
    closed_candidates,
    paths_of,
    picture_candidates,
    unreadable,
    volume_candidates,
)
from bagwise.io.discovery.index import index_files
from bagwise.io.discovery.naming import Name, ScanFiles, name_scans
from bagwise.io.discovery.privacy import places_named_like
from bagwise.io.discovery.tree import File, Parts, Tree, walk
from bagwise.io.identifiers import natural_key
from bagwise.io.preference import SeriesPreference
from bagwise.io.scan import Scan
from bagwise.io.window import Window
from bagwise.utils.files import PathLike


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


def read_scans(
    path: PathLike,
    *,
    image_window: str | tuple[float, float] | None = None,
    series: str | int | Mapping[str, str] | None = None,
    preference: SeriesPreference | None = None,
) -> Scans:
    """Find the scans in a folder, zip or file. Pixels are decoded when they are asked for.

    Args:
        image_window: The CT window, such as `"40/120"`, that pictures and already windowed
            NIfTI files show.
        series: The number, UID or description of the DICOM series to read, or a mapping to
            that from scan IDs, in which `"*"` stands for all other scans.
        preference: Which series of a study is best where `series` names none.
    """
    window = None if image_window is None else Window.parse(image_window)
    overrides = {"*": str(series)} if isinstance(series, str | int) else dict(series or {})
    tree = walk(path)
    kinds: dict[str, list[tuple[File, Header]]] = defaultdict(list)
    headers = index_files(tree.files, os.path.realpath(path))
    for file, header in zip(tree.files, headers, strict=True):
        kinds[header.kind].append((file, header))
    private = _private_places(tree, headers)
    files = {kind: [file for file, _ in pairs] for kind, pairs in kinds.items()}

    candidates = _dicom_candidates(kinds, overrides, preference or SeriesPreference())

    def unclaimed(*kinds: str) -> list[File]:
        rest = [file for kind in kinds for file in files.get(kind, [])]
        claimed = paths_of(candidates) if rest else set()
        return [file for file in rest if file.parts not in claimed]

    candidates += volume_candidates(
        files.get("volume", []), unclaimed("unknown", "archive"), window
    )
    candidates += picture_candidates(
        files.get("picture", []), window, [candidate.files for candidate in candidates]
    )
    candidates += archive_candidates(unclaimed("archive"))
    candidates += closed_candidates(tree)
    if not candidates:
        raise BagwiseError(
            f"There are no scans in {path}: none of its {len(tree.files):,} files is a DICOM "
            "image, a volume such as NIfTI or a picture of a slice. Check the path."
        )
    names = name_scans([candidate.files for candidate in candidates], tree, private)
    if unknown := overrides.keys() - {"*", *(name.id for name in names)}:
        raise BagwiseError(
            f"--series names the scan {min(unknown)!r}, but no scan has that ID. "
            "`bagwise check` lists the IDs."
        )
    scans = [candidate.build(name) for candidate, name in zip(candidates, names, strict=True)]
    used = {
        parts for candidate in candidates for parts in (*candidate.files.paths, *candidate.data)
    }
    skipped = sum(file.parts not in used for file in tree.files)
    return Scans(tuple(sorted(scans, key=lambda scan: natural_key(scan.id))), skipped)


def _private_places(tree: Tree, headers: Sequence[Header]) -> set[Parts]:
    """The folders and files whose own name identifies a patient, as whole paths."""
    pairs = list(zip(tree.files, headers, strict=True))
    inside = {file.parts[: depth + 1] for file, h in pairs for depth in h.private if depth >= 0}
    above = {depth for header in headers for depth in header.private if depth < 0}
    folders = {file.parts[:-1] for file, header in pairs if header.frames}
    checked = {folder[: depth + 1] for folder in folders for depth in range(len(folder))}
    headerless = [*tree.closed, *(file.parts for file, header in pairs if not header.frames)]
    inside |= places_named_like(inside, headerless) - checked
    return {(*tree.above, *place) for place in inside} | {tree.path[:depth] for depth in above}


def _dicom_candidates(
    kinds: Mapping[str, list[tuple[File, Header]]],
    overrides: Mapping[str, str],
    preference: SeriesPreference,
) -> list[Candidate]:
    studies = dicom.gather(kinds["dicom"])
    suspects = [(file, header.kind) for file, header in kinds["damaged"] + kinds["unknown"]]
    orphans = dicom.assign_damaged(studies, suspects)
    constant = dicom.constant_patient(studies)

    def study_scan(study: dicom.StudyFiles, name: Name) -> Scan:
        requested = overrides.get(name.id, overrides.get("*"))
        return dicom_scan(study, name, requested, constant, preference)

    def damaged_scan(files: list[File], name: Name) -> Scan:
        return unreadable(damage_report(files, name), name)

    candidates = [Candidate(_files_of_study(s), partial(study_scan, s)) for s in studies]
    for files in by_folder(orphans).values():
        scan = ScanFiles([file.parts for file in files], stem="damaged files")
        candidates.append(Candidate(scan, partial(damaged_scan, files)))
    return candidates


def _files_of_study(files: dicom.StudyFiles) -> ScanFiles:
    descriptions = {image.frame.series.description for image in files.images}
    return ScanFiles(
        files.paths, files.study.uid, patient=files.study.patient, descriptions=descriptions
    )
