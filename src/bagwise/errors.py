"""The errors that users see. Each message names the input, the cause and the remedy."""

import importlib
import sys
from types import ModuleType


class BagwiseError(ValueError):
    """Unusable input or usage. The command line prints the message and exits with status 2."""


class RefusedScanError(BagwiseError):
    """One scan cannot be used. The message is its reason, and other scans go on."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        lacking = f"This needs {error.name}, which is not installed."
        raise BagwiseError(f"{lacking} {how_to_install(extra)}") from error


def how_to_install(extra: str) -> str:
    """This interpreter's pip finds bagwise installed, from whatever source, and adds the extra."""
    return f'Run: {sys.executable} -m pip install "bagwise[{extra}]"'
