"""A series' frames as stacks: one plane, one size, and each position once, feet to head."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from bagwise.io.dicom.gaps import find_holes
from bagwise.io.dicom.records import Encoding, Frame, Series
from bagwise.io.discovery.tree import File
from bagwise.io.geometry import Plane

SAME_POSITION = 0.02
_SAME_DIRECTION = 0.02
_SAME_SPACING = 0.01


class Image(NamedTuple):
    file: File
    frame: Frame
    height: float = 0.0


@dataclass(eq=False)
class Stack:
    """Images that could be a scan.

    Attributes:
        twins: For a slice, further images at its position. They must turn out to be copies.
        unusable: Why it cannot be chosen, as a noun phrase.
        placed: Whether the heights are positions in the patient, and not just an order.
    """

    images: list[Image]
    plane: Plane | None = None
    twins: dict[int, list[Image]] = field(default_factory=dict)
    unusable: str = ""
    placed: bool = False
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
        return self.heights[-1] - self.heights[0] + (self.thickness or 0) if self.placed else 0.0

    @cached_property
    def thickness(self) -> float | None:
        stated = [t for image in self.images if (t := image.frame.series.thickness)]
        gaps = [upper - lower for lower, upper in pairwise(self.heights)] if self.placed else []
        return round(median_low(stated or gaps), 3) if stated or gaps else None

    @cached_property
    def holes(self) -> list[int]:
        frames = [image.frame for image in self.images]
        thicknesses = [frame.series.thickness if self.placed else None for frame in frames]
        return find_holes(self.heights, thicknesses, [frame.instance for frame in frames])

    @property
    def agent(self) -> bool:
        return any(image.frame.series.agent for image in self.images)

    def says(self, words: str) -> bool:
        """Whether the description holds one of these words, given as a regular expression."""
        description = re.sub(r"[_^]|(?<=[a-z])(?=[A-Z])", " ", self.series.description)
        return bool(re.search(rf"(?<![a-z])({words})(?![a-z])", description, re.I))


def stacks_of(images: Sequence[Image]) -> list[Stack]:
    """Sort the images of one series."""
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
    return [stack for group in groups for stack in _ordered(group)]


def _fit(first: Frame, second: Frame) -> bool:
    def close(a: Sequence[float] | None, b: Sequence[float] | None, tolerance: float) -> bool:
        if a is None or b is None:
            return a is b
        return all(abs(x - y) <= tolerance for x, y in zip(a, b, strict=True))

    one, other = first.series, second.series
    return (
        one.unusable == other.unusable
        and first.encoding[1:3] == second.encoding[1:3]
        and close(one.orientation, other.orientation, _SAME_DIRECTION)
        and close(one.spacing, other.spacing, _SAME_SPACING)
    )


def _ordered(images: list[Image]) -> list[Stack]:
    series = images[0].frame.series
    cosines = series.orientation
    plane = Plane.spanned_by(cosines[:3], cosines[3:]) if cosines else None
    if series.unusable or (plane and plane.name != "axial"):
        return [Stack(images, unusable=series.unusable or f"{plane and plane.name}, not axial")]
    points = [image.frame.position for image in images if image.frame.position]
    if len(points) < len(images) or (len(images) > 2 and len(set(points)) == 1 and not plane):
        return [_by_instance_number(images, plane)]
    placed = [
        Image(image.file, image.frame, plane.height_of(point) if plane else point[2])
        for image, point in zip(images, points, strict=True)
    ]
    placed.sort(key=lambda image: image.height)
    passes = _passes(placed)
    stacks = [_without_twins(members, plane) for members in passes]
    if len(stacks) > 1:
        for number, stack in enumerate(stacks, start=1):
            stack.pass_number = number
            stack.repairs.append(f"The series holds {len(stacks)} passes, and one was kept.")
    return stacks


def _by_instance_number(images: list[Image], plane: Plane | None) -> Stack:
    numbers = [image.frame.instance for image in images]
    if len(images) > 1 and (None in numbers or len(set(numbers)) < len(numbers)):
        return Stack(images, unusable="without positions or instance numbers to order its slices")
    numbered = [image._replace(height=image.frame.instance or 0) for image in images]
    stack = Stack(sorted(numbered, key=lambda image: image.height), plane)
    stack.repairs.append(
        "Positions are missing, so slices are ordered by InstanceNumber and may run head to feet."
    )
    return stack


def _passes(images: list[Image]) -> list[list[Image]]:
    """Share out the acquisitions so that those of one pass cover different heights."""
    acquisitions = defaultdict(list)
    for image in images:
        acquisitions[image.frame.acquisition or 0].append(image)
    passes: list[list[Image]] = []
    for _, members in sorted(acquisitions.items()):
        for taken in passes:
            shared = _overlap(taken, members)
            # Two blocks of one pass may meet in a slice, which is then kept once.
            if shared <= (min(len(taken), len(members)) > 3):
                fresh = [image for image in members if not shared or not _overlap(taken, [image])]
                taken += fresh
                taken.sort(key=lambda image: image.height)
                break
        else:
            passes.append(members)
    return passes


def _overlap(taken: list[Image], members: list[Image]) -> int:
    """How many of the images taken lie within the heights of `members`."""
    first = bisect_left(taken, members[0].height - SAME_POSITION, key=lambda image: image.height)
    last = bisect_left(taken, members[-1].height + SAME_POSITION, key=lambda image: image.height)
    return last - first


def _without_twins(images: list[Image], plane: Plane | None) -> Stack:
    stack = Stack([], plane, placed=True)
    for image in images:
        if stack.images and image.height - stack.images[-1].height < SAME_POSITION:
            stack.twins.setdefault(len(stack.images) - 1, []).append(image)
        else:
            stack.images.append(image)
    if stack.twins:
        stack.repairs.append(f"Duplicate slices: one copy was kept of {len(stack.twins)}.")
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
