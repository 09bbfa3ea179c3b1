"""Every model as a scikit-learn estimator: `from bagwise.models import VGPMIL`."""

from typing import Any

from bagwise.models.registry import MODELS, load_model, make_model, model_class

_NAMES = {entry.attribute: name for name, entry in MODELS.items()}

__all__ = ["MODELS", "load_model", "make_model"]
__all__ += list(_NAMES)


def __getattr__(attribute: str) -> Any:
    if attribute not in _NAMES:
        raise AttributeError(f"module 'bagwise.models' has no attribute {attribute!r}")
    return model_class(_NAMES[attribute])


def __dir__() -> list[str]:
    return __all__
