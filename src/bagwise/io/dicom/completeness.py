"""Whether the chosen stack is all of its scan."""

from collections.abc import Sequence

from bagwise.io.dicom.choice import has_contrast, is_sharp, region
from bagwise.io.dicom.records import BAD_RESCALE
from bagwise.io.dicom.stacks import Stack
from bagwise.utils.text import some_of

_ADJOINING_MM = 15.0
_MOSTLY = 0.7


def missing_slices(stack: Stack, others: Sequence[Stack], sources: Sequence[str]) -> list[str]:
    """Name its holes, and the parts of the same scan that lie in other stacks."""
    heights = stack.heights
    faults = [
        f"a gap of {heights[n + 1] - heights[n]:.1f} mm after {sources[n]}"
        if stack.placed
        else f"a gap after {sources[n]}"
        for n in stack.holes
    ]
    faults += [f"the scan goes on in {other.title}" for other in others if _continues(stack, other)]
    return [f"Slices are missing: {some_of(faults)}. Export it again."] if faults else []


def _continues(stack: Stack, other: Stack) -> bool:
    same_series = other.series.uid == stack.series.uid and not other.pass_number
    if not (stack.placed and other.placed):
        # Slices of the same series whose header is faulty, as against scouts and screen saves.
        return same_series and other.unusable in ("", BAD_RESCALE)
    low, high = stack.heights[0], stack.heights[-1]
    outside = [height for height in other.heights if not low - 1 <= height <= high + 1]
    adjoins = any(min(abs(h - low), abs(h - high)) < _ADJOINING_MM for h in outside)
    if same_series:
        return adjoins or len(outside) > 1
    alike = all(trait(other) == trait(stack) for trait in (has_contrast, is_sharp, region))
    enough = len(outside) > 1 or other.series.number == stack.series.number
    return alike and adjoins and enough and len(outside) > _MOSTLY * len(other.heights)
