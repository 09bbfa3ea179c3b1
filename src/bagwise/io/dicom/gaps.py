"""Telling missing slices from spacing that is uneven by design."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import median_low

_WIDER = 1.5
_SAME = 0.1


def find_gaps(
    heights: Sequence[float],
    thicknesses: Sequence[float | None],
    instances: Sequence[float | None],
) -> list[int]:
    """The slices, in order of height, after which others are missing.

    A protocol keeps its step for a run of slices. So a step is a gap when it is much wider than
    the runs on both sides and than its slices are thick, or when the instance numbers skip
    where it widens.
    """
    steps = [upper - lower for lower, upper in pairwise(heights)]
    if not steps or max(steps) < _WIDER * min(steps):
        return []
    skips = _skips(instances)
    designed = _designed_steps(steps, shortest_run=2 if skips and not any(skips) else 3)
    gaps = []
    for index, step in enumerate(steps):
        below = next(filter(None, designed[index::-1]), None)
        above = next(filter(None, designed[index:]), None)
        beside = list(filter(None, (below, above))) or [median_low(steps)]
        thickness = max(thicknesses[index] or 0, thicknesses[index + 1] or 0)
        if skips and skips[index]:
            unbroken = [other for other, skip in zip(steps, skips, strict=True) if not skip]
            missing = step > _WIDER * min(unbroken)
        else:
            missing = step > _WIDER * max(*beside, thickness)
        if missing:
            gaps.append(index)
    return gaps


def _skips(instances: Sequence[float | None]) -> list[bool] | None:
    """Where the instance numbers jump, if they count the slices in order."""
    known = [instance for instance in instances if instance is not None]
    jumps = [after - before for before, after in pairwise(known)]
    if len(known) < len(instances) or not (min(jumps) > 0 or max(jumps) < 0):
        return None
    usual = min(map(abs, jumps))
    return [abs(jump) > usual for jump in jumps]


def _designed_steps(steps: Sequence[float], shortest_run: int) -> list[float | None]:
    """Each step that is one of a run of equal steps; None for the others."""
    run_of, start = [], 0
    for index, step in enumerate(steps):
        if abs(step - steps[start]) > _SAME * steps[start]:
            start = index
        run_of.append(start)
    designed: list[float | None] = []
    for start, members in groupby(run_of):
        length = len(list(members))
        designed += [steps[start] if length >= shortest_run else None] * length
    return designed
