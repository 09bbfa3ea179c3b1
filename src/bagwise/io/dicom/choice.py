"""Which of a study's series is read. Headers decide, and pixels where headers leave doubt."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from bagwise.io.dicom.appearance import Sampler, coarse
from bagwise.io.dicom.headers import wording
from bagwise.io.dicom.headers.wording import Contrast, says
from bagwise.io.dicom.stacks import Stack
from bagwise.io.identifiers import conceal, natural_key
from bagwise.io.preference import Anatomy, SeriesPreference

_SAME_ACQUISITION_SECONDS = 3
_SHARE_WITH_ANATOMY = 0.4
_NO_VESSELS = 0.001


class Region(IntEnum):
    WANTED = 0
    UNKNOWN = 1
    OTHER = 2


@dataclass(eq=False)
class Candidate:
    """A stack, and what is known of it.

    Attributes:
        sharp: Whether it has a bone kernel; None if that is unknown.
        rejection: Why it is passed over, as a noun phrase; `""` for the chosen one.
    """

    stack: Stack
    contrast: Contrast
    sharp: bool | None
    region: Region
    rejection: str = ""

    @classmethod
    def from_headers(cls, stack: Stack, anatomy: Anatomy | None) -> "Candidate":
        series = stack.series
        sharp = wording.is_sharp(series.kernel, series.kernel_group, series.description)
        return cls(stack, _contrast(stack), sharp, _region(stack, anatomy), stack.unsuitable)

    @property
    def has_contrast(self) -> bool:
        return self.contrast >= Contrast.POSSIBLE


def _contrast(stack: Stack) -> Contrast:
    described = wording.contrast_in_description(stack.series.description)
    agent = max(image.frame.series.agent for image in stack.images)
    if agent == Contrast.UNSAID or (agent == Contrast.POSSIBLE and described == Contrast.DENIED):
        return described
    # Scanners copy the agent's tags to the plain series of a study, so they alone leave doubt.
    return max(described, Contrast.POSSIBLE)


def _region(stack: Stack, anatomy: Anatomy | None) -> Region:
    if anatomy:
        for text in (stack.series.description, stack.series.body_part):
            wanted, other = says(text, anatomy.words), says(text, anatomy.other_words)
            if wanted != other:
                return Region.WANTED if wanted else Region.OTHER
    return Region.UNKNOWN


Penalty = Callable[[Candidate, Sequence[Candidate]], float]


def _rules(preference: SeriesPreference) -> list[tuple[str, Penalty]]:
    """In order, each rule keeps the series of the least penalty. The others lose for its reason."""

    def is_elsewhere(one: Candidate, rest: Sequence[Candidate]) -> bool:
        # A series that names no body part may be this one in another kernel.
        return one.region == Region.OTHER and any(
            other.region == Region.WANTED
            or (other.region == Region.UNKNOWN and (one.sharp or not other.sharp))
            for other in rest
        )

    def wrong_contrast(one: Candidate, _: Sequence[Candidate]) -> float:
        if preference.contrast:
            return not one.has_contrast
        return one.has_contrast * (one.contrast - 0.5 * _is_called_plain(one))

    def covers_under(share: float) -> Penalty:
        return lambda one, rest: one.stack.extent < share * max(c.stack.extent for c in rest)

    def off_thickness(one: Candidate, _: Sequence[Candidate]) -> float:
        ratio = (one.stack.thickness or preference.thickness) / preference.thickness
        return round(abs(math.log(ratio)), 1)

    def wrong_words(one: Candidate, _: Sequence[Candidate]) -> float:
        sharp = says(one.stack.series.description, wording.SHARP_WORDS)
        return (sharp != preference.sharp) - _is_called_plain(one) + one.region

    def is_later_phase(one: Candidate, rest: Sequence[Candidate]) -> bool:
        # The plain scan comes before the injection, whatever language names the two.
        first = min(rest, key=_order).stack.series
        return not preference.contrast and one.stack.series.description != first.description

    anatomy = preference.anatomy.name if preference.anatomy else ""
    return [
        ("no positions", lambda one, _: not one.stack.has_positions),
        ("a single slice", lambda one, _: len(one.stack.images) == 1),
        (f"not the {anatomy}", is_elsewhere),
        ("no contrast agent" if preference.contrast else "contrast agent", wrong_contrast),
        ("covers less", covers_under(0.55)),
        (
            "soft kernel" if preference.sharp else "bone kernel",
            lambda one, _: bool(one.sharp) != preference.sharp,
        ),
        ("a spectral image", lambda one, _: one.stack.series.spectral),
        ("stored as Secondary Capture", lambda one, _: one.stack.series.secondary_capture),
        ("missing slices", lambda one, _: bool(one.stack.gaps)),
        ("covers less", covers_under(0.75)),
        (f"thickness further from {preference.thickness:g} mm", off_thickness),
        ("derived", lambda one, _: one.stack.series.derived),
        ("its description", wrong_words),
        ("as good, but later", is_later_phase),
        ("fewer slices", lambda one, _: -len(one.stack.images)),
    ]


def _is_called_plain(candidate: Candidate) -> bool:
    return wording.contrast_in_description(candidate.stack.series.description) == Contrast.DENIED


def _order(candidate: Candidate) -> tuple[list[str | int], str]:
    return natural_key(candidate.stack.number), candidate.stack.series.uid


def choose(
    stacks: Sequence[Stack], preference: SeriesPreference, requested: str | None
) -> tuple[Candidate | None, list[Candidate]]:
    """The best stack, or the best of those `requested`, and the others with why each lost."""
    candidates = [Candidate.from_headers(stack, preference.anatomy) for stack in stacks]
    eligible = [candidate for candidate in candidates if not candidate.rejection]
    if requested is not None:
        named = _named([c for c in candidates if c.stack.readable], requested)
        for candidate in eligible:
            candidate.rejection = "not the series asked for"
        eligible = [candidate for candidate in named if not candidate.stack.unsuitable] or named
    if not eligible:
        return None, candidates
    best = _best(eligible, preference)
    comparable = [c for c in eligible if c.stack.has_positions and len(c.stack.images) > 1]
    if len(comparable) > 1:
        sampler = Sampler()
        for look in (_look_for_anatomy, _compare_noise, _compare_enhancement):
            if look(best, comparable, sampler, preference):
                best = _best(eligible, preference)
    return best, [candidate for candidate in candidates if candidate is not best]


def _best(candidates: Sequence[Candidate], preference: SeriesPreference) -> Candidate:
    """Apply the rules, and give each of the other candidates its rejection."""
    rest = sorted(candidates, key=_order)
    for candidate in rest:
        candidate.rejection = "as good, but later"
    for reason, penalty in _rules(preference) if len(rest) > 1 else ():
        penalties = {candidate: penalty(candidate, rest) for candidate in rest}
        least = min(penalties.values())
        rest = [candidate for candidate in rest if penalties[candidate] == least]
        for candidate in penalties.keys() - rest:
            candidate.rejection = reason
        if len(rest) == 1:
            break
    rest[0].rejection = ""
    return rest[0]


def _named(candidates: Sequence[Candidate], requested: str) -> list[Candidate]:
    word, uid = requested.strip().casefold(), conceal(requested)
    exact, described, examined = [], [], []
    for candidate in candidates:
        series = candidate.stack.series
        names = (candidate.stack.number, series.number, series.description.casefold())
        if word in names or series.uid == uid:
            exact.append(candidate)
        elif word in series.description.casefold():
            described.append(candidate)
        elif word == series.body_part.casefold():
            examined.append(candidate)
    return exact if exact or word.isdigit() else described + examined


# Each of the next three revises the candidates by their pixels, and says whether it did.
def _look_for_anatomy(
    best: Candidate, candidates: Sequence[Candidate], sampler: Sampler, preference: SeriesPreference
) -> bool:
    anatomy = preference.anatomy

    def may_differ(rival: Candidate) -> bool:
        if rival is best or (best.region == Region.WANTED and rival.region != Region.WANTED):
            return False
        if _shared_length(best, rival) < 0.7 * max(_length(best), _length(rival)):
            return True
        is_same_part = rival.sharp or rival.has_contrast or _share_an_acquisition(best, rival)
        return best.region != Region.WANTED and not is_same_part

    def shows_anatomy(stack: Stack) -> bool:
        images = sampler.slices(stack, stack.heights[0], stack.heights[-1])
        count = sum(bool(anatomy and anatomy.is_shown(*coarse(image, stack))) for image in images)
        return count >= max(1, _SHARE_WITH_ANATOMY * len(images))

    if not anatomy or not any(map(may_differ, candidates)) or shows_anatomy(best.stack):
        return False
    showing = [candidate for candidate in candidates if shows_anatomy(candidate.stack)]
    for candidate in candidates if showing else ():
        candidate.region = Region.WANTED if candidate in showing else Region.OTHER
    return bool(showing)


def _compare_noise(
    best: Candidate, candidates: Sequence[Candidate], sampler: Sampler, _: SeriesPreference
) -> bool:
    if best.sharp is not None:
        return False
    revised, kernel = False, best.stack.series.kernel
    for rival in _same_place(best, candidates):
        differs = not kernel or rival.stack.series.kernel != kernel
        if differs and not rival.sharp and (pair := sampler.compared(best.stack, rival.stack)):
            ratio = (pair[0].noise + 0.1) / (pair[1].noise + 0.1)
            # Noise falls with the square root of the thickness.
            alike = ratio * math.sqrt((best.stack.thickness or 1) / (rival.stack.thickness or 1))
            for noisier, power in ((best, 1), (rival, -1)):
                if noisier.sharp is None and ratio**power > 1.25 and alike**power > 1.7:
                    noisier.sharp = revised = True
    return revised


def _compare_enhancement(
    best: Candidate, candidates: Sequence[Candidate], sampler: Sampler, _: SeriesPreference
) -> bool:
    rivals = [
        rival
        for rival in _same_place(best, candidates)
        if _words_leave_doubt(best, rival)
        and bool(rival.sharp) == bool(best.sharp)
        and not _share_an_acquisition(best, rival)
    ]
    enhanced, plain = set(), set()
    for rival in rivals:
        if pair := sampler.compared(best.stack, rival.stack):
            same_kernel = best.stack.series.kernel == rival.stack.series.kernel
            for one, other, (first, second) in ((best, rival, pair), (rival, best, pair[::-1])):
                if first.is_enhanced_beside(second, same_kernel=same_kernel):
                    enhanced.add(one)
                    # A late phase is faint too, but only a plain scan comes before the injection.
                    if second.vessels < _NO_VESSELS and not _is_later(other, one):
                        plain.add(other)
    for candidate in plain:
        candidate.contrast = min(candidate.contrast, Contrast.UNSAID)
    for candidate in enhanced:
        candidate.contrast = Contrast.STATED
    if best in enhanced:
        for candidate in candidates:
            if _share_an_acquisition(best, candidate):
                candidate.contrast = Contrast.STATED
    return bool(enhanced)


def _words_leave_doubt(best: Candidate, rival: Candidate) -> bool:
    if best.contrast == Contrast.POSSIBLE:
        return rival.contrast == Contrast.POSSIBLE or _is_called_plain(best)
    if best.contrast == Contrast.UNSAID:
        described = wording.contrast_in_description(rival.stack.series.description)
        return rival.contrast == Contrast.UNSAID or described == Contrast.POSSIBLE
    are_alike = _reconstruction(best) == _reconstruction(rival)
    return best.contrast == rival.contrast == Contrast.DENIED and are_alike


def _is_later(first: Candidate, second: Candidate) -> bool:
    one, other = first.stack.times, second.stack.times
    return bool(one and other and one[0] > other[1])


def _length(candidate: Candidate) -> float:
    return candidate.stack.heights[-1] - candidate.stack.heights[0]


def _shared_length(first: Candidate, second: Candidate) -> float:
    one, other = first.stack.heights, second.stack.heights
    return min(one[-1], other[-1]) - max(one[0], other[0])


def _same_place(best: Candidate, candidates: Sequence[Candidate]) -> list[Candidate]:
    return [
        rival
        for rival in candidates
        if rival is not best
        and (rival.region == Region.OTHER) == (best.region == Region.OTHER)
        and _shared_length(best, rival) > 0.5 * min(_length(best), _length(rival))
        and _length(rival) > 0.2 * _length(best)
    ]


def _reconstruction(candidate: Candidate) -> tuple[str, float | None]:
    return candidate.stack.series.kernel, candidate.stack.thickness


def _share_an_acquisition(first: Candidate, second: Candidate) -> bool:
    """Whether they are two reconstructions of one exposure, which show the same but for noise."""
    one, other = first.stack.times, second.stack.times
    if not (one and other) or _reconstruction(first) == _reconstruction(second):
        return False
    return max(one[0], other[0]) - min(one[1], other[1]) < _SAME_ACQUISITION_SECONDS


def may_be_one_scan(first: Candidate, second: Candidate, preference: SeriesPreference) -> bool:
    """Whether two series could be the lower and the upper part of one scan."""
    if (first.has_contrast, bool(first.sharp)) != (second.has_contrast, bool(second.sharp)):
        return False
    if preference.anatomy:
        return first.region == second.region
    one, other = first.stack.series, second.stack.series
    words = [set(re.findall(r"[^\W\d]{3,}", wording.folded(s.description))) for s in (one, other)]
    return one.body_part == other.body_part and (not all(words) or bool(words[0] & words[1]))
