"""A tree's DICOM files as studies, and each study as one scan."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.dicom.choice import choose, has_contrast, is_sharp, region
from bagwise.io.dicom.frames import Location
from bagwise.io.dicom.records import Header, Study
from bagwise.io.dicom.scan import DicomScan
from bagwise.io.dicom.stacks import Image, Stack, split_series, stacks_of
from bagwise.io.geometry import Turn
from bagwise.io.identity import natural_key, patient_key
from bagwise.io.naming import Name, common_path
from bagwise.io.tree import File, Parts, fingerprint

_FEWEST_FOR_CONSTANT_ID = 3
_CONTINUES_MM = 15.0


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
    orphans = []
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


def dicom_scan(
    files: StudyFiles, name: Name, wanted: str | None, constant: str | None
) -> DicomScan:
    study = files.study
    names = {
        "StudyInstanceUID": study.uid_alias,
        "AccessionNumber": study.accession,
        "PatientID": study.patient,
    }
    known = not study.patient_is_placeholder and study.patient != constant
    common: dict[str, Any] = {
        "id": name.id,
        "aliases": {**name.aliases, **{kind: alias for kind, alias in names.items() if alias}},
        "patient": patient_key(study.patient) if known else None,
    }
    stacks = [stack for series in split_series(files.images) for stack in stacks_of(series)]
    stack, lost = choose(stacks, wanted)
    try:
        _refuse_damage(files, stack, name)
        if stack is None:
            asked = "" if wanted is None else f" that matches --series {wanted!r}"
            raise RefusedScanError(
                f"It has no axial CT series in Hounsfield units{asked}: {_listed(lost)}."
            )
        common["series"] = _summary(stack)
        encoding = stack.images[0].frame.encoding
        limits.check_size(max(len(stack.images), encoding.frames), encoding.rows, encoding.columns)
    except RefusedScanError as error:
        return DicomScan(**common, fingerprint=name.id, refusal=str(error))
    if ids := [image.frame.challenge_id for image in stack.images if image.frame.challenge_id]:
        common["aliases"]["slices"] = " ".join(ids)
    return _scan_of(stack, lost, _sources(stack.images, name), common)


def _refuse_damage(files: StudyFiles, stack: Stack | None, name: Name) -> None:
    """Refuse the study if a damaged file could be one of the chosen series."""
    chosen = stack.images if stack else []
    folders = {image.file.parts[:-1] for image in chosen}
    damaged = [file for file in files.strays if not stack or file.parts[:-1] in folders]
    for file, frame, _ in files.images:
        if frame.offset is None and (not stack or frame.series.uid == stack.series.uid):
            is_slice = not frame.series.unusable or not frame.encoding.rows
            damaged += [file] * is_slice
    if damaged:
        raise RefusedScanError(damage_report(list(dict.fromkeys(damaged)), name))


def damage_report(files: Sequence[File], name: Name) -> str:
    first = name.source_of(files[0]) or "One file"
    subject = f"{first} is" if len(files) == 1 else f"{first} and {len(files) - 1} more are"
    return f"{subject} damaged: cut short or unreadable. Export the study again."


def _scan_of(
    stack: Stack, lost: dict[Stack, str], sources: list[str], common: dict[str, Any]
) -> DicomScan:
    turn = stack.plane.turn if stack.plane else Turn()
    spacing = stack.series.spacing
    missing = _missing(stack, list(lost), sources)
    remarks = {
        "It has a single slice, which is not a whole scan.": len(stack.images) == 1,
        "It was taken with a contrast agent.": has_contrast(stack),
        "It has a bone kernel, whose noise hides faint findings.": is_sharp(stack),
        "Its pixels were compressed with loss.": stack.series.lossy,
        f"Passed over: {_listed(lost)}.": bool(lost),
    }
    twins = [(place, image) for place, images in stack.twins.items() for image in images]
    everything = [*stack.images, *(image for _, image in twins)]
    return DicomScan(
        **common,
        fingerprint=fingerprint(
            [image.file for image in everything], [image.frame.place for image in everything]
        ),
        locations=tuple(map(_location, stack.images)),
        twins=tuple((place, _location(image)) for place, image in twins),
        turn=turn,
        sources=tuple(sources),
        positions=tuple(stack.heights) if stack.placed else None,
        spacing=(spacing[turn.transpose], spacing[not turn.transpose]) if spacing else None,
        thickness=stack.thickness,
        tilt=stack.plane.tilt if stack.plane else None,
        oriented=stack.placed and stack.plane is not None,
        contrast=has_contrast(stack),
        incomplete=bool(missing) or len(stack.images) == 1,
        repairs=(*stack.repairs, *missing),
        notes=tuple(remark for remark, applies in remarks.items() if applies),
    )


def _location(image: Image) -> Location:
    frame = image.frame
    return Location(image.file, frame.encoding, frame.offset or 0, frame.place, frame.compressed)


def _missing(stack: Stack, others: Sequence[Stack], sources: Sequence[str]) -> list[str]:
    """Holes, and parts of the same acquisition that lie in other stacks."""
    heights, faults = stack.heights, []
    if stack.holes:
        holes = [
            f"{f'a gap of {heights[n + 1] - heights[n]:.1f} mm ' * stack.placed}after {sources[n]}"
            for n in stack.holes[:3]
        ]
        more = f", and {len(stack.holes) - 3} more" * (len(stack.holes) > 3)
        faults.append(f"Slices are missing: {', '.join(holes)}{more}.")
    for other in others:
        if other.placed and stack.placed and _continues(stack, other):
            faults.append(f"Slices are missing: the scan goes on in {other.title}, not read.")
    return faults[:2]


def _continues(stack: Stack, other: Stack) -> bool:
    low, high = stack.heights[0], stack.heights[-1]
    outside = [height for height in other.heights if not low - 1 <= height <= high + 1]
    if other.series.uid == stack.series.uid and not other.pass_number:
        return len(outside) > 1
    alike = all(
        trait(other) == trait(stack)
        for trait in (has_contrast, is_sharp, lambda s: s.series.body_part, region)
    )
    near = bool(outside) and min(min(abs(h - low), abs(h - high)) for h in outside) < _CONTINUES_MM
    return alike and near and len(outside) > max(1, 0.7 * len(other.heights))


def _sources(images: Sequence[Image], name: Name) -> list[str]:
    below = len(common_path([image.file.parts[:-1] for image in images]))
    sources = []
    for place, (file, frame, _) in enumerate(images):
        number = f"slice {place}" if frame.instance is None else f"instance {frame.instance:g}"
        source = name.source_of(file, below) or number
        sources.append(f"{source}#{frame.place + 1}" if frame.encoding.frames > 1 else source)
    return sources


def _summary(stack: Stack) -> str:
    series = stack.series
    heading = " ".join(filter(None, [stack.number, series.description]))
    thickness = stack.thickness and f"{stack.thickness:.3g} mm"
    return ", ".join(filter(None, [heading, series.kernel, thickness]))


def _listed(lost: dict[Stack, str]) -> str:
    entries = {f"{stack.title}: {reason}" for stack, reason in lost.items()}
    return "; ".join(sorted(entries, key=natural_key))
