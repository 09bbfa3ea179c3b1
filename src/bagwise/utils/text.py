"""Lists inside messages."""

from collections.abc import Sequence


def some_of(items: Sequence[object], separator: str = ", ", *, most: int = 5) -> str:
    """The first few, and how many more there are."""
    more = len(items) - most
    return separator.join(map(str, items[:most])) + f" and {more:,} more" * (more > 0)
