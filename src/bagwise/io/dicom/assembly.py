"""One study as one scan, or as the reason why it is none."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.dicom.choice import Candidate, choose, may_be_one_scan
from bagwise.io.dicom.headers.records import BAD_RESCALE
from bagwise.io.dicom.scan import DicomScan
from bagwise.io.dicom.stacks import ADJOINING_MM, Image, Stack, split_series, stacks_of
from bagwise.io.dicom.studies import StudyFiles
from bagwise.io.discovery.naming import Name, common_path
from bagwise.io.discovery.tree import File, fingerprint
from bagwise.io.geometry import Turn
from bagwise.io.identifiers import natural_key, patient_key
from bagwise.io.preference import SeriesPreference
from bagwise.utils.text import some_of

_MOSTLY = 0.7


def dicom_scan(
    files: StudyFiles,
    name: Name,
    requested: str | None,
    constant: str | None,
    preference: SeriesPreference,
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
    stacks = [
        stack
        for series in split_series(files.images)
        for stack in stacks_of(series, sort_all=requested is not None)
    ]
    chosen, others = choose(stacks, preference, requested)
    try:
        _refuse_damage(files, chosen.stack if chosen else None, name)
        if chosen is None:
            asked = "" if requested is None else f" that matches --series {requested!r}"
            raise RefusedScanError(
                f"It has no axial CT series in Hounsfield units{asked}: {_listed(others)}."
            )
        stack = chosen.stack
        common |= {"series": _summary(stack), "series_requested": requested is not None}
        encoding = stack.images[0].frame.encoding
        limits.check_size(max(len(stack.images), encoding.frames), encoding.rows, encoding.columns)
    except RefusedScanError as error:
        return DicomScan(**common, fingerprint=name.id, refusal=str(error))
    if ids := [image.frame.challenge_id for image in stack.images if image.frame.challenge_id]:
        common["identifiers"] = replace(identifiers, slices=tuple(ids))
    sources = _sources(stack.images, name)
    missing = _missing_slices(chosen, others, sources, preference)
    repairs = [*files.repairs, *stack.repairs, *missing]
    is_enhanced = chosen.has_contrast and not preference.contrast
    against = stack.unsuitable or ("a contrast series" if is_enhanced else "")
    if requested is not None and against:
        repairs.append(f"It was read because --series names it, though it is {against}.")
    return _scan_of(
        stack,
        sources,
        **common,
        contrast=chosen.has_contrast,
        incomplete=bool(missing) or len(stack.images) == 1,
        repairs=tuple(repairs),
        notes=_notes(chosen, others, preference),
    )


def _refuse_damage(files: StudyFiles, stack: Stack | None, name: Name) -> None:
    """Refuse the study if a damaged file could be one of the chosen series."""
    chosen = stack.images if stack else []
    folders = {image.file.parts[:-1] for image in chosen}
    damaged = [file for file in files.damaged if not stack or file.parts[:-1] in folders]
    for file, frame, _ in files.images:
        may_be_slice = not frame.series.unsuitable or not frame.encoding.rows
        in_series = not stack or frame.series.uid == stack.series.uid
        if frame.offset is None and may_be_slice and in_series:
            damaged.append(file)
    if damaged:
        raise RefusedScanError(damage_report(list(dict.fromkeys(damaged)), name))


def damage_report(files: Sequence[File], name: Name) -> str:
    first = name.source_of(files[0]) or "One file"
    subject = f"{first} is" if len(files) == 1 else f"{first} and {len(files) - 1} more are"
    return f"{subject} damaged: cut short or unreadable. Export the study again."


def _scan_of(stack: Stack, sources: list[str], **fields: Any) -> DicomScan:
    turn = stack.plane.turn if stack.plane else Turn()
    spacing = stack.series.spacing
    duplicates = [(index, image) for index, images in stack.duplicates.items() for image in images]
    images = [*stack.images, *(image for _, image in duplicates)]
    is_axial = stack.plane is not None and stack.plane.name == "axial"
    return DicomScan(
        **fields,
        fingerprint=fingerprint(
            [image.file for image in images],
            [image.frame.number for image in images],
            fields["series_requested"],
        ),
        locations=tuple(image.location for image in stack.images),
        duplicates=tuple((index, image.location) for index, image in duplicates),
        turn=turn,
        corners=tuple(filter(None, (image.frame.position for image in stack.images)))
        if stack.has_positions
        else (),
        orientation=stack.series.orientation or (),
        sources=tuple(sources),
        positions=tuple(stack.heights) if stack.has_positions else None,
        spacing=(spacing[turn.transpose], spacing[not turn.transpose]) if spacing else None,
        thickness=stack.thickness,
        tilt=stack.plane.tilt if stack.plane else None,
        oriented=stack.has_positions and is_axial,
    )


def _notes(
    chosen: Candidate, others: Sequence[Candidate], preference: SeriesPreference
) -> tuple[str, ...]:
    stack, too_sharp = chosen.stack, chosen.sharp and not preference.sharp
    notes = {
        "It has a single slice, which is not a whole scan.": len(stack.images) == 1,
        "It was taken with a contrast agent.": chosen.has_contrast,
        "It has a bone kernel, whose noise hides faint findings.": too_sharp,
        "It is a spectral image, not a conventional one.": stack.series.spectral,
        "It is stored as Secondary Capture, not as CT.": stack.series.secondary_capture,
        "Its pixels were compressed with loss.": stack.series.lossy,
        f"Passed over: {_listed(others)}.": bool(others),
    }
    return tuple(note for note, applies in notes.items() if applies)


def _missing_slices(
    chosen: Candidate,
    others: Sequence[Candidate],
    sources: Sequence[str],
    preference: SeriesPreference,
) -> list[str]:
    """Name the stack's gaps, and the parts of the same scan that lie in other stacks."""
    stack, heights = chosen.stack, chosen.stack.heights
    faults = [
        f"a gap of {heights[n + 1] - heights[n]:.1f} mm after {sources[n]}"
        if stack.has_positions
        else f"a gap after {sources[n]}"
        for n in stack.gaps
    ]
    rest = [other.stack for other in others if _continues(chosen, other, preference)]
    faults += [f"the scan goes on in {other.title}" for other in rest]
    return [f"Slices are missing: {some_of(faults)}. Export it again."] if faults else []


