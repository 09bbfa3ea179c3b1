from functools import cache

__version__ = "0.3.0"

_LIBRARIES = ("numpy", "scikit-learn", "torch", "gpytorch")


@cache
def installed_versions() -> dict[str, str]:
    """Of bagwise, and of the libraries that a model's results depend on."""
    from importlib.metadata import version

    return {"bagwise": __version__} | {name: version(name) for name in _LIBRARIES}
