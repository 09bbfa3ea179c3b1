"""Joining the names in a sheet to scans."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product

import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Named, match_keys
from bagwise.io.tables.numbers import cut_to_15_digits, in_scientific_notation, refuse_rounded
from bagwise.io.tables.table import heading_key
from bagwise.io.tables.writing import unguard
from bagwise.utils.files import PathLike

_OWN_ID = "scan"
_HEADINGS = {
    _OWN_ID: "scan|bag|folder|file",
    "AccessionNumber": "accession",
    "PatientID": "patient|subject|mrn",
}
# Numbers this short recur by chance between folders, accessions and patients.
_SHORT_NUMBER = 5
_PATH_DEPTH = 4
_MOST_FOR_NEAR_MATCHES = 2000


@dataclass
class Matches:
    """The names of a column that were found.

    Attributes:
        scans: The scans that each name stands for. Several share it if it is a patient's.
        loose: The names that matched only without leading zeros, letter case or punctuation.
        paths: The names that are paths, of which a file or folder name matched.
    """

    scans: dict[str, list[int]] = field(default_factory=dict)
    loose: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)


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
        """Match a column's names as they stand, and then those that are paths by a part."""
        names = list(names)
        matches = self._as_best_kind(names, heading)
        paths = {name: _path_parts(name) for name in names if name not in matches.scans}
        if paths := {name: parts for name, parts in paths.items() if len(parts) > 1}:
            taken = {scan for scans in matches.scans.values() for scan in scans}
            attempts = (
                self._by_path(paths, dropped, kept, heading)
                for dropped, kept in product(range(_PATH_DEPTH), range(_PATH_DEPTH - 1, 0, -1))
            )
            best = max(attempts, key=lambda scans: len(set(map(tuple, scans.values()))))
            best = {name: scans for name, scans in best.items() if taken.isdisjoint(scans)}
            matches.scans |= best
            matches.paths = set(best)
        return matches

    def _by_path(
        self, paths: dict[str, list[str]], dropped: int, kept: int, heading: str
    ) -> dict[str, list[int]]:
        """Match the last `kept` parts of each path, once its last `dropped` ones are gone.

        An ending that occurs under two different folders names neither of them.
        """
        stems = {name: tuple(parts[: len(parts) - dropped]) for name, parts in paths.items()}
        endings = {
            s: "/".join(s[-kept:]) for n, s in stems.items() if len(paths[n]) >= dropped + kept
        }
        counts = Counter(endings.values())
        scans = self._as_best_kind([e for e, n in counts.items() if n == 1], heading).scans
        return {n: scans[endings[stem]] for n, stem in stems.items() if endings.get(stem) in scans}

    def _as_best_kind(self, names: Iterable[str], heading: str) -> Matches:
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
        matches = Matches()
        spellings = defaultdict(set)
        for name, (exact, loose) in keys.items():
            spellings[loose].add(exact)
            if scans := self._exact[kind].get(exact):
                matches.scans[name] = scans
        for name, (_, loose) in keys.items():
            alike = self._loose[kind].get(loose, {})
            is_unique = len(set(alike.values())) == 1 and len(spellings[loose]) == 1
            if name not in matches.scans and is_unique:
                matches.scans[name] = list(alike)
                matches.loose.add(name)
        return matches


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


def _path_parts(name: str) -> list[str]:
    """The folders and file of a path. A date or a fraction, which has no letter, is no path."""
    if not (("/" in name or "\\" in name) and any(map(str.isalpha, name))):
        return []
    return [part for part in re.split(r"[\\/]", name.strip("\"'")) if part]


def check_not_rounded(
    names: pd.Series, matches: Matches, identities: Sequence[Named], path: PathLike
) -> None:
    """Refuse a column of long numbers that a spreadsheet has rounded.

    Genuine numbers may end in zeros too. They are known by naming every scan exactly once, or by
    being IDs that no other scan's ID could have been rounded to.
    """
    scientific = names[in_scientific_notation(names)]
    refuse_rounded(scientific[[name not in matches.scans for name in scientific]], path)
    suspects = names[cut_to_15_digits(names)].drop_duplicates()
    if suspects.empty:
        return
    named = {scan for scans in matches.scans.values() for scan in scans}
    if len(named) == len(identities) and matches.scans.keys() >= set(suspects):
        return
    ids = {identity.id for identity in identities}
    beginnings = Counter(scan_id[:15] for scan_id in ids)
    if sum(name in ids and beginnings[name[:15]] == 1 for name in suspects) <= len(suspects) / 2:
        refuse_rounded(suspects, path)


def near_match(name: str, ids: Sequence[str]) -> str | None:
    """The ID that `name` most likely is a slip for."""
    close = difflib.get_close_matches(name, ids[:_MOST_FOR_NEAR_MATCHES], n=1, cutoff=0.65)
    return close[0] if close else None
