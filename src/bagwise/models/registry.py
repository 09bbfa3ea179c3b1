"""The table of models, and making or loading one by name."""

import importlib
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier
    from bagwise.utils.state import State


class Entry(NamedTuple):
    """Classes are named, not imported, so that an SVM does not wait for PyTorch."""

    module: str
    attribute: str
    source: str


_PEREZ_CANO = "Pérez-Cano et al., E2E"
MODELS = {
    "auto": Entry("auto", "Auto", "the best measured model for the task"),
    "bleed-net": Entry("neural.bleed_net", "BleedNet", "bagwise; `auto` for the hemorrhage task"),
    "att-mil": Entry("neural.attention", "AttMIL", "Ilse et al. 2018"),
    "att-gp": Entry("neural.attention", "AttGP", f"{_PEREZ_CANO}-Att-GP"),
    "gp-att": Entry("neural.attention", "GPAtt", f"{_PEREZ_CANO}-GP-Att"),
    "att-dgp": Entry("neural.attention", "AttDGP", f"{_PEREZ_CANO}-Att-GP with a deep GP"),
    "agp": Entry("neural.attention", "AGP", "Schmidt et al. 2023"),
    "smooth-att": Entry("neural.attention", "SmoothAtt", "Wu et al. 2023"),
    "additive": Entry("neural.attention", "Additive", "Javed et al. 2022"),
    "max": Entry("neural.score_pooling", "MaxMIL", "Oquab et al. 2015"),
    "mean": Entry("neural.score_pooling", "MeanMIL", "global average pooling"),
    "sum": Entry("neural.score_pooling", "SumMIL", "Hering 2017"),
    "top-k": Entry("neural.score_pooling", "TopKMIL", "Li and Vasconcelos 2015"),
    "lse": Entry("neural.score_pooling", "LSEMIL", "Pinheiro and Collobert 2015"),
    "noisy-and": Entry("neural.score_pooling", "NoisyAndMIL", "Kraus et al. 2016"),
    "weldon": Entry("neural.score_pooling", "Weldon", "Durand et al. 2016"),
    "wildcat": Entry("neural.score_pooling", "Wildcat", "Durand et al. 2017"),
    "vgpmil": Entry("gp.vgpmil", "VGPMIL", "Haußmann et al. 2017"),
    "dgpmil": Entry("gp.dgpmil", "DGPMIL", "López-Pérez et al. 2022"),
    "2ss": Entry("gp.two_stage", "TwoStage", "Wu et al. 2021"),
    "mi-svm": Entry("classical.svm", "MiSVM", "Andrews et al. 2002 (mi-SVM); Hering 2017"),
    "witness-svm": Entry(
        "classical.svm", "WitnessSVM", "Andrews et al. 2002 (MI-SVM); Hering 2017"
    ),
    "top-k-svm": Entry("classical.svm", "TopKSVM", "Li and Vasconcelos 2015; Hering 2017"),
    "mil-forest": Entry("classical.forest", "MILForest", "Leistner et al. 2010; Hering 2017"),
    "set-svm": Entry("classical.set_svm", "SetSVM", "Gärtner et al. 2002"),
    "summary-trees": Entry(
        "classical.summary_trees", "SummaryTrees", "Geurts et al. 2006, on bag summaries"
    ),
    "top-logistic": Entry(
        "classical.top_logistic", "TopLogistic", "logistic regression with top-k pooling"
    ),
}

STARTER = "starter"


def model_class(name: str) -> "type[BagClassifier]":
    if name not in MODELS:
        raise BagwiseError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    module, attribute, _ = MODELS[name]
    return getattr(importlib.import_module(f"bagwise.models.{module}"), attribute)


def make_model(name: str = "auto", /, **settings: Any) -> "BagClassifier":
    """A new model. Settings may be text, as on the command line, and may be the task's own.

    With a `task`, `"auto"` gives that task's default model.
    """
    from bagwise.models.settings import checked_settings
    from bagwise.tasks.registry import task_class

    task = settings.get("task")
    of_task = task_class(task).model_fields.keys() if task else set()
    if name == "auto" and task:
        name = task_class(task).default_model
        settings = {**task_class(task).default_settings, **settings}
    model = model_class(name)
    if routed := of_task & settings.keys() - model.__dataclass_fields__.keys():
        given = {key: settings.pop(key) for key in sorted(routed)}
        settings["task_settings"] = (settings.get("task_settings") or {}) | given
    return model(**checked_settings(model, settings))


def load_model(path: PathLike) -> "BagClassifier":
    """Read a model file. `"starter"` is the hemorrhage model that comes with bagwise."""
    from bagwise.utils.state import read_state

    if path == STARTER and not Path(path).is_file():
        path = str(files("bagwise") / "starter.bagwise")
    return restore_model(read_state(path))


def restore_model(state: "State") -> "BagClassifier":
    if state["name"] not in MODELS:
        raise BagwiseError(f"The model {state['name']!r} needs a newer bagwise. Upgrade it.")
    return model_class(state["name"]).from_state(state)
