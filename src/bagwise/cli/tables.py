"""Tables on the terminal."""

from collections.abc import Sequence

from bagwise.cli.output import say


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that are never wrapped or cut, so that they can be piped and searched."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    say("")
