"""Slice scores and heat that agree with the scan's result."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from bagwise.models.calibration import Calibrator
from bagwise.models.prediction import Prediction


def agreeing(prediction: Prediction, calibrator: Calibrator) -> Prediction:
    """Calibrate the slices' scores, and give the best slice the scan's probability.

    Every slice's odds against blood rise by the same amount, which keeps their order and hardly
    moves the low ones. Only the slices that reach the threshold keep their heat, so a negative
    scan has none.
    """
    seen = prediction.scores > 0
    if not seen.any():
        return prediction
    logits = logit(prediction.scores[seen].clip(max=1 - 1e-15))
    against = np.exp(-(calibrator.slopes[0] * logits + calibrator.intercepts[0]).clip(-700, 700))
    wanted = 1 / prediction.probability - 1
    # A scan can also score higher than its best slice.
    against *= min(1, wanted / against.min())
    scores = np.zeros(len(seen))
    scores[seen] = prediction.probability / (1 + prediction.probability * (against - against.min()))
    # With several classes or labels, a scan can be called at a probability below the threshold.
    is_shown = scores >= min(calibrator.thresholds[0], prediction.probability)
    is_shown &= prediction.verdict == "positive"
    heatmaps = prediction.heatmaps
    if heatmaps is not None:
        heatmaps = heatmaps * is_shown[:, None, None]
    return replace(prediction, scores=scores, heatmaps=heatmaps)
