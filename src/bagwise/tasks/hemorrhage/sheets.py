"""How label sheets speak of hemorrhage."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bagwise.io.identifiers import Named
from bagwise.io.labels.conventions import ScanTable, SheetConventions
from bagwise.io.tables.header import SUBHEADING
from bagwise.utils.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

_FINDING = re.compile(r"ha?emorr?hag|bleed|(?<![a-z])ich(?![a-z])", re.IGNORECASE)
_SUBTYPE = re.compile(
    r"dural|arachnoid|ventricular|parenchymal|cerebral|(?<![a-z])(edh|sdh|t?sah|ivh|iph)(?![a-z])",
    re.IGNORECASE,
)
_PLAIN_WORD = re.compile(
    r"ha?emorr?hag\w*|bleed\w*|ich|any|acute|intracranial|brain|has|is|present|label|y|n|yes|no"
    r"|overall|positive"
)
_ABSENCE = re.compile(
    r"(^|\b(is|has) )(no|not|non|without|free of|absence of) ?(\w+ ){0,2}(ha?emorr?hag|bleed|ich\b)"
    r"|(ha?emorr?hage|bleed|bleeding|ich) (free|absent|excluded|ruled out|negative)$"
)
_NO = r"no|none|absent|neg|negative|normal|false"
# A legend, as in `ICH (1 = no, 2 = yes)`, or the no column of a pair, as in `ICH > No`.
_ONE_MEANS_NO = re.compile(rf"(?<!\d)1 ?[=:] ?({_NO})\b|\b({_NO}) ?= ?1(?!\d)", re.IGNORECASE)
_NO_COLUMN = re.compile(rf".*(ha?emorr?hage|bleed|bleeding|ich) ({_NO}|n)")


class HemorrhageSheets(SheetConventions):
    finding = "hemorrhage"
    headings = ("hemorrhage", "haemorrhage", "ich", "bleed")

    def names_finding(self, heading: str) -> bool:
        return bool(_FINDING.search(heading))

    def names_any(self, heading: str) -> bool:
        if SUBHEADING in heading:
            return self.names_only_finding(heading)
        return super().names_any(heading) or (
            self.names_finding(heading) and not self.names_subtype(heading)
        )

    def names_only_finding(self, heading: str) -> bool:
        is_plain = all(map(_PLAIN_WORD.fullmatch, _words(heading).split()))
        names_it = super().names_any(heading) or self.names_finding(heading)
        return is_plain and names_it and not self.names_absence(heading)

    def names_subtype(self, heading: str) -> bool:
        return bool(_SUBTYPE.search(heading))

    def names_absence(self, heading: str) -> bool:
        words = _words(heading)
        is_no_column = _NO_COLUMN.fullmatch(words) and "0" not in heading
        is_inverted = self.names_finding(heading) and _ONE_MEANS_NO.search(heading)
        return bool(_ABSENCE.search(words) or is_no_column or is_inverted)

    def scan_table(
        self, table: "pd.DataFrame", scans: Sequence[Named], path: PathLike
    ) -> ScanTable:
        from bagwise.tasks.hemorrhage.public_sheets import rsna_scans, with_majorities

        slices = self.slice_table(table, path)
        return with_majorities(table, path) if slices is None else rsna_scans(slices, scans)

    def slice_table(self, table: "pd.DataFrame", path: PathLike) -> "pd.DataFrame | None":
        from bagwise.tasks.hemorrhage.public_sheets import rsna_slices

        return rsna_slices(table, path)


def _words(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
    return " ".join(re.findall(r"[^\W\d_]+", spaced))
