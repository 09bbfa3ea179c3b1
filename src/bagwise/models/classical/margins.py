"""Models whose own scores are margins or votes, and no probabilities."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from bagwise.data.dataset import TrainingSet
from bagwise.models.base import BagClassifier


@dataclass(kw_only=True, eq=False, repr=False)
class MarginClassifier(BagClassifier):
    """Calibrated on whole further fits.

    A relabelling loop's own out-of-sample scores would flatter it, since each bag has shaped the
    labels of the others.

    Args:
        calibrate: Turn scores into probabilities, by three further fits with patients held out.
    """

    calibrate: bool = True

    @abstractmethod
    def _fit_margins(self, data: TrainingSet) -> None: ...

    def _fit(self, data: TrainingSet) -> np.ndarray | None:
        self._fit_margins(data)
        if not self.calibrate:
            return None
        return (
            clone(self)
            .set_params(calibrate=False)
            .held_out_logits(data, self.label_encoder_, folds=3)
        )
