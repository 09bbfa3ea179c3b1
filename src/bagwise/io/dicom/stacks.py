"""A series' frames as stacks: one plane, one size, and each position once, feet to head."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import Any, NamedTuple, TypeVar

from bagwise.io.dicom.gaps import find_gaps
from bagwise.io.dicom.headers.records import Encoding, Frame, Series
from bagwise.io.dicom.headers.usability import SCREEN_SAVE
from bagwise.io.dicom.pixels.frames import Location
from bagwise.io.discovery.tree import File
from bagwise.io.geometry import Plane

SAME_POSITION = 0.02
ADJOINING_MM = 15.0
_FEWEST_CAPTURES = 3
_MOST_RUNS = 16
_SAME_DIRECTION = 0.02
_SAME_SPACING = 0.01

Key = TypeVar("Key", bound=Hashable)


class Image(NamedTuple):
    file: File
    frame: Frame
    height: float = 0.0

    @property
    def location(self) -> Location:
        frame = self.frame
        offset = frame.offset or 0
        return Location(self.file, frame.encoding, offset, frame.number, frame.compressed)


def grouped(images: Iterable[Image], key: Callable[[Image], Key]) -> dict[Key, list[Image]]:
    groups = defaultdict(list)
    for image in images:
        groups[key(image)].append(image)
    return groups


@dataclass(eq=False)
class Stack:
    """Images that could be a scan.

    Attributes:
        duplicates: For a slice, further images at its position. They must turn out to be copies.
        unsuitable: Why it is not chosen, as a noun phrase.
        readable: Whether it is in order and can be read, should the user ask for it.
        has_positions: Whether the heights are positions in the patient, and not just an order.
    """

    images: list[Image]
    plane: Plane | None = None
    duplicates: dict[int, list[Image]] = field(default_factory=dict)
    unsuitable: str = ""
    readable: bool = False
    has_positions: bool = False
    pass_number: int = 0
    repairs: list[str] = field(default_factory=list)

    @property
    def series(self) -> Series:
        return self.images[len(self.images) // 2].frame.series

    @property
    def number(self) -> str:
        return self.series.number + (f"#{self.pass_number}" if self.pass_number else "")

    @property
    def title(self) -> str:
        description = self.series.description and f"({self.series.description})"
        return " ".join(filter(None, ["series", self.number, description]))

    @cached_property
    def heights(self) -> list[float]:
        return [image.height for image in self.images]

    @property
    def extent(self) -> float:
        return (
            self.heights[-1] - self.heights[0] + (self.thickness or 0)
            if self.has_positions
            else 0.0
        )

    @cached_property
    def thickness(self) -> float | None:
        stated = [t for image in self.images if (t := image.frame.series.thickness)]
        steps = (
            [upper - lower for lower, upper in pairwise(self.heights)] if self.has_positions else []
        )
        return round(median_low(stated or steps), 3) if stated or steps else None

    @cached_property
    def gaps(self) -> list[int]:
        frames = [image.frame for image in self.images]
        thicknesses = [frame.series.thickness if self.has_positions else None for frame in frames]
        return find_gaps(self.heights, thicknesses, [frame.instance for frame in frames])

    @cached_property
    def times(self) -> tuple[float, float] | None:
        """The first and last AcquisitionTime, in seconds."""
        times = [time for image in self.images if (time := image.frame.time)]
        return (min(times), max(times)) if times else None


def stacks_of(images: Sequence[Image], *, sort_all: bool) -> list[Stack]:
    """Sort the images of one series. Those that are unsuitable are sorted only with `sort_all`."""
    alike: dict[tuple[Series, Encoding], list[Image]] = defaultdict(list)
    for image in images:
        alike[image.frame.series, image.frame.encoding].append(image)
    groups: list[list[Image]] = []
    for members in alike.values():
        match = next((group for group in groups if _fit(group[0].frame, members[0].frame)), None)
        if match is None:
            groups.append(members)
        else:
            match += members
    return [stack for group in groups for stack in _stacks(group, sort_all=sort_all)]


def _fit(first: Frame, second: Frame) -> bool:
    def close(a: Sequence[float] | None, b: Sequence[float] | None, tolerance: float) -> bool:
        if a is None or b is None:
            return a is b
        return all(abs(x - y) <= tolerance for x, y in zip(a, b, strict=True))

    one, other = first.series, second.series
    return (
        one.unsuitable == other.unsuitable
        and one.secondary_capture == other.secondary_capture
        and first.encoding[1:3] == second.encoding[1:3]
        and close(one.orientation, other.orientation, _SAME_DIRECTION)
        and close(one.spacing, other.spacing, _SAME_SPACING)
    )


def _stacks(images: list[Image], *, sort_all: bool) -> list[Stack]:
    series = images[0].frame.series
    cosines = series.orientation
    plane = Plane.spanned_by(cosines[:3], cosines[3:]) if cosines else None
    reason = series.unsuitable
    if series.secondary_capture:
        positions = {image.frame.position for image in images}
        reason = reason or (SCREEN_SAVE if len(positions) < _FEWEST_CAPTURES else "")
    if plane and plane.name != "axial":
        reason = reason or f"{plane.name}, not axial"
    if reason and not (sort_all and series.readable):
        return [Stack(images, unsuitable=reason)]
    stacks = _ordered(images, plane)
    for stack in stacks:
        stack.readable = not stack.unsuitable
        stack.unsuitable = reason or stack.unsuitable
    return stacks


def _ordered(images: list[Image], plane: Plane | None) -> list[Stack]:
    points = [image.frame.position for image in images if image.frame.position]
    if len(points) < len(images) or (len(images) > 2 and len(set(points)) == 1 and not plane):
        return [_by_instance_number(images, plane)]
    placed = [
        Image(image.file, image.frame, plane.height_of(point) if plane else point[2])
        for image, point in zip(images, points, strict=True)
    ]
    placed.sort(key=lambda image: image.height)
    passes = [
        members
        for reconstruction in _layers(placed, _reconstruction)
        for acquisition in _layers(reconstruction, lambda image: image.frame.acquisition or 0)
        for members in _uninterleaved(acquisition)
    ]
    stacks = [_without_duplicates(members, plane) for members in passes]
    if len(stacks) > 1:
        for number, stack in enumerate(stacks, start=1):
            stack.pass_number = number
            stack.repairs.append(f"The series holds {len(stacks)} passes, and one was kept.")
    return stacks


def _by_instance_number(images: list[Image], plane: Plane | None) -> Stack:
    numbers = [image.frame.instance for image in images]
    if len(images) > 1 and (None in numbers or len(set(numbers)) < len(numbers)):
        return Stack(images, unsuitable="without positions or instance numbers to order its slices")
    numbered = [image._replace(height=image.frame.instance or 0) for image in images]
    stack = Stack(sorted(numbered, key=lambda image: image.height), plane)
    stack.repairs.append(
        "Positions are missing, so slices are ordered by InstanceNumber and may run head to feet."
    )
    return stack


def _reconstruction(image: Image) -> tuple[str, str, str, bool]:
    series = image.frame.series
    return image.frame.stack_id, series.kernel, series.kernel_group, series.spectral


def _layers(images: list[Image], key: Callable[[Image], Any]) -> list[list[Image]]:
    """Share out the groups of equal `key`, so that those of one layer cover different heights."""
    layers: list[list[Image]] = []
    for _, members in sorted(grouped(images, key).items()):
        for taken in layers:
            shared = _overlap(taken, members)
            # Two blocks of one pass may meet in a slice, which is then kept once.
            if shared <= (min(len(taken), len(members)) > 3):
                fresh = [image for image in members if not shared or not _overlap(taken, [image])]
                taken += fresh
                taken.sort(key=lambda image: image.height)
                break
        else:
            layers.append(members)
    return layers


def _uninterleaved(images: list[Image]) -> list[list[Image]]:
    """Part sets of slices that lie between each other, and that no tag tells apart."""
    runs = numbered_runs(images)
    if len(runs) < 2 or _overlap(runs[0], runs[1]) < 2:
        return [images]
    step = (images[-1].height - images[0].height) / (len(images) - 1)
    thickness = images[0].frame.series.thickness or math.inf
    return runs if step < 0.9 * thickness else [images]


def numbered_runs(images: list[Image]) -> list[list[Image]]:
    """Images in order of height as a few runs of consecutive instance numbers, or else as one."""
    numbers = [image.frame.instance or 0 for image in images]
    in_order = sorted(set(numbers))
    if numbers in (in_order, in_order[::-1]) or any(
        upper.height - lower.height < SAME_POSITION for lower, upper in pairwise(images)
    ):
        return [images]
    for direction in (1, -1):
        runs: list[list[Image]] = []
        for image, number in zip(images, numbers, strict=True):
            if run := next((r for r in runs if r[-1].frame.instance == number - direction), None):
                run.append(image)
            elif len(runs) < _MOST_RUNS:
                runs.append([image])
            else:
                break
        else:
            if min(map(len, runs)) > 2:
                return runs
    return [images]


def _overlap(taken: list[Image], members: list[Image]) -> int:
    """How many of the images taken lie within the heights of `members`."""
    first = bisect_left(taken, members[0].height - SAME_POSITION, key=lambda image: image.height)
    last = bisect_left(taken, members[-1].height + SAME_POSITION, key=lambda image: image.height)
    return last - first


def _without_duplicates(images: list[Image], plane: Plane | None) -> Stack:
    stack = Stack([], plane, has_positions=True)
    for image in images:
        if stack.images and image.height - stack.images[-1].height < SAME_POSITION:
            stack.duplicates.setdefault(len(stack.images) - 1, []).append(image)
        else:
            stack.images.append(image)
    if stack.duplicates:
        stack.repairs.append(f"Duplicate slices: one copy was kept of {len(stack.duplicates)}.")
    return stack


def split_series(images: Sequence[Image]) -> list[list[Image]]:
    """One study's images by series."""
    series = defaultdict(list)
    for image in images:
        series[image.frame.series.uid, image.frame.series.number].append(image)
    # Some anonymisers give each slice a SeriesInstanceUID of its own.
    lone = Counter(number for (_, number), members in series.items() if len(members) == 1)
    joined: dict[tuple[str, str], list[Image]] = defaultdict(list)
    for (uid, number), members in series.items():
        joined["" if len(members) == 1 and lone[number] > 2 else uid, number] += members
    return list(joined.values())
