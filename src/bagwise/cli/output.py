"""What the commands print: results on stdout, progress and refusals on stderr."""

import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import typer

from bagwise.utils.progress import shown_on

SOME_REFUSED = 3
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_REMINDERS = 60
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(text: str, *, error: bool = False) -> None:
    """Print plain text. Control characters in IDs and file names cannot steer the terminal."""
    typer.echo(_CONTROL.sub("\ufffd", text), err=error)


class StepLog:
    """Progress for a log: a step's name when it begins, and its counts now and then after that."""

    def __init__(self) -> None:
        self._step = self._line = ""
        self._written_at = 0.0

    def update(self, bars: Sequence[tuple[str, float, float | None]], now: float) -> None:
        """`bars` has the description, count and total of a step, and then those of its parts."""
        if not bars:
            return
        line = "; ".join(f"{name} {done:.0f}/{total or '?'}" for name, done, total in bars)
        is_due = now - self._written_at >= _SECONDS_BETWEEN_REMINDERS and line != self._line
        if (is_new := bars[0][0] != self._step) or is_due:
            self._step, self._line, self._written_at = bars[0][0], line, now
            say(f"{self._step}..." if is_new else line, error=True)


@contextmanager
def progress(
    *, shown: bool = True, resumes: bool = False, quiet_seconds: float = 5
) -> Iterator[None]:
    """Bars on a terminal. A log gets a line per step, unless all ends within `quiet_seconds`."""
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
        disable=not (shown and console.is_terminal),
    )
    over = threading.Event()

    def log() -> None:
        steps = StepLog()
        over.wait(quiet_seconds)
        while not over.wait(_SECONDS_BETWEEN_LOOKS):
            counts = [(task.description, task.completed, task.total) for task in display.tasks]
            steps.update(counts, time.monotonic())

    if shown and not console.is_terminal:
        threading.Thread(target=log, daemon=True).start()
    try:
        with shown_on(display):
            yield
    except KeyboardInterrupt:
        if shown and resumes:
            say("Interrupted. The same command goes on from the work that was saved.", error=True)
        raise
    finally:
        over.set()


def finish(refused: Mapping[str, str]) -> None:
    """Name each refused scan, and exit with status 3 if there was one."""
    for scan, reason in refused.items():
        say(f"Refused {scan}: {reason}", error=True)
    if refused:
        raise typer.Exit(SOME_REFUSED)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns that are never wrapped or cut, so that they can be piped and searched."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    say("")
