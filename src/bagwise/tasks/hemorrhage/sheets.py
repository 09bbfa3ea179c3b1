"""How label sheets speak of hemorrhage."""

import re

from bagwise.io.labels.conventions import SheetConventions

_FINDING = re.compile(r"ha?emorr?hag|bleed|(?<![a-z])ich(?![a-z])", re.IGNORECASE)
_SUBTYPE = re.compile(r"dural|arachnoid|ventricular|parenchymal|cerebral", re.IGNORECASE)
_PLAIN_WORD = re.compile(
    r"ha?emorr?hag\w*|bleed\w*|ich|any|acute|intracranial|brain|has|is|present|label|y|n|yes|no"
)
_ABSENCE = re.compile(
    r"(^|\b(is|has) )(no|not|non|without|free of|absence of) ?(\w+ ){0,2}(ha?emorr?hag|bleed|ich\b)"
    r"|(ha?emorr?hage|bleed|bleeding|ich) (free|absent|excluded|ruled out|negative)$"
)


class HemorrhageSheets(SheetConventions):
    def names_finding(self, heading: str) -> bool:
        return bool(_FINDING.search(heading))

    def names_any(self, heading: str) -> bool:
        return super().names_any(heading) or (
            self.names_finding(heading) and not _SUBTYPE.search(heading)
        )

    def names_only_finding(self, heading: str) -> bool:
        is_plain = all(map(_PLAIN_WORD.fullmatch, _words(heading).split()))
        return is_plain and self.names_any(heading) and not self.names_absence(heading)

    def names_absence(self, heading: str) -> bool:
        return bool(_ABSENCE.search(_words(heading)))


def _words(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
    return " ".join(re.findall(r"[^\W\d_]+", spaced))
