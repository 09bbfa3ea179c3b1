"""What the free text of a header says about contrast and kernel.

The patterns are written for `folded` text. Where they leave doubt, `choice` looks at pixels.
"""

import re
import unicodedata
from enum import IntEnum
from functools import lru_cache


class Contrast(IntEnum):
    """How strongly a text says that a contrast agent was given."""

    DENIED = -1
    UNSAID = 0
    POSSIBLE = 1
    STATED = 2


_STEM = r"[ck]ontras\w*|контраст\w*|σκιαγραφ\w*|varjoaine\w*|ilac\w*"
_AGENT = rf"{_STEM}|c|ce|cm|con|km|mdc|pdc|cte|c?iv|i\.? ?v|gado?|inj\w*|iniez\w*|enh\w*|ку|dye"
_WITHOUT = (
    r"pre|non?|not|un|without|w[/ .-]?o(ut)?|ohne|o\.|vor|sans|avant|sin|sem|s/|senza|zonder|bez"
    r"|без|utan|uden|uten|ilman|fara|tanpa|χωρισ|przed"
)
_WITH = r"post|after|with|w/?|mit|m\.|nach|avec|apres|con|com|c/|pos|dopo|met|med|cu|dengan|z|po|с"
_JOINED = r"[ .-]*(?:(?:oral|iv|i\.? ?v\.?|medio de|mezzo di|produit de|в/в) )?"
_BOTH_PHASES = (
    rf"(({_WITH}) ?(/|&|\+|and|und|et|y|e| ) ?({_WITHOUT})"
    rf"|({_WITHOUT}) ?(/|&|\+|and|und|et|y|e) ?({_WITH})|wwo)({_JOINED}({_AGENT}))?"
)
# C-SPINE and C1 are no C- or +C, and converters name DICOM's enhanced format in the description.
_FALSE_FRIENDS = (
    r"c[ -]?spine|c-[a-z]{2,}|c\d|enhanced (conver|multi|dicom)\w*|(legacy|converted) enhanced"
)
_DENIAL = (
    rf"({_WITHOUT}){_JOINED}({_AGENT})|({_STEM})(s[iı]z| free| nelkul)|plain|nat[iy][vfw]\w*"
    r"|натив\w*|n[ce]ct|blanco|simple|basale|spc|[ck] ?-(?! ?\w)|c-|-c"
    r"|平[扫掃]|単純|(非|無|无|未)(造影|增强|增強)|造影(なし|前)|비조영|조영 ?전"
)
_BARE_DENIAL = r"pre|w[/ ]?o|without"
_STATEMENT = rf"({_WITH}){_JOINED}({_AGENT})|[ck] ?\+|\+ ?(c|k|iv)|增强|增強|造影|조영"
_PROTOCOL = (
    r"cect|ce|ct[avp]|angio\w*|ангио\w*|arteri\w*|veno\w*|portal|willis|carotid\w*|enhanced|bolus"
    r"|perfusion|[1-9]\d* ?(cc|ml)"
)
_DRUG = (
    r"[ij]o[dhmpvxb][a-z]{3,}|\w+(paque|vist|vue|ray)|xenetix|imeron|niopam|(non)?ionic|applied|yes"
    r"|iv|i\.v|intraven\w*|[1-9]\d* ?(cc|ml)"
)
_NO_AGENT = (
    rf"{_WITHOUT}|none|nil|null|n/?a|n|false|kein\w*|nein|aucun\w*|ningun\w*|nessun\w*|nenhum\w*"
    r"|geen|ingen|brak|nie|nao|yok|нет|无|無|なし|없음|0+([.,]0+)? ?(ml|cc)"
)
_DUMMY = (
    r"[\W0-9x]*|[0-9a-f-]{8,}|.*(anon|pseudonym|de-?id|remov|redact|dummy|clean|unknown|unspecified"
    r"|empty|blank|hidden|masked|delet|replac|withheld|placeholder|default).*"
)

SHARP_WORDS = (
    r"bone\w*|knochen\w*|sharp|lung|edge|osse\w*|osso|oseo|hueso|os|bot|kosc\w*|кост\w*|骨"
)
_SHARP_KERNELS = re.compile(
    r"[BHUIJ][a-z]?[5-9]\d.*|.*(BONE|LUNG|EDGE|SHARP).*|Y[A-F]|[DEL]|FC(3[015]|[58]\d)", re.I
)
_SOFT_KERNELS = re.compile(
    r"[BHUIJ][a-z]?[1-4]\d.*|(SOFT|STANDARD|STD|BRAIN|SMOOTH).*|[US]?[ABC]|FC[0-246]\d", re.I
)


@lru_cache(maxsize=1024)
def folded(text: str) -> str:
    """In lower case, without accents, and with spaces between the words of `PostContrast_5mm`."""
    spaced = re.sub(r"[_^\s]+|(?<=[a-z])(?=[A-Z])", " ", text)
    letters = unicodedata.normalize("NFKD", spaced.casefold())
    return unicodedata.normalize("NFC", "".join(c for c in letters if not unicodedata.combining(c)))


@lru_cache(maxsize=64)
def _whole(words: str) -> re.Pattern[str]:
    # Chinese and Japanese have no spaces, so only a letter beside another letter continues a word.
    edge = "(?:(?<![a-zа-я])|(?![a-zа-я]))"
    return re.compile(f"{edge}(?:{words}){edge}")


def says(text: str, words: str) -> bool:
    """Whether the text holds one of these words, given as a regular expression."""
    return bool(text and _whole(words).search(folded(text)))


@lru_cache(maxsize=1024)
def contrast_in_description(description: str) -> Contrast:
    """A word such as `without` denies only what it stands before: `CTA W/O MAR` has contrast."""
    if not description:
        return Contrast.UNSAID
    text = _whole(_FALSE_FRIENDS).sub(" ", folded(description))
    # `W/WO` is the name of the whole study, which is often copied to each series.
    text = _whole(_BOTH_PHASES).sub(" ", text)
    text, denials = _whole(_DENIAL).subn(" ", text)
    if says(text, _STATEMENT):
        return Contrast.POSSIBLE if denials else Contrast.STATED
    if denials or says(text, rf"({_BARE_DENIAL})(?! ?[a-z])"):
        return Contrast.DENIED
    if says(text, _PROTOCOL):
        return Contrast.STATED
    # The word beside it may mean "without" in a language that is not known here.
    if says(text, rf"{_STEM}|km|mdc|post(?! ?-?[a-z])"):
        return Contrast.POSSIBLE
    return Contrast.DENIED if says(text, _BARE_DENIAL) else Contrast.UNSAID


def contrast_in_agent(agent: str) -> Contrast:
    """What ContrastBolusAgent says. An anonymiser's dummy value says nothing."""
    if not agent:
        return Contrast.UNSAID
    text, denials = _whole(_DENIAL).subn(" ", folded(agent))
    if says(text, _DRUG):
        return Contrast.STATED
    if denials or _whole(_NO_AGENT).match(text.strip()) or re.fullmatch(_DUMMY, text):
        return Contrast.UNSAID
    return Contrast.POSSIBLE


def is_sharp(kernel: str, group: str, description: str) -> bool | None:
    """By ConvolutionKernelGroup, the kernel's name, or the description; None if none tells."""
    for name in (group, kernel):
        if _SHARP_KERNELS.fullmatch(name):
            return True
        if _SOFT_KERNELS.fullmatch(name):
            return False
    return says(description, SHARP_WORDS) or None
