"""Model classes that users write: importing one by its name, and noticing when its code changes."""

import importlib
import importlib.util
import inspect
import re
import sys
import uuid
from pathlib import Path

from bagwise.errors import BagwiseError
from bagwise.utils.hashing import cache_key

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
CLASS_PATH = re.compile(f"{_DOTTED}:{_DOTTED}")


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "bagwise"


def class_path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__.rpartition('<locals>.')[2]}"


def import_class(path: str) -> object:
    """What `package.module:Class` names. The path must come from the user, and never from a file.

    A module that is not installed is looked for in the current folder.
    """
    module, _, name = path.partition(":")
    if not CLASS_PATH.fullmatch(path) or module.endswith(".py"):
        raise BagwiseError(
            f"{path!r} does not name a class. Write package.module:Class, such as "
            "my_models:MedianMIL for the class MedianMIL in my_models.py."
        )
    top, here = module.partition(".")[0], str(Path.cwd())
    importlib.invalidate_caches()
    if top not in sys.modules and not importlib.util.find_spec(top) and here not in sys.path:
        sys.path.append(here)
    try:
        value: object = importlib.import_module(module)
    except (ImportError, SyntaxError) as error:
        raise BagwiseError(
            f"Cannot import {module}: {error}. It must be installed, on PYTHONPATH or in the "
            "current folder, and so must all that it imports."
        ) from error
    for part in name.split("."):
        if not hasattr(value, part):
            raise BagwiseError(f"The module {module} has no class {name}.")
        value = getattr(value, part)
    return value


def code_key(kind: type) -> str | None:
    """Changes with the source of a user's class, so that no kept result outlives an edit.

    It covers the files of the class and its parents, and the user's modules that those import. A
    class without a file, as in a notebook, gets a new key every time. bagwise's own have none.
    """
    if is_built_in(kind):
        return None
    if not _file_of(kind.__module__):
        return uuid.uuid4().hex
    sources: dict[str, str] = {}
    waiting = [kind.__module__, *(base.__module__ for base in kind.__mro__)]
    while waiting:
        name = waiting.pop()
        file = _file_of(name)
        if name in sources or not file or not _is_users(name, file, kind):
            continue
        sources[name] = file.read_bytes().hex()
        for value in vars(sys.modules[name]).values():
            is_code = inspect.isclass(value) or inspect.isfunction(value)
            if is_code or inspect.ismodule(value):
                waiting.append(value.__module__ if is_code else value.__name__)
    return cache_key(sources)


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file and Path(file).is_file() else None


def _is_users(module: str, file: Path, kind: type) -> bool:
    package = module.partition(".")[0]
    is_library = package in {"bagwise", *sys.stdlib_module_names} or any(
        part in ("site-packages", "dist-packages") for part in file.parts
    )
    return package == kind.__module__.partition(".")[0] or not is_library
