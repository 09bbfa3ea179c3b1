"""Slice scores and heat that agree with the scan's result."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from bagwise.models.calibration import Calibrator
from bagwise.models.prediction import Prediction


def agreeing(prediction: Prediction, calibrator: Calibrator) -> Prediction:
    """Give the best slice the scan's probability, and the others their calibrated odds against it.

    Only the slices that reach the threshold keep their heat, so a negative scan has none.
    """
    if not prediction.scores.any():
        return prediction
    logits = logit(prediction.scores.clip(max=1 - 1e-15))
    behind = calibrator.slopes[0] * (logits - logits.max())
    scores = np.where(behind == 0, prediction.probability, 0.0)
    scores[behind < 0] = expit(logit(prediction.probability) + behind[behind < 0])
    # With several classes or labels, a scan can be called at a probability below the threshold.
    is_shown = scores >= min(calibrator.thresholds[0], prediction.probability)
    is_shown &= prediction.verdict == "positive"
    heatmaps = prediction.heatmaps
    if heatmaps is not None:
        heatmaps = heatmaps * is_shown[:, None, None]
    return replace(prediction, scores=scores, heatmaps=heatmaps)
