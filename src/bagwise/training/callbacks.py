"""A function that is told of each finished epoch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

EpochCallback = Callable[[dict[str, Any]], object]

# A model is copied to worker processes and into files, so it must not hold the function.
current_callback: ContextVar[EpochCallback | None] = ContextVar("callback", default=None)


@contextmanager
def calling_back(callback: EpochCallback | None) -> Iterator[None]:
    """Each `Trainer` inside the block passes `callback` the rows of its history as they arise."""
    token = current_callback.set(callback)
    try:
        yield
    finally:
        current_callback.reset(token)
