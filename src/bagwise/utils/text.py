"""Counts and lists inside messages."""

from collections.abc import Sequence


def some_of(items: Sequence[object], separator: str = ", ", *, most: int = 5) -> str:
    """The first few, and how many more there are."""
    more = len(items) - most
    return separator.join(map(str, items[:most])) + f" and {more:,} more" * (more > 0)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 scan`, `1,200 scans`, `2 patches`."""
    return f"{count:,} {noun if count == 1 else plural or plural_of(noun)}"


def readable_bytes(count: float) -> str:
    """`4.1 GB`, `120 MB`, `3 kB`."""
    if count >= 1e9:
        return f"{count / 1e9:,.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{max(1, count / 1e3):.0f} kB"


def plural_of(noun: str) -> str:
    return noun + ("es" if noun.endswith(("ch", "sh", "s", "x")) else "s")
