"""Which of a study's series is read."""

import math
import re
from collections.abc import Callable, Sequence

from bagwise.io.dicom.stacks import Stack
from bagwise.io.identifiers import conceal, natural_key

_USUAL_THICKNESS = 5.0
_CONTRAST = r"contrast|con|km|kontrast\w*|gado?|iv|ce?"
_PLAIN_WORDS = (
    rf"(pre|non|no|without|w/?o|ohne|sans|sin|sem|un)[ -]?({_CONTRAST}|contraste|enhanced)"
    r"|plain|nativ\w*|ncct|nect|pre|w/?o|without|c ?-(?![ a-z]*spine)|-c"
)
_CONTRAST_WORDS = (
    r"contraste?|kontrast\w*|km|cect|ce|ct[avp]|angio\w*|arterial|venous|enhanced|bolus|perfusion"
    r"|\d+ ?cc|post[ -]?(contrast|con|c|iv)|with (con|c|iv)|w/ ?c|c ?\+|\+ ?c"
)
_SHARP_WORDS = r"bone\w*|knochen|sharp|lung|edge|osseo\w*|os"
_SHARP_KERNELS = re.compile(
    r"[BHUIJ][a-z]?[5-9]\d.*|.*(BONE|LUNG|EDGE|SHARP).*|Y[A-F]|[DEL]|FC(3[015]|[58]\d)", re.I
)
_HEAD_WORDS = r"head|brain|skull|cranium|cerebr\w*|kopf|sch(ä|ae)del"
_BESIDE_WORDS = r"c?spine|cervical|neck|hws|fac(e|ial)|sinus\w*|orbits?|temporal|max\w*|mandible"
_ELSEWHERE_WORDS = rf"{_BESIDE_WORDS}|chest|thorax|lung|abd\w*|pelvis"


def has_contrast(stack: Stack) -> bool:
    """The agent's tags decide. The description speaks only where they are silent."""
    return stack.agent or (stack.says(_CONTRAST_WORDS) and not stack.says(_PLAIN_WORDS))


def is_sharp(stack: Stack) -> bool:
    kernel = stack.series.kernel
    return bool(_SHARP_KERNELS.fullmatch(kernel)) if kernel else stack.says(_SHARP_WORDS)


def region(stack: Stack) -> int:
    """0 for the head, 2 for another part of the body, and 1 if it is not said."""
    if stack.says(_HEAD_WORDS) != stack.says(_ELSEWHERE_WORDS):
        return 0 if stack.says(_HEAD_WORDS) else 2
    part = stack.series.body_part
    return 1 if not part else 0 if re.match(_HEAD_WORDS, part, re.I) else 2


def _is_elsewhere(stack: Stack, rest: Sequence[Stack]) -> bool:
    """Trauma studies hold the neck and more beside the head. Studies without a head are left be."""
    beside = stack.says(_BESIDE_WORDS) or re.match(_BESIDE_WORDS, stack.series.body_part, re.I)
    return region(stack) == 2 and min(map(region, rest)) <= bool(beside)


def _off_thickness(stack: Stack) -> float:
    return round(abs(math.log((stack.thickness or _USUAL_THICKNESS) / _USUAL_THICKNESS)), 1)


Fault = Callable[[Stack, Sequence[Stack]], float]

# In this order, each rule keeps the series with the least fault. The others lose for its reason.
RULES: tuple[tuple[str, Fault], ...] = (
    ("no positions", lambda s, _: not s.placed),
    ("a single slice", lambda s, _: len(s.images) == 1),
    ("not the head", _is_elsewhere),
    ("contrast agent", lambda s, _: has_contrast(s) * (2 - s.says(_PLAIN_WORDS))),
    ("covers less", lambda s, rest: s.extent < 0.55 * max(other.extent for other in rest)),
    ("bone kernel", lambda s, _: is_sharp(s)),
    ("missing slices", lambda s, _: bool(s.holes)),
    ("covers less", lambda s, rest: s.extent < 0.75 * max(other.extent for other in rest)),
    ("thickness further from 5 mm", lambda s, _: _off_thickness(s)),
    ("derived", lambda s, _: s.series.derived),
    ("its description", lambda s, _: s.says(_SHARP_WORDS) - s.says(_PLAIN_WORDS)),
    ("fewer slices", lambda s, _: -len(s.images)),
)


def choose(stacks: Sequence[Stack], wanted: str | None) -> tuple[Stack | None, dict[Stack, str]]:
    """The best stack, or the best of those `wanted`, and why each of the others lost."""
    lost = {stack: stack.unusable for stack in stacks if stack.unusable}
    rest = [stack for stack in stacks if not stack.unusable]
    if wanted is not None:
        named = _named(rest, wanted)
        lost |= {stack: "not the series asked for" for stack in rest if stack not in named}
        rest = named
    for reason, fault in RULES:
        if len(rest) > 1:
            faults = {stack: fault(stack, rest) for stack in rest}
            least = min(faults.values())
            lost |= {stack: reason for stack in rest if faults[stack] > least}
            rest = [stack for stack in rest if stack not in lost]
    rest.sort(key=lambda stack: (natural_key(stack.number), stack.series.uid))
    lost |= dict.fromkeys(rest[1:], "as good, but later")
    return (rest[0] if rest else None), lost


def _named(stacks: Sequence[Stack], wanted: str) -> list[Stack]:
    word, uid = wanted.strip().casefold(), conceal(wanted)
    exact = [
        stack
        for stack in stacks
        if word in (stack.number, stack.series.number, stack.series.description.casefold())
        or stack.series.uid == uid
    ]
    if exact or word.isdigit():
        return exact
    return [stack for stack in stacks if word in stack.series.description.casefold()]
