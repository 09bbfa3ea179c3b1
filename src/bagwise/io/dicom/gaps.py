"""Telling missing slices from spacing that is uneven by design."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import median_low

_WIDER = 1.5
_SAME = 0.1


def find_holes(
    heights: Sequence[float],
    thicknesses: Sequence[float | None],
    instances: Sequence[float | None],
) -> list[int]:
    """The slices, in order of height, after which others are missing.

    A protocol keeps its step for a run of slices. So a gap is a hole when it is much wider than
    the runs on both sides and than its slices are thick, or when the instance numbers skip
    where it widens.
    """
    gaps = [upper - lower for lower, upper in pairwise(heights)]
    if not gaps or max(gaps) < _WIDER * min(gaps):
        return []
    skips = _skips(instances)
    steps = _designed_steps(gaps, shortest_run=2 if skips and not any(skips) else 3)
    holes = []
    for place, gap in enumerate(gaps):
        below = next((step for step in steps[place::-1] if step), None)
        above = next((step for step in steps[place:] if step), None)
        beside = [step for step in (below, above) if step] or [median_low(gaps)]
        thickness = max(thicknesses[place] or 0, thicknesses[place + 1] or 0)
        if skips and skips[place]:
            unbroken = [other for other, skip in zip(gaps, skips, strict=True) if not skip]
            missing = gap > _WIDER * min(unbroken)
        else:
            missing = gap > _WIDER * max(*beside, thickness)
        if missing:
            holes.append(place)
    return holes


def _skips(instances: Sequence[float | None]) -> list[bool] | None:
    """Where the instance numbers jump, if they count the slices in order."""
    known = [instance for instance in instances if instance is not None]
    steps = [after - before for before, after in pairwise(known)]
    if len(known) < len(instances) or not (min(steps) > 0 or max(steps) < 0):
        return None
    usual = min(map(abs, steps))
    return [abs(step) > usual for step in steps]


def _designed_steps(gaps: Sequence[float], shortest_run: int) -> list[float | None]:
    """Each gap that is one of a run of equal gaps; None for the others."""
    run_of, start = [], 0
    for place, gap in enumerate(gaps):
        if abs(gap - gaps[start]) > _SAME * gaps[start]:
            start = place
        run_of.append(start)
    steps: list[float | None] = []
    for start, members in groupby(run_of):
        length = len(list(members))
        steps += [gaps[start] if length >= shortest_run else None] * length
    return steps
