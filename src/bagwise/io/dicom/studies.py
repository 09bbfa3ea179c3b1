"""A tree's DICOM files as studies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bagwise.io.dicom.records import Header, Study
from bagwise.io.dicom.stacks import Image
from bagwise.io.discovery.tree import File, Parts

_FEWEST_FOR_CONSTANT_ID = 3


@dataclass(eq=False)
class StudyFiles:
    """One study's images, and the damaged files that belong to it or may do so."""

    study: Study
    images: list[Image] = field(default_factory=list)
    strays: list[File] = field(default_factory=list)

    @property
    def paths(self) -> list[Parts]:
        return [image.file.parts for image in self.images] + [file.parts for file in self.strays]


def gather(headers: Iterable[tuple[File, Header]]) -> list[StudyFiles]:
    """Group by study and patient, since some anonymisers give all studies one UID."""
    studies: dict[object, StudyFiles] = {}
    patients: dict[object, str] = {}
    # Slices come first, so that the other images join them even if their PatientID differs.
    for file, header in sorted(headers, key=lambda pair: not _is_a_patients_slice(pair[1])):
        study, series = header.frames[0][:2]
        uid = study.uid_alias or file.parts[:-1]
        usual = patients.setdefault(uid, study.patient)
        key = (uid, study.patient)
        if key not in studies and not _is_a_patients_slice(header):
            key = (uid, usual)
        if key not in studies:
            studies[key] = StudyFiles(study)
        if header.frames[0].offset is None and not series.uid:
            studies[key].strays.append(file)
        else:
            studies[key].images += [Image(file, frame) for frame in header.frames]
    return list(studies.values())


def _is_a_patients_slice(header: Header) -> bool:
    return bool(header.frames[0].study.patient) and not header.frames[0].series.unusable


def adopt_strays(studies: Sequence[StudyFiles], files: Iterable[tuple[File, str]]) -> list[File]:
    """Give damaged files to the study beside them, and return those that have none.

    A file of unknown content counts as damaged if it is named like the DICOM files beside it.
    """
    suspects = list(files)
    folders = {file.parts[:-1] for file, _ in suspects}
    beside: dict[Parts, set[StudyFiles]] = defaultdict(set)
    patterns = defaultdict(set)
    for study in studies:
        for image in study.images:
            if (folder := image.file.parts[:-1]) in folders:
                beside[folder].add(study)
                patterns[folder].add(_pattern(image.file))
    orphans: list[File] = []
    for file, kind in suspects:
        folder = file.parts[:-1]
        named_so = file.parts[-1].lower().endswith((".dcm", ".ima"))
        looks_so = _pattern(file) in patterns[folder] or (
            named_so and not (file.size and patterns[folder])
        )
        if kind == "damaged" or looks_so:
            owners = beside[folder]
            (next(iter(owners)).strays if len(owners) == 1 else orphans).append(file)
    return orphans


def _pattern(file: File) -> str:
    return re.sub(r"[a-f]*\d[\da-f]*", "0", file.parts[-1].lower())


def constant_patient(studies: Sequence[StudyFiles]) -> str | None:
    """The PatientID that an anonymiser gave to all studies, or to most of a large export."""
    for patient, count in Counter(study.study.patient for study in studies).most_common(1):
        if count >= _FEWEST_FOR_CONSTANT_ID and count > min(
            len(studies) - 1, 10 + len(studies) / 2
        ):
            return patient
    return None
