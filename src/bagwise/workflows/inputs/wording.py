"""Errors in the words of the user's data: slides and tiles, where a message says scans."""

import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from bagwise.errors import BagwiseError
from bagwise.tasks.registry import Nouns

P = ParamSpec("P")
R = TypeVar("R")

_NOUNS: ContextVar[Nouns | None] = ContextVar("nouns", default=None)


def use_nouns(nouns: Nouns) -> None:
    """Tell the running command what its data have turned out to be."""
    _NOUNS.set(nouns)


def with_worded_errors(command: Callable[P, R]) -> Callable[P, R]:
    """The command's errors take the nouns of `use_nouns`. Its paths stay as they were given."""

    @wraps(command)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        token = _NOUNS.set(None)
        try:
            return command(*arguments, **options)
        except BagwiseError as error:
            if nouns := _NOUNS.get():
                error.args = (_worded(str(error), nouns, [*arguments, *options.values()]),)
            raise
        finally:
            _NOUNS.reset(token)

    return run


def _worded(message: str, nouns: Nouns, arguments: list[object]) -> str:
    values = (v for given in arguments for v in (given if isinstance(given, list) else [given]))
    paths = {str(value) for value in values if isinstance(value, str | os.PathLike)}
    kept = [re.escape(path) for path in sorted(paths, key=len, reverse=True) if " " in path]
    parts = re.split(f"({'|'.join(kept)})", message) if kept else [message]
    parts[::2] = map(nouns.worded, parts[::2])
    return "".join(parts)
