"""The one loop of the SVMs and the forest: fit to instance labels, relabel, and repeat."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
from scipy.special import expit

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.models.base import BagClassifier
from bagwise.models.classical.counting import (
    Zeta,
    best_cut,
    constrained,
    count_threshold,
    counts_above,
    kth_largest,
)
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count, MarginSettings
from bagwise.utils.progress import track

Refit = Callable[[np.ndarray], np.ndarray]
"""Train on instance labels, and give every training instance's score."""


class RelabellingClassifier(MarginSettings, BagClassifier):
    """An instance classifier for bags that are positive when at least ζ instances are.

    Args:
        zeta: ζ, or how to learn it in every round from out-of-sample counts of positives:
            `"estimate"` takes the midpoint of the two classes' mean counts, `"optimize"` the
            threshold that misclassifies the fewest bags. The fitted value is `zeta_`.
        tolerant: Let a negative bag keep up to ζ − 1 positive instances in training.
        rounds: The most rounds of relabelling.
    """

    stored: ClassVar = {"zeta_": int, "cut_": float}

    zeta: Zeta = 1
    tolerant: bool = True
    rounds: Count = 20

    @abstractmethod
    def _labels(self, margins: np.ndarray, data: Dataset, step: int) -> np.ndarray:
        """What to train on next, given margins as `counting.constrained` leaves them."""

    @abstractmethod
    def _scores(self, instances: np.ndarray) -> np.ndarray:
        """The fitted classifier's score for each instance, positive for a positive one."""

    def _relabel(
        self, refit: Refit, labels: np.ndarray, data: Dataset
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run all rounds, and give the last labels that were fitted, with their scores."""
        return deque(self._rounds(refit, labels, data), maxlen=1)[0]

    def _rounds(
        self, refit: Refit, labels: np.ndarray, data: Dataset
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each round's labels and scores, until the labels repeat."""
        bags, positive = data.features, data.positive
        seen = set()
        for step in track(range(self.rounds), "Relabelling instances"):
            scores = refit(labels)
            seen.add(hash(labels.tobytes()))
            self.cut_ = 0.0 if self.zeta == 1 else best_cut(scores, bags, positive)
            self.zeta_ = count_threshold(self.zeta, counts_above(self.cut_, scores, bags), positive)
            yield labels, scores
            margins = constrained(
                scores - self.cut_, bags, positive, self.zeta_, tolerant=self.tolerant
            )
            labels = self._labels(margins, data, step)
            if hash(labels.tobytes()) in seen:
                return

    def _bag_scores(self, scores: np.ndarray, bags: Bags) -> np.ndarray:
        return kth_largest(scores, bags, self.zeta_)

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        margins = self._scores(bags.instances) - self.cut_
        pairs = zip(self._bag_scores(margins, bags), bags.split(expit(margins)), strict=True)
        return [ModelOutput(logits=np.array([logit]), scores=scores) for logit, scores in pairs]
