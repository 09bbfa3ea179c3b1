"""One study as one scan, or as the reason why it is none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.dicom.choice import choose, has_contrast, is_sharp
from bagwise.io.dicom.completeness import missing_slices
from bagwise.io.dicom.frames import Location
from bagwise.io.dicom.scan import DicomScan
from bagwise.io.dicom.stacks import Image, Stack, split_series, stacks_of
from bagwise.io.dicom.studies import StudyFiles
from bagwise.io.discovery.naming import Name, common_path
from bagwise.io.discovery.tree import File, fingerprint
from bagwise.io.geometry import Turn
from bagwise.io.identifiers import natural_key, patient_key


def dicom_scan(
    files: StudyFiles, name: Name, wanted: str | None, constant: str | None
) -> DicomScan:
    study = files.study
    identifiers = replace(
        name.identifiers,
        accession=study.accession,
        patient_id=study.patient,
        study_uid=study.uid or study.uid_alias,
    )
    known = not study.patient_is_placeholder and study.patient != constant
    common: dict[str, Any] = {
        "id": name.id,
        "identifiers": identifiers,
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
        common["identifiers"] = replace(identifiers, slices=tuple(ids))
    return _scan_of(stack, lost, _sources(stack.images, name), common)


def _refuse_damage(files: StudyFiles, stack: Stack | None, name: Name) -> None:
    """Refuse the study if a damaged file could be one of the chosen series."""
    chosen = stack.images if stack else []
    folders = {image.file.parts[:-1] for image in chosen}
    damaged = [file for file in files.strays if not stack or file.parts[:-1] in folders]
    for file, frame, _ in files.images:
        may_be_slice = not frame.series.unusable or not frame.encoding.rows
        in_series = not stack or frame.series.uid == stack.series.uid
        if frame.offset is None and may_be_slice and in_series:
            damaged.append(file)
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
    missing = missing_slices(stack, list(lost), sources)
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
    heading = stack.title if stack.number or series.description else ""
    thickness = f"{stack.thickness:.3g} mm" if stack.thickness else ""
    return ", ".join(filter(None, [heading, series.kernel, thickness]))


def _listed(lost: dict[Stack, str]) -> str:
    entries = {f"{stack.title}: {reason}" for stack, reason in lost.items()}
    return "; ".join(sorted(entries, key=natural_key))
