"""The table of models, and making one by name."""

import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

from bagwise.errors import BagwiseError
from bagwise.models.user_classes import import_class

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier


class Registration(NamedTuple):
    """Classes are named, not imported, so that an SVM does not wait for PyTorch."""

    module: str
    attribute: str
    source: str


_PEREZ_CANO = "Pérez-Cano et al., E2E"
MODELS = {
    "auto": Registration("auto", "Auto", "the best measured model for the task"),
    "bleed-net": Registration(
        "neural.bleeds.model", "BleedNet", "bagwise; `auto` for the hemorrhage task"
    ),
    "att-mil": Registration("neural.attention", "AttMIL", "Ilse et al. 2018"),
    "att-gp": Registration("neural.attention", "AttGP", f"{_PEREZ_CANO}-Att-GP"),
    "gp-att": Registration("neural.attention", "GPAtt", f"{_PEREZ_CANO}-GP-Att"),
    "att-dgp": Registration("neural.attention", "AttDGP", f"{_PEREZ_CANO}-Att-GP with a deep GP"),
    "agp": Registration("neural.attention", "AGP", "Schmidt et al. 2023"),
    "smooth-att": Registration("neural.attention", "SmoothAtt", "Wu et al. 2023"),
    "additive": Registration("neural.attention", "Additive", "Javed et al. 2022"),
    "transformer": Registration(
        "neural.baselines", "Transformer", "Vaswani et al. 2017; Ilse et al. 2018"
    ),
    "transmil": Registration("neural.baselines", "TransMIL", "Shao et al. 2021"),
    "clam": Registration("neural.baselines", "CLAM", "Lu et al. 2021"),
    "dsmil": Registration("neural.baselines", "DSMIL", "Li et al. 2021"),
    "dtfd": Registration("neural.baselines", "DTFD", "Zhang et al. 2022"),
    "max": Registration("neural.score_pooling", "MaxMIL", "Oquab et al. 2015"),
    "mean": Registration("neural.score_pooling", "MeanMIL", "global average pooling"),
    "sum": Registration("neural.score_pooling", "SumMIL", "Hering 2017"),
    "top-k": Registration("neural.score_pooling", "TopKMIL", "Li and Vasconcelos 2015"),
    "lse": Registration("neural.score_pooling", "LSEMIL", "Pinheiro and Collobert 2015"),
    "noisy-and": Registration("neural.score_pooling", "NoisyAndMIL", "Kraus et al. 2016"),
    "weldon": Registration("neural.score_pooling", "Weldon", "Durand et al. 2016"),
    "wildcat": Registration("neural.score_pooling", "Wildcat", "Durand et al. 2017"),
    "vgpmil": Registration("gp.vgpmil", "VGPMIL", "Haußmann et al. 2017"),
    "dgpmil": Registration("gp.dgpmil", "DGPMIL", "López-Pérez et al. 2022"),
    "2ss": Registration("gp.two_stage", "TwoStage", "Wu et al. 2021"),
    "mi-svm": Registration("classical.svm", "MiSVM", "Andrews et al. 2002 (mi-SVM); Hering 2017"),
    "witness-svm": Registration(
        "classical.svm", "WitnessSVM", "Andrews et al. 2002 (MI-SVM); Hering 2017"
    ),
    "top-k-svm": Registration("classical.svm", "TopKSVM", "Li and Vasconcelos 2015; Hering 2017"),
    "mil-forest": Registration(
        "classical.forest", "MILForest", "Leistner et al. 2010; Hering 2017"
    ),
    "set-svm": Registration("classical.set_svm", "SetSVM", "Gärtner et al. 2002"),
    "summary-svm": Registration(
        "classical.summary_svm", "SummarySVM", "Gärtner et al. 2002, on bag summaries"
    ),
    "summary-trees": Registration(
        "classical.summary_trees", "SummaryTrees", "Geurts et al. 2006, on bag summaries"
    ),
    "top-logistic": Registration(
        "classical.top_logistic", "TopLogistic", "logistic regression with top-k pooling"
    ),
}
ALIASES = {"abmil": "att-mil"}


ModelName = str | type
"""One of `MODELS`, a user's class, or `"package.module:Class"`."""


def model_class(name: ModelName) -> "type[BagClassifier]":
    """A name with a colon is imported, so it must never come from a model file or from results."""
    if not isinstance(name, str) or ":" in name:
        return _checked_class(import_class(name) if isinstance(name, str) else name)
    name = ALIASES.get(name, name)
    if name not in MODELS:
        raise BagwiseError(
            f"There is no model {name!r}. Choose from {', '.join(MODELS)}, or name your own as "
            "package.module:Class."
        )
    module, attribute, _ = MODELS[name]
    return getattr(importlib.import_module(f"bagwise.models.{module}"), attribute)


def _checked_class(kind: Any) -> "type[BagClassifier]":
    from bagwise.models.base import BagClassifier

    if not (isinstance(kind, type) and issubclass(kind, BagClassifier)):
        raise BagwiseError(
            f"{getattr(kind, '__name__', kind)} is not a model class. For an encoder or a pooling "
            "layer, subclass bagwise.models.CustomNetwork, and for an estimator, BagClassifier."
        )
    if missing := sorted(kind.__abstractmethods__):
        raise BagwiseError(f"{kind.__name__} must implement {' and '.join(missing)}.")
    return kind


def make_model(name: ModelName = "auto", /, **settings: Any) -> "BagClassifier":
    """A new model. Settings may be text, as on the command line, and may be the task's own.

    With a `task`, `"auto"` gives that task's default model. `MODELS` has the names. A model of
    your own is named by its class, or as `"package.module:Class"`.

    Example:
        >>> make_model("auto", task="hemorrhage")
        BleedNet()
        >>> make_model("mi-svm", C=10, zeta="optimize").fit(bags, y)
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
