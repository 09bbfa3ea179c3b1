"""Scan IDs from the folders that hold the scans, without what identifies a patient."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bagwise.io.discovery.folder_names import (
    is_collection,
    is_counter,
    is_generic,
    is_numbered_patient,
    is_only_study_beside,
    is_patient_counter,
)
from bagwise.io.discovery.tree import File, Parts, Tree
from bagwise.io.identifiers import Identifiers, conceal, patient_key, without_extension

_MOST_FOLDERS = 8
_HASHED_BYTES = 2**18


class ScanFiles(NamedTuple):
    """The files of one scan.

    Attributes:
        uid: The ID to fall back on where no folder or file gives one.
        stem: What the names of the files share, if the folder holds other scans too.
        patient: The PatientID, by which a folder is known to be a patient's.
        descriptions: Those of its series.
        is_unopened: It is an archive that may hold anything, so it changes no other scan's ID.
    """

    paths: Sequence[Parts]
    uid: str = ""
    stem: str = ""
    patient: str = ""
    descriptions: Collection[str] = ()
    is_unopened: bool = False


class Name(NamedTuple):
    id: str
    identifiers: Identifiers
    private: Collection[Parts] = ()

    def source_of(self, file: File, below: int = -1) -> str | None:
        """The file's path from depth `below` on, unless that would identify the patient."""
        path = (*file.above, *file.parts)
        return _shown(path, len(file.above) + below % len(file.parts), self.private)


def common_path(paths: Sequence[Parts]) -> Parts:
    first, last = min(paths), max(paths)
    shared = next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), None)
    return first[:shared]


def name_scans(
    scans: Sequence[ScanFiles], tree: Tree, private: Collection[Parts] = ()
) -> list[Name]:
    """Name each scan by the highest folder or file that holds all of it alone.

    Args:
        private: The folders and files whose own name identifies a patient, as whole paths.
    """
    namer = _Namer(scans, tree, private)
    homes = [namer.home(scan) for scan in scans]
    choices = [namer.choices(scan, home) for scan, home in zip(scans, homes, strict=True)]
    ids = [next(options) for options in choices]
    # Where two scans would get the same name, each gets a longer one.
    while len(taken := Counter(name.casefold() for name in ids)) < len(ids):
        ids = [
            next(options, f"{name}-{number}") if taken[name.casefold()] > 1 else name
            for number, (name, options) in enumerate(zip(ids, choices, strict=True))
        ]
    return [
        Name(name, namer.identifiers(scan, home), private)
        for name, scan, home in zip(ids, scans, homes, strict=True)
    ]


