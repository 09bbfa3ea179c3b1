"""What models learn from, and what they say about a bag."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bagwise.bags import Bags
from bagwise.data.cache import CachedBags
from bagwise.stats.splits import assign_folds
from bagwise.tasks.base import Instances

Splits = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Checked training data.

    Attributes:
        bags: `Bags` for features, `CachedBags` for images.
        targets: `(bags, outputs)` of 0, 1 and NaN. Column 0 says whether the bag is positive.
        groups: Equal numbers mark the bags of one patient, which no split may part.
        digests: A name for each bag's content.
    """

    bags: Bags | CachedBags
    targets: np.ndarray
    groups: np.ndarray
    digests: np.ndarray

    @property
    def features(self) -> Bags:
        assert isinstance(self.bags, Bags)
        return self.bags

    @property
    def positive(self) -> np.ndarray:
        return self.targets[:, 0] == 1

    def take(self, bags: np.ndarray) -> "TrainingSet":
        """The bags at these indices."""
        return TrainingSet(
            self.bags.take(bags), self.targets[bags], self.groups[bags], self.digests[bags]
        )

    def splits(self, folds: int, *, seed: int) -> Splits:
        """Training and held-out indices of up to `folds` stratified folds, grouped by patient.

        A fold whose removal would leave one class is passed over, so a tiny set can give none.
        """
        known = np.nan_to_num(self.targets, nan=-1)
        strata = known.argmax(axis=1) if np.isnan(self.targets[:, 0]).all() else known[:, 0]
        fold = assign_folds(strata, self.groups, min(folds, len(set(self.groups))), seed=seed)
        pairs = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
        return [(kept, held) for kept, held in pairs if len({*strata[kept]} - {-1}) > 1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Inference:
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
class Explanation:
    """All that a model says about one bag.

    Attributes:
        probability: Of the positive class, or of any label; with more than two classes and no
            negative one, of the predicted class.
        probabilities: The bag's row of `predict_proba`.
        uncertainty: In [0, 1]: twice the chance that the likelier answer is wrong, raised by the
            model's own spread. It is 1 for an unfamiliar or incomplete scan called negative.
        prediction: The bag's entry of `predict`.
        positive: Whether that prediction is a finding.
        doubt: Why a negative answer cannot be trusted: an incomplete or unfamiliar scan.
        seen_in_training: Whether the model was trained on this very content.
        scores, attention, heatmaps, embedding: As in `Inference`.
        instances: The scan as it was cut, with pictures and coordinates. None for feature bags.
    """

    probability: float
    probabilities: np.ndarray
    uncertainty: float
    prediction: Any
    positive: bool
    doubt: str | None
    seen_in_training: bool
    scores: np.ndarray
    attention: np.ndarray | None
    heatmaps: np.ndarray | None
    embedding: np.ndarray | None
    instances: Instances | None

    @property
    def indeterminate(self) -> bool:
        return self.doubt is not None and not self.positive
