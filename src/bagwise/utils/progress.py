"""Progress of long work. The library only reports it; the command line chooses to show it."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_display: "ContextVar[Progress | None]" = ContextVar("display", default=None)


@contextmanager
def shown_on(display: "Progress") -> Iterator[None]:
    """Draw every `track` inside the block on a Rich progress display."""
    token = _display.set(display)
    try:
        with display:
            yield
    finally:
        _display.reset(token)


def track(items: Iterable[T], description: str, *, total: int | None = None) -> Iterator[T]:
    display = _display.get()
    if display is None:
        yield from items
        return
    if total is None and isinstance(items, Sized):
        total = len(items)
    bar = display.add_task(description, total=total)
    try:
        for item in items:
            yield item
            display.advance(bar)
    finally:
        display.remove_task(bar)
