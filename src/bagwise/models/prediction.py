"""What models learn from, and what they say about a bag."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bagwise.tasks.base import Instances


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelOutput:
    """A model's own answer for one bag, before calibration.

    Attributes:
        logits: `(outputs,)`. Any score that rises with the evidence will do if it is calibrated.
        scores: `(instances,)` in [0, 1], comparable across bags.
        spread: The standard deviation of `logits[0]` under the model's posterior.
        attention: `(instances,)`, summing to 1.
        heatmaps: `(instances, rows, columns)` in [0, 1], covering each instance.
        embedding: The vector from which the bag's logits were computed.
        unfamiliar: Why the bag is unlike the training data, if it is.
    """

    logits: np.ndarray
    scores: np.ndarray
    spread: float = 0.0
    attention: np.ndarray | None = None
    heatmaps: np.ndarray | None = None
    embedding: np.ndarray | None = None
    unfamiliar: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Prediction:
    """All that a model says about one bag.

    Attributes:
        probability: Of the positive class, or of any label; with more than two classes and no
            negative one, of the predicted class.
        probabilities: The bag's row of `predict_proba`.
        uncertainty: In [0, 1]: twice the chance that the likelier answer is wrong, raised by the
            model's own spread. It is 1 for an unfamiliar or incomplete scan called negative.
        prediction: The bag's entry of `predict`.
        positive: Whether that prediction is a finding.
        warning: Why a negative answer cannot be trusted: an incomplete or unfamiliar scan.
        seen_in_training: Whether the model was trained on this very content.
        scores, attention, heatmaps, embedding: As in `ModelOutput`.
        instances: The scan as it was cut, with pictures and coordinates. None for feature bags.
    """

    probability: float
    probabilities: np.ndarray
    uncertainty: float
    prediction: Any
    positive: bool
    warning: str | None
    seen_in_training: bool
    scores: np.ndarray
    attention: np.ndarray | None
    heatmaps: np.ndarray | None
    embedding: np.ndarray | None
    instances: Instances | None

    @property
    def indeterminate(self) -> bool:
        return self.warning is not None and not self.positive
