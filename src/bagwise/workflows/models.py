"""`bagwise models`: the models in words, read from their classes."""

import dataclasses
import inspect
import re
import textwrap

from bagwise.models.base import BagClassifier
from bagwise.models.registry import MODELS, model_class
from bagwise.models.user_classes import is_built_in

_WIDTH = 100


def list_models() -> str:
    """Every model with its source, its input and its own settings; then the shared settings."""
    kinds = {name: model_class(name) for name in MODELS}
    shared = {"All models": _defaults(BagClassifier)}
    attending, pooling = _defaults(kinds["att-mil"]), _defaults(kinds["max"])
    neural = attending.keys() & pooling.keys() - shared["All models"].keys()
    shared["Neural models"] = {name: attending[name] for name in attending if name in neural}
    column = max(map(len, MODELS)) + 2
    lines = []
    for name, kind in kinds.items():
        defaults = _defaults(kind)
        is_composed = neural <= defaults.keys()
        hidden = shared["All models"] | (shared["Neural models"] if is_composed else {})
        specific = {
            key: value for key, value in defaults.items() if (key, value) not in hidden.items()
        }
        lines.append(f"{name:{column}}{MODELS[name].source} [{_input_of(kind)}]")
        lines += _wrapped(specific, column)
    for title, settings in shared.items():
        lines += ["", f"{title} also take:", *_wrapped(settings, 2)]
    lines += ["", "Change a setting with --set KEY=VALUE. `bagwise models NAME` explains each."]
    return "\n".join(lines)


def describe_model(name: str) -> str:
    """One model's method, and each of its settings with its default and meaning."""
    kind = model_class(name)
    method = (inspect.getdoc(kind) or "").partition("\nArgs:")[0].strip()
    source = MODELS[kind.name].source if is_built_in(kind) else "a model of your own"
    lines = [f"{kind.name}: {source} [{_input_of(kind)}]", "", method, "", "Settings:"]
    meanings = _meanings(kind)
    for setting, default in _defaults(kind).items():
        start = f"  {f'{setting}={default}':26} "
        wrapped = textwrap.wrap(
            meanings.get(setting, ""), _WIDTH, initial_indent=start, subsequent_indent=" " * 29
        )
        lines += wrapped or [start.rstrip()]
    return "\n".join(lines)


def _input_of(kind: type[BagClassifier]) -> str:
    return "images or features" if kind.takes_images or kind.name == "auto" else "features"


def _defaults(kind: type) -> dict[str, str]:
    """As they are typed after --set, the model's own first."""
    order = [name for base in kind.__mro__ for name in inspect.get_annotations(base)]
    fields = sorted(dataclasses.fields(kind), key=lambda field: order.index(field.name))
    return {field.name: _typed(field.default) for field in fields}


def _typed(default: object) -> str:
    if default is None:
        return "(unset)"
    return str(default).lower() if isinstance(default, bool) else str(default)


def _meanings(kind: type[BagClassifier]) -> dict[str, str]:
    """What the `Args:` sections of the class and its parents say about each setting."""
    meanings: dict[str, str] = {}
    for base in reversed(kind.__mro__):
        section = inspect.cleandoc(base.__doc__ or "").partition("\nArgs:")[2]
        for names, text in re.findall(
            r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", section, re.MULTILINE
        ):
            meanings |= dict.fromkeys(names.split(", "), " ".join(text.split()))
    return meanings


def _wrapped(settings: dict[str, str], indent: int) -> list[str]:
    text = " ".join(f"{name}={value}" for name, value in settings.items())
    return textwrap.wrap(text, _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)
