"""The table of models, and making or loading one by name."""

import importlib
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier
    from bagwise.models.storage import State


class Entry(NamedTuple):
    """Classes are named, not imported, so that an SVM does not wait for PyTorch."""

    module: str
    attribute: str
    source: str


_PEREZ_CANO = "Pérez-Cano et al., E2E"
MODELS = {
    "auto": Entry("auto", "Auto", "the best measured model for the task"),
    "bleed-net": Entry("bleed_net", "BleedNet", "bagwise; `auto` for the hemorrhage task"),
    "att-mil": Entry("networks", "AttMIL", "Ilse et al. 2018"),
    "att-gp": Entry("networks", "AttGP", f"{_PEREZ_CANO}-Att-GP"),
    "gp-att": Entry("networks", "GPAtt", f"{_PEREZ_CANO}-GP-Att"),
    "att-dgp": Entry("networks", "AttDGP", f"{_PEREZ_CANO}-Att-GP with a deep GP"),
    "agp": Entry("networks", "AGP", "Schmidt et al. 2023"),
    "smooth-att": Entry("networks", "SmoothAtt", "Wu et al. 2023"),
    "additive": Entry("networks", "Additive", "Javed et al. 2022"),
    "max": Entry("score_pooling", "MaxMIL", "Oquab et al. 2015"),
    "mean": Entry("score_pooling", "MeanMIL", "global average pooling"),
    "sum": Entry("score_pooling", "SumMIL", "Hering 2017"),
    "top-k": Entry("score_pooling", "TopKMIL", "Li and Vasconcelos 2015"),
    "lse": Entry("score_pooling", "LSEMIL", "Pinheiro and Collobert 2015"),
    "noisy-and": Entry("score_pooling", "NoisyAndMIL", "Kraus et al. 2016"),
    "weldon": Entry("score_pooling", "Weldon", "Durand et al. 2016"),
    "wildcat": Entry("score_pooling", "Wildcat", "Durand et al. 2017"),
    "vgpmil": Entry("vgpmil", "VGPMIL", "Haußmann et al. 2017"),
    "dgpmil": Entry("dgpmil", "DGPMIL", "López-Pérez et al. 2022"),
    "2ss": Entry("two_stage", "TwoStage", "Wu et al. 2021"),
    "mi-svm": Entry("svm", "MiSVM", "Andrews et al. 2002 (mi-SVM); Hering 2017"),
    "witness-svm": Entry("svm", "WitnessSVM", "Andrews et al. 2002 (MI-SVM); Hering 2017"),
    "top-k-svm": Entry("svm", "TopKSVM", "Li and Vasconcelos 2015; Hering 2017"),
    "mil-forest": Entry("forest", "MILForest", "Leistner et al. 2010; Hering 2017"),
    "set-svm": Entry("set_svm", "SetSVM", "Gärtner et al. 2002"),
    "summary-trees": Entry("summary_trees", "SummaryTrees", "Geurts et al. 2006, on bag summaries"),
    "top-logistic": Entry("top_logistic", "TopLogistic", "logistic regression with top-k pooling"),
}

AUTO_FOR_TASK: dict[str, tuple[str, dict[str, Any]]] = {
    "hemorrhage": ("bleed-net", {}),
    "ct": ("lse", {"image_size": 256}),
    "patches": ("lse", {"learning_rate": 0.003, "epochs": 30}),
    "tiles": ("mean", {"encoder": "texture", "members": 4, "max_instances": 8, "patience": 100}),
    "femur": ("mil-forest", {"zeta": "optimize"}),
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
        name, defaults = AUTO_FOR_TASK[task]
        settings = defaults | settings
    model = model_class(name)
    if routed := of_task & settings.keys() - model.__dataclass_fields__.keys():
        given = {key: settings.pop(key) for key in sorted(routed)}
        settings["task_settings"] = (settings.get("task_settings") or {}) | given
    return model(**checked_settings(model, settings))


def load_model(path: PathLike) -> "BagClassifier":
    """Read a model file. `"starter"` is the hemorrhage model that comes with bagwise."""
    from bagwise.models.storage import read_state

    if path == STARTER and not Path(path).is_file():
        path = str(files("bagwise") / "starter.bagwise")
    return restore_model(read_state(path))


def restore_model(state: "State") -> "BagClassifier":
    if state["name"] not in MODELS:
        raise BagwiseError(f"The model {state['name']!r} needs a newer bagwise. Upgrade it.")
    return model_class(state["name"]).from_state(state)