class _Namer:
    """Paths here begin at the top of the disk, since DATA may lie inside a patient's folder."""

    def __init__(self, scans: Sequence[ScanFiles], tree: Tree, private: Collection[Parts]) -> None:
        self._tree, self._private = tree, private
        self._root = len(tree.above) + 1
        self._holders: dict[Parts, list[ScanFiles]] = defaultdict(list)
        for scan in scans:
            for folder in () if scan.is_unopened else self._folders(scan):
                self._holders[folder].append(scan)
        self._patients = {
            folder: {patient_key(scan.patient) for scan in held}
            for folder, held in self._holders.items()
        }

    def _whole(self, scan: ScanFiles) -> Parts:
        return (*self._tree.above, *common_path(scan.paths))

    def _folders(self, scan: ScanFiles) -> set[Parts]:
        """DATA and the folders below it that hold any of the scan's files."""
        return {
            (*self._tree.above, *folder[:depth])
            for folder in {path[:-1] for path in scan.paths}
            for depth in range(1, len(folder) + 1)
        }

    def _holds_only(self, place: Parts, scan: ScanFiles) -> bool:
        return all(other is scan for other in self._holders.get(place, ()))

    def _is_patient_folder(self, folder: Parts) -> bool:
        """Whether the folder is named after the one patient whose scans it holds."""
        inside = folder if len(folder) >= self._root else self._tree.path
        patients = self._patients.get(inside, set())
        is_named = folder in self._private or patient_key(folder[-1]) in patients
        return len(patients) == 1 and (is_named or is_numbered_patient(folder[-1]))

    def home(self, scan: ScanFiles) -> Parts | None:
        """The folder or file that names the scan."""
        whole = self._whole(scan)
        below = [whole[:depth] for depth in range(self._root + 1, len(whole) + 1)]
        is_file = len(scan.paths[0]) == 1
        if not (is_file or scan.is_unopened) and self._holds_only(self._tree.path, scan):
            return self._home_of_only_scan(scan, below) or (None if scan.uid else whole)
        if home := next((place for place in below if self._holds_only(place, scan)), None):
            return home
        if scan.stem and not is_file:
            return (*whole, scan.stem)
        return whole if is_file or not scan.uid else None

    def _home_of_only_scan(self, scan: ScanFiles, below: list[Parts]) -> Parts | None:
        """DATA may be an export of one study, or a patient's, study's or series' folder."""
        upwards, folder = [], self._tree.path
        while len(folder) > 1 and not is_collection(folder[-1]):
            upwards.append(folder)
            is_wanted = is_generic(folder[-1], scan.descriptions) or self._is_patient_folder(
                folder[:-1]
            )
            if not (is_wanted and is_only_study_beside(Path(*folder))):
                break
            folder = folder[:-1]
        patient_folders = [place for place in reversed(upwards) if self._is_patient_folder(place)]
        telling = [p for p in (*below, *upwards) if not is_generic(p[-1], scan.descriptions)]
        return next(iter([*patient_folders, *telling, *reversed(upwards), *below]), None)

    def choices(self, scan: ScanFiles, home: Parts | None) -> Iterator[str]:
        """Possible IDs, the best first."""
        if home:
            start = self._start_of_name(home)
            if name := _shown(home, start, self._private):
                yield "/".join(map(without_extension, name.split("/"))).strip() or name
                for longer in range(start, min(start, self._root) - 1, -1):
                    if name := _shown(home, longer, self._private):
                        yield name
        if scan.uid:
            yield scan.uid
        yield f"scan-{self._content_digest(scan)}"

    def _start_of_name(self, home: Parts) -> int:
        """One of a patient's several studies is named with the patient's folder."""
        start = len(home) - 1
        if start > 1 and self._is_patient_folder(home[:-1]):
            return start - 1
        if is_counter(home[-1]):
            for above in range(start - 1, 0, -1):
                if is_collection(home[above]):
                    break
                if not is_generic(home[above]) or is_patient_counter(home[above]):
                    return above
        return start

    @cached_property
    def _files(self) -> dict[Parts, File]:
        return {file.parts: file for file in self._tree.files}

    def _content_digest(self, scan: ScanFiles) -> str:
        """Unlike a digest of its path, this cannot be guessed back to a name or number."""
        digest = hashlib.sha256()
        with suppress(Exception), self._files[min(scan.paths)].open() as stream:
            digest.update(stream.read(_HASHED_BYTES))
        return digest.hexdigest()[:12]

    def identifiers(self, scan: ScanFiles, home: Parts | None) -> Identifiers:
        whole = self._whole(scan)
        places = {home or whole, whole, *self._folders(scan)}
        alone = sorted((p for p in places if self._holds_only(p, scan)), key=lambda p: (len(p), p))
        shared = home or (*whole, "")
        above = [shared[:depth] for depth in range(self._root + 1, len(shared))]
        parents = [place for place in above if place not in alone]
        folders = alone[:_MOST_FOLDERS]
        names = {path: conceal(without_extension(path[-1])) for path in (*folders, *parents)}
        whole_path = [conceal("/".join(home[self._root :]))] if home and above else []
        return Identifiers(
            folders=(*(names[path] for path in folders), *whole_path),
            parents=tuple(names[path] for path in parents),
            personal=tuple(name for path, name in names.items() if path in self._private),
        )


def _shown(path: Parts, start: int, private: Collection[Parts]) -> str | None:
    if private and any(path[: depth + 1] in private for depth in range(start, len(path))):
        return None
    # File names are bytes, and those that are not UTF-8 could not be written to a report.
    return "/".join(path[start:]).encode(errors="replace").decode()
