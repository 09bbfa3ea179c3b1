"""Which volume files of a folder are scans. A converter leaves several files for one series."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bagwise.io.identifiers import without_extension
from bagwise.io.pictures.scan import MASK_NAME
from bagwise.io.volumes.scan import VolumeFile

_RESAMPLED = re.compile(r"(_(Tilt|Eq|Crop)(_\d+)?)+$")
_SCOUT_NAME = re.compile(r"scout|locali[sz]er|topogram|surview|scanogram", re.I)
_SERIES_NAME = re.compile(r"(.*\D)_(\d{1,4})")
_MOST_SCOUT_IMAGES = 3


class Case(NamedTuple):
    """One scan of a folder.

    Attributes:
        passed_over: The copies of it, and the scouts and masks that belong to it.
        shares_patient: Whether it and the folder's other scans look like series of one study.
    """

    volume: VolumeFile
    passed_over: tuple[VolumeFile, ...] = ()
    notes: tuple[str, ...] = ()
    shares_patient: bool = False


def cases_of(volumes: Sequence[VolumeFile], *, is_top: bool) -> list[Case]:
    """One folder's volumes as scans.

    Args:
        is_top: Whether the folder is DATA itself, where a thin volume may be a case of its own.
    """
    copies = defaultdict(list)
    for volume in volumes:
        copies[_series(volume)].append(volume)
    cases = [_best_copy(same) for same in copies.values()]
    extras = [case for case in cases if _is_extra(case.volume, is_top)]
    scans = [case for case in cases if not _is_extra(case.volume, is_top)]
    if len(scans) == 1 and extras:
        others = [volume for case in extras for volume in (case.volume, *case.passed_over)]
        note = f"Passed over: {len(others)} scout, mask or single picture beside it."
        (case,) = scans
        return [Case(case.volume, (*case.passed_over, *others), (*case.notes, note))]
    if len(scans) > 1 and len(scans) < len(volumes) and _are_series_of_one_study(scans):
        note = "Its folder holds other series of what seems one study. They count as one patient."
        return [case._replace(notes=(*case.notes, note), shares_patient=True) for case in scans]
    return cases


def _series(volume: VolumeFile) -> str:
    return _RESAMPLED.sub("", without_extension(volume.file.parts[-1]))


def _best_copy(copies: list[VolumeFile]) -> Case:
    """The original has the true pixels, but false positions if its slices had to be equalised."""

    def rank(volume: VolumeFile) -> tuple[bool, ...]:
        suffix = without_extension(volume.file.parts[-1]).removeprefix(_series(volume))
        is_oriented = bool(volume.header and volume.header.oriented)
        changes = ("_Crop" in suffix, "_Eq" not in suffix, "_Tilt" in suffix)
        return bool(volume.refusal), *changes, not is_oriented

    best, *others = sorted(copies, key=rank)
    note = f"Passed over: {len(others)} resampled or converted copy of it."
    return Case(best, tuple(others), (note,) if others else ())


def _is_extra(volume: VolumeFile, is_top: bool) -> bool:
    name, layout = volume.file.parts[-1], volume.layout
    if MASK_NAME.search(name):
        return True
    if not layout or min(layout.shape) > _MOST_SCOUT_IMAGES:
        return False
    return layout.is_scout or bool(_SCOUT_NAME.search(name)) or (layout.slices == 1 and not is_top)


def _are_series_of_one_study(cases: Sequence[Case]) -> bool:
    """Whether each is named as converters name a series: its own description and own number."""
    names = [
        match.groups() for case in cases if (match := _SERIES_NAME.fullmatch(_series(case.volume)))
    ]
    descriptions, numbers = {name[0] for name in names}, {name[1] for name in names}
    return len(descriptions) == len(numbers) == len(cases)
