"""Scan IDs from the folders that hold the scans, without patients' names."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from bagwise.io.discovery.tree import File, Parts
from bagwise.io.identifiers import Identifiers, conceal, digest_of, without_extension

_MOST_FOLDERS = 8


class Claim(NamedTuple):
    """The files of one scan.

    Attributes:
        uid: The ID to fall back on where no folder or file gives one.
        stem: What the names of the files share, if the folder holds other scans too.
    """

    paths: Sequence[Parts]
    uid: str = ""
    stem: str = ""


class Name(NamedTuple):
    id: str
    identifiers: Identifiers
    private: Collection[Parts] = ()

    def source_of(self, file: File, below: int = -1) -> str | None:
        """The file's path from depth `below` on, unless that would show a name or birth date."""
        return _shown(file.parts, below % len(file.parts), self.private)


def common_path(paths: Sequence[Parts]) -> Parts:
    first, last = min(paths), max(paths)
    shared = next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), None)
    return first[:shared]


def name_scans(claims: Sequence[Claim], private: Collection[Parts] = ()) -> list[Name]:
    """Name each scan by the highest folder or file below the root that holds all of it alone.

    Args:
        private: The folders and files whose own name shows a patient's name or birth date.
    """
    holders: dict[Parts, set[int]] = defaultdict(set)
    for number, claim in enumerate(claims):
        for folder in {path[:-1] for path in claim.paths}:
            for depth in range(1, len(folder) + 1):
                holders[folder[:depth]].add(number)
    homes = [_home(claim, holders) for claim in claims]
    # Where two scans would get the same name, each gets a longer one.
    choices = [_choices(claim, home, private) for claim, home in zip(claims, homes, strict=True)]
    for _ in range(3):
        taken = Counter(options[0].casefold() for options in choices)
        choices = [
            options[1:] if taken[options[0].casefold()] > 1 and len(options) > 1 else options
            for options in choices
        ]
    return [
        Name(options[0], _identifiers(claim, home, holders, private), private)
        for claim, home, options in zip(claims, homes, choices, strict=True)
    ]


def _home(claim: Claim, holders: Mapping[Parts, set[int]]) -> Parts | None:
    whole = common_path(claim.paths)
    for depth in range(2, len(whole) + 1):
        if len(holders.get(whole[:depth], ())) <= 1:
            return whole[:depth]
    if claim.stem and len(holders[whole]) > 1:
        return (*whole, claim.stem)
    return None if claim.uid else whole


def _shown(path: Parts, start: int, private: Collection[Parts]) -> str | None:
    if private and any(path[: depth + 1] in private for depth in range(start, len(path))):
        return None
    # File names are bytes, and those that are not UTF-8 could not be written to a report.
    return "/".join(path[start:]).encode(errors="replace").decode()


def _choices(claim: Claim, home: Parts | None, private: Collection[Parts]) -> list[str]:
    last_resort = "scan-" + digest_of(f"{claim.uid} {min(claim.paths)[1:]}")[:12]
    own = _shown(home, len(home) - 1, private) if home else None
    whole = _shown(home, 1, private) if home and own else None
    names = [own and without_extension(own).strip(), whole, claim.uid, last_resort]
    return [name for name in names if name]


def _identifiers(
    claim: Claim, home: Parts | None, holders: Mapping[Parts, set[int]], private: Collection[Parts]
) -> Identifiers:
    whole = common_path(claim.paths)
    own = {home or whole, whole}
    for folder in {path[:-1] for path in claim.paths}:
        own.update(folder[:depth] for depth in range(1, len(folder) + 1))
    alone = sorted((p for p in own if len(holders.get(p, ())) <= 1), key=lambda p: (len(p), p))
    shared = home or (*whole, "")
    folders = alone[:_MOST_FOLDERS]
    parents = [shared[:depth] for depth in range(2, len(shared))]
    names = {path: conceal(without_extension(path[-1])) for path in (*folders, *parents)}
    whole_path = [conceal("/".join(home[1:]))] if home and home[2:] else []
    return Identifiers(
        folders=(*(names[path] for path in folders if path not in parents), *whole_path),
        parents=tuple(names[path] for path in parents),
        personal=tuple(name for path, name in names.items() if path in private),
    )
