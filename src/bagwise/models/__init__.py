"""Every model as a scikit-learn estimator: `from bagwise.models import VGPMIL`.

Names are imported when first used, so that an SVM does not wait for PyTorch.
"""

from typing import TYPE_CHECKING

from bagwise.models.registry import MODELS, make_model
from bagwise.utils.lazy import lazy_names

if TYPE_CHECKING:
    from bagwise.models.auto import Auto
    from bagwise.models.base import BagClassifier
    from bagwise.models.classical.forest import MILForest
    from bagwise.models.classical.set_svm import SetSVM
    from bagwise.models.classical.summary_svm import SummarySVM
    from bagwise.models.classical.summary_trees import SummaryTrees
    from bagwise.models.classical.svm import MiSVM, TopKSVM, WitnessSVM
    from bagwise.models.classical.top_logistic import TopLogistic
    from bagwise.models.gp.dgpmil import DGPMIL
    from bagwise.models.gp.two_stage import TwoStage
    from bagwise.models.gp.vgpmil import VGPMIL
    from bagwise.models.model_file import load_model
    from bagwise.models.neural.attention import (
        AGP,
        Additive,
        AttDGP,
        AttGP,
        AttMIL,
        GPAtt,
        SmoothAtt,
    )
    from bagwise.models.neural.baselines import CLAM, DSMIL, DTFD, Transformer, TransMIL
    from bagwise.models.neural.bleeds.model import BleedNet
    from bagwise.models.neural.custom import CustomNetwork
    from bagwise.models.neural.score_pooling import (
        LSEMIL,
        MaxMIL,
        MeanMIL,
        NoisyAndMIL,
        SumMIL,
        TopKMIL,
        Weldon,
        Wildcat,
    )
    from bagwise.models.prediction import ModelOutput, Prediction, Predictions
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {entry.attribute: entry.module for entry in MODELS.values()}
        | {"BagClassifier": "base", "load_model": "model_file"}
        | {"CustomNetwork": "neural.custom"}
        | dict.fromkeys(["ModelOutput", "Prediction", "Predictions"], "prediction"),
    )

__all__ = [
    "AGP",
    "CLAM",
    "DGPMIL",
    "DSMIL",
    "DTFD",
    "LSEMIL",
    "MODELS",
    "VGPMIL",
    "Additive",
    "AttDGP",
    "AttGP",
    "AttMIL",
    "Auto",
    "BagClassifier",
    "BleedNet",
    "CustomNetwork",
    "GPAtt",
    "MILForest",
    "MaxMIL",
    "MeanMIL",
    "MiSVM",
    "ModelOutput",
    "NoisyAndMIL",
    "Prediction",
    "Predictions",
    "SetSVM",
    "SmoothAtt",
    "SumMIL",
    "SummarySVM",
    "SummaryTrees",
    "TopKMIL",
    "TopKSVM",
    "TopLogistic",
    "TransMIL",
    "Transformer",
    "TwoStage",
    "Weldon",
    "Wildcat",
    "WitnessSVM",
    "load_model",
    "make_model",
]
