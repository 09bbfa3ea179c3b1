"""Progress of long work. A notebook shows it by itself, and the command line chooses to."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_SECONDS_BETWEEN_UPDATES = 0.5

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
    display: Any = _display.get() or (_NOTEBOOK if _in_notebook() else None)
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


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread()


class _NotebookBars:
    """Rich's three calls, drawn as plain HTML, since its own bars need a notebook's widgets.

    Quick work shows nothing, and the bars go when the work is done.
    """

    def __init__(self) -> None:
        self._bars: dict[object, tuple[str, int, int | None]] = {}
        self._output: Any = None
        self._cell: int | None = None
        self._next_update = 0.0

    def add_task(self, description: str, total: int | None) -> object:
        # An interrupted cell's generators may live on in its traceback.
        cell = sys.modules["IPython"].get_ipython().execution_count
        if cell != self._cell:
            self._bars, self._output, self._cell = {}, None, cell
        if not self._bars:
            self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
        self._bars[bar := object()] = description, 0, total
        return bar

    def advance(self, bar: object) -> None:
        if bar in self._bars:
            description, done, total = self._bars[bar]
            self._bars[bar] = description, done + 1, total
            if time.monotonic() >= self._next_update:
                self._draw()

    def remove_task(self, bar: object) -> None:
        if self._bars.pop(bar, None) and self._output and not self._bars:
            self._draw()

    def _draw(self) -> None:
        from IPython.display import display

        texts, rows = [], []
        for description, done, total in self._bars.values():
            texts.append(f"{description} {done:,}" + (f" of {total:,}" if total else ""))
            share = f' value="{done}" max="{total}"' if total else ""
            rows.append(f"<progress{share}></progress> {escape(texts[-1])}")
        content = {"text/plain": "\n".join(texts), "text/html": "<br>".join(rows)}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = display(content, raw=True, display_id=True)
        self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES


_NOTEBOOK = _NotebookBars()
