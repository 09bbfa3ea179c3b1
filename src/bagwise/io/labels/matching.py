"""Joining the names in a sheet to scans."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named, match_keys
from bagwise.io.tables.table import heading_key
from bagwise.io.tables.writing import unguard

_OWN_ID = "scan"
_HEADINGS = {
    _OWN_ID: "scan|bag|folder|file",
    "AccessionNumber": "accession",
    "PatientID": "patient|subject|mrn",
}
# Numbers this short recur by chance between folders, accessions and patients.
_SHORT_NUMBER = 5
_MOST_FOR_NEAR_MATCHES = 2000


@dataclass
class Matches:
    """The names of a column that were found.

    Attributes:
        scans: The scans that each name stands for. Several share it if it is a patient's.
        loose: The names that matched only without leading zeros, letter case or punctuation.
    """

    scans: dict[str, list[int]] = field(default_factory=dict)
    loose: set[str] = field(default_factory=set)


class Matcher:
    """The scans under each of their names."""

    def __init__(self, identities: Sequence[Named]) -> None:
        self._exact: dict[str, dict[str, list[int]]] = {}
        self._loose: dict[str, dict[str, dict[int, str]]] = {}
        for number, identity in enumerate(identities):
            for kind, name in [(_OWN_ID, identity.id), *identity.identifiers.by_kind()]:
                self._add(number, kind, *match_keys(name))

    def _add(self, number: int, kind: str, exact: str, loose: str) -> None:
        scans = self._exact.setdefault(kind, {}).setdefault(exact, [])
        if number not in scans[-1:]:
            scans.append(number)
        self._loose.setdefault(kind, {}).setdefault(loose, {})[number] = exact

    def match(self, names: Iterable[str], heading: str = "") -> Matches:
        """Read a column as the one kind of name that fits it best, then try the others."""
        keys = {name: match_keys(unguard(name)) for name in names if name}
        attempts = {kind: self._as_kind(kind, keys) for kind in self._exact}
        joined = Matches()
        for rank, kind in enumerate(_best_first(attempts, heading)):
            taken = {scan for scans in joined.scans.values() for scan in scans}
            for name, scans in attempts[kind].scans.items():
                loose = name in attempts[kind].loose
                by_chance = name.isdigit() and len(name) <= _SHORT_NUMBER
                if name in joined.scans or (rank and (by_chance or taken.intersection(scans))):
                    continue
                joined.scans[name] = scans
                joined.loose.update([name] * loose)
        return joined

    def _as_kind(self, kind: str, keys: dict[str, tuple[str, str]]) -> Matches:
        found = Matches()
        spellings = defaultdict(set)
        for name, (exact, loose) in keys.items():
            spellings[loose].add(exact)
            if scans := self._exact[kind].get(exact):
                found.scans[name] = scans
        for name, (_, loose) in keys.items():
            alike = self._loose[kind].get(loose, {})
            is_unique = len(set(alike.values())) == 1 and len(spellings[loose]) == 1
            if name not in found.scans and is_unique:
                found.scans[name] = list(alike)
                found.loose.add(name)
        return found


def _best_first(attempts: dict[str, Matches], heading: str) -> list[str]:
    """The kinds by how many names they match. Among close rivals the heading decides."""
    kinds = sorted(attempts, key=lambda k: (-len(attempts[k].scans), len(attempts[k].loose)))
    if not kinds:
        return []
    best = attempts[kinds[0]].scans
    close = [kind for kind in kinds if 2 * len(attempts[kind].scans) > len(best)]
    for kind in close:
        if kind in _HEADINGS and re.match(_HEADINGS[kind], heading_key(heading)):
            return [kind, *(other for other in kinds if other != kind)]
    for kind in close:
        pairs = attempts[kind].scans.items()
        differ = any(set(best.get(name, scans)).isdisjoint(scans) for name, scans in pairs)
        if differ and {kind, kinds[0]} <= _HEADINGS.keys():
            raise BagwiseError(
                f"The sheet's column {heading!r} fits both {kinds[0]} and {kind}, which name "
                "different scans. Give it one of these two as its heading."
            )
    return kinds


def near_match(name: str, ids: Sequence[str]) -> str | None:
    """The ID that `name` most likely is a slip for."""
    close = difflib.get_close_matches(name, ids[:_MOST_FOR_NEAR_MATCHES], n=1, cutoff=0.65)
    return close[0] if close else None
