"""Counts and lists inside messages."""

from collections.abc import Sequence


def some_of(items: Sequence[object], separator: str = ", ", *, most: int = 5) -> str:
    """The first few, and how many more there are."""
    more = len(items) - most
    return separator.join(map(str, items[:most])) + f" and {more:,} more" * (more > 0)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 scan`, `1,200 scans`, `2 patches`."""
    return f"{count:,} {noun if count == 1 else plural or plural_of(noun)}"


def plural_of(noun: str) -> str:
    return noun + ("es" if noun.endswith(("ch", "sh", "s", "x")) else "s")
