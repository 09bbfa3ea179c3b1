"""A model of images that needs no PyTorch, and that lets a test watch and disturb it."""

import os
import time
from pathlib import Path

import numpy as np

from bagwise.data.cache import digest
from bagwise.data.labels import BinaryEncoder
from bagwise.models.base import BagClassifier
from bagwise.models.calibration import Calibrator
from bagwise.models.prediction import ModelOutput
from bagwise.tasks.ct import Slices


class Brightness(BagClassifier):
    """An instance scores by its share of light grey pixels, and a bag by its best instance.

    Args:
        log: A file that gets a line for each bag that is scored.
        fuse: A file. The first process to find it removes it, and dies at once.
    """

    name = "brightness"
    takes_images = True

    offset: float = 0.0
    log: str | None = None
    pause: float = 0.0
    fuse: str | None = None

    def _infer(self, bags):
        return [self._one(bag) for bag in bags]

    def _one(self, bag):
        self._disturb(bag)
        grey = ((bag[:, 0] > 170) & (bag[:, 0] < 250)).astype(np.float32)
        share = grey.mean(axis=(1, 2))
        scores = share / (share + np.float32(0.02))
        return ModelOutput(
            logits=np.array([8 * (float(scores.max()) - 0.5) + self.offset]),
            scores=scores,
            attention=(scores + 1) / (scores + 1).sum(),
            heatmaps=grey,
            embedding=np.array([scores.max(), scores.mean()]),
        )

    def _disturb(self, bag):
        time.sleep(self.pause)
        if self.fuse:
            try:
                Path(self.fuse).unlink()
            except FileNotFoundError:
                pass
            else:
                os._exit(1)
        if self.log:
            with Path(self.log).open("a") as log:
                log.write(f"{digest(bag)}\n")

    def _fit(self, data):
        return None


def brightness_model(task=None, **settings):
    """Ready to predict."""
    model = Brightness(**settings)
    model.task_ = task or Slices(image_size=64, windows="40/80")
    model.label_encoder_ = BinaryEncoder(("bleed", "normal"), "bleed")
    model.calibrator_ = Calibrator.identity(1)
    model.instance_shape_, model.training_digests_ = (1, 64, 64), frozenset()
    model.notes_, model.versions_ = [], {}
    return model
