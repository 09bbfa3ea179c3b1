"""A tree's DICOM files as studies."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bagwise.io.dicom.headers.records import Header, Study
from bagwise.io.dicom.regrouping import are_evenly_spaced, form_one_stack, is_slice, separate_scans
from bagwise.io.dicom.stacks import Image, grouped
from bagwise.io.discovery.tree import File, Parts

_FEWEST_FOR_CONSTANT_ID = 3
_SCATTERED = "Its files have different study UIDs, and were joined by their folder and positions."
_TWO_IDS = "The PatientID changes within its series, so the commonest one was kept."
_SHARED_UID = "It shares its UIDs with another scan, and was told apart by its folder and slices."


@dataclass(eq=False)
class StudyFiles:
    """One study's images, and the damaged files that belong to it or may do so."""

    study: Study
    images: list[Image] = field(default_factory=list)
    damaged: list[File] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[Parts]:
        return [image.file.parts for image in self.images] + [file.parts for file in self.damaged]


def gather(headers: Iterable[tuple[File, Header]]) -> list[StudyFiles]:
    """Group by UID and patient, and then put right what an anonymiser has parted or joined."""
    studies = _join_patients(_join_scattered(_by_uid(headers)))
    return [part for study in studies for part in _separated(study)]


def _by_uid(headers: Iterable[tuple[File, Header]]) -> list[StudyFiles]:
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
            studies[key].damaged.append(file)
        else:
            studies[key].images += [Image(file, frame) for frame in header.frames]
    return list(studies.values())


def _join_scattered(studies: list[StudyFiles]) -> list[StudyFiles]:
    """Join the files that each have a StudyInstanceUID of their own, if they make a scan."""
    neighbours = defaultdict(list)
    for study in studies:
        if len(study.images) == 1:
            neighbours[study.images[0].file.parts[:-1]].append(study)
    scattered: dict[object, list[StudyFiles]] = defaultdict(list)
    for folder, files in neighbours.items():
        by_patient = defaultdict(list)
        for study in files:
            by_patient[study.study.patient].append(study)
        # The PatientID may have been drawn anew for each file too.
        is_drawn = len(by_patient) == len(files) and form_one_stack(_slices_of(files))
        for members in [files] if is_drawn else by_patient.values():
            series = grouped(_slices_of(members), _placement)
            if any(map(are_evenly_spaced, series.values())):
                first = members[0].study
                # The series of one patient's visit may lie in folders side by side.
                home = folder if first.patient_is_placeholder else folder[:-1]
                scattered[home, first.patient, first.visit] += members
    joined = [_joined(members, _SCATTERED) for members in scattered.values()]
    for study in joined:
        study.images = list(map(_without_series_uid, study.images))
    return _replaced(studies, list(scattered.values()), joined)


def _slices_of(studies: Iterable[StudyFiles]) -> list[Image]:
    return [image for study in studies for image in study.images if is_slice(image)]


def _placement(image: Image) -> object:
    series, position = image.frame.series, image.frame.position or (0,)
    return series.number, series.spacing, series.orientation, round(position[0] / 5)


def _without_series_uid(image: Image) -> Image:
    return image._replace(frame=image.frame._replace(series=image.frame.series._replace(uid="")))


def _join_patients(studies: list[StudyFiles]) -> list[StudyFiles]:
    """Join the parts of a series in which the PatientID or the StudyInstanceUID changes."""
    holders: dict[str, list[StudyFiles]] = defaultdict(list)
    for study in studies:
        for uid in {image.frame.series.uid for image in study.images} - {""}:
            holders[uid].append(study)
    groups: list[list[StudyFiles]] = []
    taken: set[StudyFiles] = set()
    for uid, sharing in sorted((u, held) for u, held in holders.items() if len(held) > 1):
        owners = {i.file: s for s in sharing if s not in taken for i in s.images}
        slices = [i for i in _slices_of(sharing) if i.frame.series.uid == uid and i.file in owners]
        folders = grouped(slices, lambda image: image.file.parts[:-1]).values()
        for images in [slices] if form_one_stack(slices) else filter(form_one_stack, folders):
            group = list(dict.fromkeys(owners[image.file] for image in images))
            if len(group) > 1 and taken.isdisjoint(group):
                groups.append(group)
                taken.update(group)
    joined = [
        _joined(group, _TWO_IDS if len({s.study.patient for s in group}) > 1 else _SCATTERED)
        for group in groups
    ]
    return _replaced(studies, groups, joined)


def _joined(parts: Sequence[StudyFiles], repair: str) -> StudyFiles:
    main = max(parts, key=lambda part: (not part.study.patient_is_placeholder, len(part.images)))
    images = [image for part in parts for image in part.images]
    return StudyFiles(main.study, images, [f for part in parts for f in part.damaged], [repair])


def _replaced(
    studies: list[StudyFiles], groups: list[list[StudyFiles]], joined: list[StudyFiles]
) -> list[StudyFiles]:
    parts = {study for group in groups for study in group}
    return [study for study in studies if study not in parts] + joined


def _separated(study: StudyFiles) -> list[StudyFiles]:
    parts = separate_scans(study.images, anonymous=study.study.patient_is_placeholder)
    if len(parts) == 1:
        return [study]
    separated = []
    for images in parts:
        folders = {image.file.parts[:-1] for image in images}
        damaged = [file for file in study.damaged if file.parts[:-1] in folders]
        repairs = study.repairs or [_SHARED_UID]
        separated.append(StudyFiles(images[0].frame.study, images, damaged, repairs))
    return separated


def _is_a_patients_slice(header: Header) -> bool:
    return bool(header.frames[0].study.patient) and not header.frames[0].series.unsuitable


def assign_damaged(studies: Sequence[StudyFiles], files: Iterable[tuple[File, str]]) -> list[File]:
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
            (next(iter(owners)).damaged if len(owners) == 1 else orphans).append(file)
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
