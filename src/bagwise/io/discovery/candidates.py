"""Files grouped into scans that have no name yet."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from zipfile import BadZipFile

from bagwise.errors import RefusedScanError
from bagwise.io.discovery.archives import COMPRESSIONS, archive_format, archive_refusal
from bagwise.io.discovery.folder_names import VIEWER_FOLDER
from bagwise.io.discovery.naming import Name, ScanFiles, common_path
from bagwise.io.discovery.tree import File, Parts, Tree
from bagwise.io.identifiers import patient_key, without_extension
from bagwise.io.pictures.pixels import page_count
from bagwise.io.pictures.scan import group_pictures, picture_scan
from bagwise.io.scan import Scan, Volume
from bagwise.io.volumes.cases import Case, cases_of
from bagwise.io.volumes.scan import open_volume, volume_scan
from bagwise.io.window import Window


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UnreadableScan(Scan):
    """Files that may be a scan, but of which not even a header can be read."""

    def _decode(self) -> Volume:
        raise RefusedScanError(self.refusal)


class Candidate(NamedTuple):
    """A scan that has no name yet. `data` are the files that its detached header names."""

    files: ScanFiles
    build: Callable[[Name], Scan]
    data: Sequence[Parts] = ()
    passed_over: Sequence[Parts] = ()


def paths_of(candidates: Iterable[Candidate]) -> set[Parts]:
    return {path for c in candidates for path in (*c.files.paths, *c.data, *c.passed_over)}


def unreadable(reason: str, name: Name) -> Scan:
    return UnreadableScan(
        id=name.id, identifiers=name.identifiers, fingerprint=name.id, refusal=reason
    )


def by_folder(files: Iterable[File]) -> dict[Parts, list[File]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.parts[:-1]].append(file)
    return folders


def volume_candidates(
    files: Sequence[File], unknown: Sequence[File], window: Window | None
) -> list[Candidate]:
    """`unknown` may hold the data file of a pair whose header is missing, or lies outside DATA."""
    volumes = [open_volume(file) for file in files]
    headers = {without_extension("/".join(file.parts)) for file in files}
    named = {file.parts for volume in volumes for file in volume.files}
    volumes += [
        open_volume(file)
        for file in unknown
        if file.parts[-1].lower().endswith((".img", ".img.gz"))
        and not (file.parts in named or without_extension("/".join(file.parts)) in headers)
    ]
    folders = defaultdict(list)
    for volume in volumes:
        folders[volume.file.parts[:-1]].append(volume)
    candidates = []
    for folder, in_folder in folders.items():
        for case in cases_of(in_folder, is_top=len(folder) < 2):
            patient = patient_key("/".join(folder)) if case.shares_patient else None
            build = partial(
                volume_scan, case.volume, window=window, notes=case.notes, patient=patient
            )
            others = [file.parts for volume in case.passed_over for file in volume.files]
            data = [file.parts for file in case.volume.files]
            candidates.append(Candidate(_files_of_case(case), build, data, others))
    return candidates


def _files_of_case(case: Case) -> ScanFiles:
    """A converter, known by what it leaves beside a volume, names the file after its series."""
    file = case.volume.file
    stem = without_extension(file.parts[-1])
    is_converted = case.passed_over or file.beside(f"{stem}.json")
    return ScanFiles([file.parts], descriptions=[stem] if is_converted else [])


def archive_candidates(files: Sequence[File]) -> list[Candidate]:
    """One refusal for each archive, and one for all the singly compressed files of a folder."""
    groups = defaultdict(list)
    for file in files:
        head = b""
        with suppress(OSError, BadZipFile), file.open() as stream:
            head = stream.read(1024)
        kind = archive_format(file.parts[-1], head) or "unknown"
        groups[kind, file.parts[:-1] if kind in COMPRESSIONS else file.parts].append(file.parts)
    return [
        Candidate(
            ScanFiles(paths, stem="compressed files", is_unopened=True),
            partial(unreadable, archive_refusal(kind)),
        )
        for (kind, _), paths in groups.items()
    ]


def picture_candidates(
    files: Sequence[File], window: Window | None, others: Sequence[ScanFiles]
) -> list[Candidate]:
    """Among other scans, pictures are mostly a viewer's icons, or previews with names in them."""
    studies = {common_path([path[:-1] for path in scan.paths]) for scan in others if scan.uid}
    if len(others) > 1 or studies != {others[0].paths[0][:1] for _ in others}:
        studies = {folder for folder in studies if len(folder) > 1}
    candidates = []
    for folder, pictures in by_folder(files).items():
        in_study = any(folder[:depth] in studies for depth in range(1, len(folder) + 1))
        if others and (in_study or len(folder) < 2 or any(map(VIEWER_FOLDER.search, folder[1:]))):
            continue
        groups = group_pictures(pictures)
        if pictures[0].parts[-1].lower().endswith(("tif", "tiff")) and page_count(pictures[0]) > 1:
            groups = {file.parts[-1]: [file] for file in pictures}
        elif others:
            groups = {stem: group for stem, group in groups.items() if len(group) > 1}
        for stem, group in groups.items():
            scan = ScanFiles([file.parts for file in group], stem=stem)
            candidates.append(Candidate(scan, partial(picture_scan, group, window=window)))
    return candidates


def closed_candidates(tree: Tree) -> list[Candidate]:
    """A refusal for each part of the tree that could not be opened."""
    return [
        Candidate(ScanFiles([parts]), partial(unreadable, why))
        for parts, why in tree.closed.items()
    ]
