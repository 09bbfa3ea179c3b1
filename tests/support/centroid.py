"""A tiny model and bags for it, to test what surrounds models."""

from typing import ClassVar

import numpy as np
from scipy.special import expit

from bagwise.models.base import BagClassifier
from bagwise.models.prediction import ModelOutput


class Centroid(BagClassifier):
    """Scores an instance by its projection on the difference of the classes' mean maxima."""

    name = "centroid"
    takes_several_outputs = True
    stored: ClassVar = {"lines_": np.ndarray}

    def _fit(self, data):
        tops = np.array([bag.max(axis=0) for bag in data.bags])
        self.lines_ = np.zeros((data.targets.shape[1], tops.shape[1] + 1))
        for line, truth in zip(self.lines_, data.targets.T, strict=True):
            if not np.isnan(truth).all():
                high, low = tops[truth == 1].mean(axis=0), tops[truth == 0].mean(axis=0)
                line[:] = [*(high - low), -(high - low) @ (high + low) / 2]

    def _infer(self, bags):
        weights, offsets = self.lines_[:, :-1], self.lines_[:, -1]
        return [
            ModelOutput(
                logits=weights @ bag.max(axis=0) + offsets,
                scores=expit(bag @ weights[0] + offsets[0]),
            )
            for bag in bags
        ]


def planted_bags(count=60, *, shift=4.0, features=3, seed=0):
    """Bags, labels and instance labels. One instance of each odd bag is shifted."""
    random = np.random.default_rng(seed)
    bags = [random.normal(size=(random.integers(3, 8), features)) for _ in range(count)]
    marks = [np.zeros(len(bag)) for bag in bags]
    for bag, mark in zip(bags[1::2], marks[1::2], strict=True):
        witness = random.integers(len(bag))
        bag[witness, 0] += shift
        mark[witness] = 1
    return bags, np.arange(count) % 2, marks
