"""Telling from positions and pixels which files are one scan, where their UIDs mislead.

Anonymisers give many patients one UID, or each file its own. Slices of one scan complement each
other. Those of two scans repeat each other's positions or instance numbers.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from statistics import median_low

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.dicom.scan import hounsfield_slices
from bagwise.io.dicom.stacks import ADJOINING_MM, SAME_POSITION, Image, numbered_runs


class _Block:
    """The slices of one series in one folder."""

    def __init__(self, images: list[Image]) -> None:
        self.images = images
        self.study, self.series = images[0].frame[:2]
        self.folder = images[0].file.parts[:-1]

    @cached_property
    def levels(self) -> list[float]:
        return sorted(map(_level, self.images))

    @cached_property
    def instances(self) -> set[float]:
        """Empty if the instance numbers do not count the slices."""
        numbers = {image.frame.instance for image in self.images}
        counts = 2 * len(numbers) > len(self.images) > 1
        return {number for number in numbers if number is not None} if counts else set()

    @cached_property
    def acquisitions(self) -> set[float | None]:
        return {image.frame.acquisition for image in self.images}

    @cached_property
    def by_level(self) -> dict[float, Image]:
        return {round(_level(image), 1): image for image in self.images}

    @property
    def is_contiguous(self) -> bool:
        step = (self.levels[-1] - self.levels[0]) / max(1, len(self.levels) - 1)
        return 0 < step < 1.2 * (self.series.thickness or 0)


def is_slice(image: Image) -> bool:
    return bool(image.frame.position) and not image.frame.series.unsuitable


def _level(image: Image) -> float:
    return image.frame.position[2] if image.frame.position else 0.0


def form_one_stack(images: Sequence[Image]) -> bool:
    """Whether these slices follow on from each other, with no position or number twice."""
    levels = sorted(map(_level, images))
    steps = [upper - lower for lower, upper in pairwise(levels)]
    if not steps or not SAME_POSITION < min(steps) <= max(steps) < ADJOINING_MM:
        return False
    if len({(image.frame.series.spacing, image.frame.encoding[1:3]) for image in images}) > 1:
        return False
    instances = {image.frame.instance for image in images}
    if len(instances) > 1:
        return len(instances) == len(images)
    return median_low(steps) > 0.9 * (images[0].frame.series.thickness or 0)


def are_evenly_spaced(images: Iterable[Image]) -> bool:
    """Whether most steps equal the one before, as in a scan and not among unrelated slices."""
    levels = sorted({round(_level(image), 2) for image in images})
    steps = [upper - lower for lower, upper in pairwise(levels)]
    even = sum(abs(a - b) < 0.03 * a < 0.03 * ADJOINING_MM for a, b in pairwise(steps))
    return even > 0.5 * max(1, len(steps) - 1)


def separate_scans(images: list[Image], *, anonymous: bool) -> list[list[Image]]:
    """The images under one StudyInstanceUID and PatientID, as one list for each real study.

    Args:
        anonymous: The PatientID is a dummy, so it is no evidence that the images belong together.
    """
    blocks = _blocks(images)
    if len(blocks) == 1 and anonymous:
        return _separate_by_numbers(blocks[0], images)
    if len(blocks) < 2:
        return [images]
    are_two = partial(_are_two_scans, anonymous=anonymous)
    depths = range(2, max(len(block.folder) for block in blocks) + 1)
    keys: list[Callable[[Image], Hashable]] = [
        *(partial(_folder_at, depth) for depth in depths),
        lambda image: image.frame.study.visit,
        lambda image: (image.frame.series.uid, image.frame.series.spacing),
    ]
    for key in keys:
        parts = defaultdict(list)
        for block in blocks:
            parts[key(block.images[0])].append(block)
        if len(parts) < 2:
            continue
        apart = [
            name
            for name, part in parts.items()
            if any(
                are_two(one, other)
                for rest in parts.values()
                if rest is not part
                for one in part
                for other in rest
            )
        ]
        # Under a dummy ID, a folder that matches no other may still be a further patient's.
        if apart and anonymous and key is not keys[-1]:
            apart = list(parts)
        repeats_a_uid = len({block.series.uid for block in blocks}) < len(blocks)
        if apart and (len(apart) == len(parts) or anonymous or repeats_a_uid):
            studies: dict[Hashable, list[Image]] = {name: [] for name in apart}
            for image in images:
                studies.get(key(image), studies[apart[0]]).append(image)
            return [
                scan
                for study in studies.values()
                for scan in separate_scans(study, anonymous=anonymous)
            ]
    return [images]


def _separate_by_numbers(block: _Block, images: list[Image]) -> list[list[Image]]:
    """In one folder and under one set of UIDs, each scan still counts its slices from the start."""
    placed = [image._replace(height=_level(image)) for image in block.images]
    runs = [_Block(run) for run in numbered_runs(sorted(placed, key=_level))]
    for lower, upper in pairwise(runs):
        adjoin = 0 < upper.levels[0] - lower.levels[-1] < ADJOINING_MM
        are_alike = lower.acquisitions == upper.acquisitions and lower.series == upper.series
        if adjoin or not are_alike or lower.instances.isdisjoint(upper.instances):
            return [images]
    files = {image.file for image in block.images}
    rest = [image for image in images if image.file not in files]
    return [runs[0].images + rest, *(run.images for run in runs[1:])]


def _folder_at(depth: int, image: Image) -> Hashable:
    return image.file.parts[:-1][:depth]


def _blocks(images: Sequence[Image]) -> list[_Block]:
    blocks = defaultdict(list)
    for image in images:
        study, series = image.frame[:2]
        if image.frame.position and not series.unsuitable:
            key = (image.file.parts[:-1], series.uid, series.number, series.spacing, study.visit)
            blocks[key].append(image)
    return [_Block(members) for members in blocks.values() if len(members) > 1]


def _are_two_scans(one: _Block, other: _Block, *, anonymous: bool) -> bool:
    first, second = one.series, other.series
    same_uid = first.uid == second.uid
    other_visit = one.study.visit != other.study.visit
    if anonymous and other_visit and not same_uid:
        return True
    if first.number != second.number:
        return False
    if one.folder == other.folder and not (anonymous or other_visit):
        return False
    overlap = min(one.levels[-1], other.levels[-1]) - max(one.levels[0], other.levels[0])
    if -ADJOINING_MM < overlap <= SAME_POSITION:
        return False
    if not same_uid:
        # A scanner gives each series of a study a number of its own.
        if anonymous and first.number and one.folder != other.folder:
            return not (first.derived or second.derived)
        protocols = {(s.description, s.kernel, s.thickness, s.orientation) for s in (first, second)}
        return len(protocols) == 1 and (anonymous or bool(first.number))
    if not anonymous and one.acquisitions.isdisjoint(other.acquisitions):
        return False
    if len(shared := sorted(one.by_level.keys() & other.by_level.keys())) > 1:
        middle = shared[len(shared) // 2]
        return first.kernel == second.kernel and _differ(
            one.by_level[middle], other.by_level[middle]
        )
    if one.instances and other.instances:
        return len(one.instances & other.instances) > 1
    return overlap > 0 and one.is_contiguous and other.is_contiguous


def _differ(one: Image, other: Image) -> bool:
    try:
        first, second = hounsfield_slices([one.location, other.location])
    except RefusedScanError:
        return False
    return not np.array_equal(first, second)
