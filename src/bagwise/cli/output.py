"""What the commands print: results on stdout, progress and refusals on stderr."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import typer

from bagwise.progress import shown_on

SOME_REFUSED = 3
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(text: str, *, error: bool = False) -> None:
    """Print plain text. Control characters in IDs and file names cannot steer the terminal."""
    typer.echo(_CONTROL.sub("\ufffd", text), err=error)


@contextmanager
def progress() -> Iterator[None]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )
    with shown_on(display):
        yield


def finish(refused: Mapping[str, str]) -> None:
    """Name each refused scan, and exit with status 3 if there was one."""
    for scan, reason in refused.items():
        say(f"Refused {scan}: {reason}", error=True)
    if refused:
        raise typer.Exit(SOME_REFUSED)
