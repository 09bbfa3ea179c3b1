"""Multiple-instance learning for medical imaging.

Names are imported when first used, so that importing bagwise does not import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.version import __version__

if TYPE_CHECKING:
    from bagwise.io.features import read_bags
    from bagwise.io.slides.slide import read_slides
    from bagwise.models.registry import load_model, make_model
    from bagwise.tasks.reading import read_scans

_HOMES = {
    "load_model": "models.registry",
    "make_model": "models.registry",
    "read_bags": "io.features",
    "read_scans": "tasks.reading",
    "read_slides": "io.slides.slide",
}

__all__ = [
    "BagwiseError",
    "RefusedScanError",
    "__version__",
    "load_model",
    "make_model",
    "read_bags",
    "read_scans",
    "read_slides",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bagwise' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bagwise.{_HOMES[name]}"), name)