def _continues(chosen: Candidate, rival: Candidate, preference: SeriesPreference) -> bool:
    stack, other = chosen.stack, rival.stack
    same_series = other.series.uid == stack.series.uid and not other.pass_number
    same_series &= bool(stack.series.uid) or other.series.number == stack.series.number
    if other.unsuitable != stack.unsuitable or not (stack.has_positions and other.has_positions):
        # Slices of the same series whose header is faulty, as against scouts and screen saves.
        return same_series and other.unsuitable in ("", BAD_RESCALE)
    low, high = stack.heights[0], stack.heights[-1]
    outside = [height for height in other.heights if not low - 1 <= height <= high + 1]
    adjoins = any(min(abs(h - low), abs(h - high)) < ADJOINING_MM for h in outside)
    if same_series:
        return adjoins or len(outside) > 1
    enough = len(outside) > 1 or other.series.number == stack.series.number
    lies_beyond = adjoins and enough and len(outside) > _MOSTLY * len(other.heights)
    return lies_beyond and may_be_one_scan(chosen, rival, preference)


def _sources(images: Sequence[Image], name: Name) -> list[str]:
    below = len(common_path([image.file.parts[:-1] for image in images]))
    sources = []
    for index, (file, frame, _) in enumerate(images):
        number = f"slice {index}" if frame.instance is None else f"instance {frame.instance:g}"
        source = name.source_of(file, below) or number
        sources.append(f"{source}#{frame.number + 1}" if frame.encoding.frames > 1 else source)
    return sources


def _summary(stack: Stack) -> str:
    series = stack.series
    heading = stack.title if stack.number or series.description else ""
    thickness = f"{stack.thickness:.3g} mm" if stack.thickness else ""
    return ", ".join(filter(None, [heading, series.kernel, thickness]))


def _listed(others: Sequence[Candidate]) -> str:
    entries = {f"{other.stack.title}: {other.rejection}" for other in others}
    return "; ".join(sorted(entries, key=natural_key))
