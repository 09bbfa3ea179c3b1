"""Lists inside messages."""

from collections.abc import Sequence

_MOST = 5


def some_of(items: Sequence[object], separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    more = len(items) - _MOST
    return separator.join(map(str, items[:_MOST])) + f" and {more:,} more" * (more > 0)
