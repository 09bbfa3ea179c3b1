"""From a model's scores to calibrated probabilities and thresholds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from bagwise.stats.calibration import (
    FEWEST_PER_CLASS,
    Calibration,
    can_calibrate,
    threshold_for_sensitivity,
)


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Platt scaling and a decision threshold for each output. Each array is `(outputs,)`."""

    slopes: np.ndarray
    intercepts: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def identity(cls, outputs: int) -> "Calibrator":
        return cls(np.ones(outputs), np.zeros(outputs), np.full(outputs, 0.5))

    @classmethod
    def fit(
        cls, held_out: np.ndarray, targets: np.ndarray, sensitivity: float | None
    ) -> tuple["Calibrator", list[str]]:
        """Fit on `(bags, outputs)` held-out logits, NaN where a bag was never held out.

        Returns the calibrator, and sentences on whatever there were too few bags for.
        """
        calibrator, notes, skipped = cls.identity(targets.shape[1]), [], 0
        for output, (logits, y_true) in enumerate(zip(held_out.T, targets.T, strict=True)):
            if np.isnan(y_true).all():
                continue
            known = ~np.isnan(logits + y_true)
            logits, y_true = logits[known], y_true[known]
            if not can_calibrate(y_true):
                skipped += 1
                continue
            platt = Calibration.fit(logits, y_true)
            calibrator.slopes[output], calibrator.intercepts[output] = platt.slope, platt.intercept
            if sensitivity is None:
                continue
            positives = expit(platt(logits[y_true == 1]))
            calibrator.thresholds[output] = threshold_for_sensitivity(positives, sensitivity)
            reachable = len(positives) / (len(positives) + 1)
            if output == 0 and reachable < sensitivity:
                notes.append(
                    f"{len(positives)} held-out positives can support a sensitivity of about "
                    f"{reachable:.2f}, not {sensitivity:g}. The threshold finds all of them."
                )
        if skipped:
            which = f" {skipped} of the outputs" if targets.shape[1] > 1 else ""
            notes.append(
                f"Too few scans to calibrate{which}: that takes {FEWEST_PER_CLASS} held-out scans "
                "of each class. The probabilities are the model's own and the threshold is 0.5"
                f"{'' if sensitivity is None else ', whatever the target sensitivity'}."
            )
        return calibrator, notes

    @classmethod
    def fit_cautious(
        cls, held_out: np.ndarray, targets: np.ndarray, sensitivity: float | None
    ) -> tuple["Calibrator", list[str]]:
        """As `fit`, but `sensitivity` can only lower a threshold, and only that of any finding."""
        calibrator, notes = cls.fit(held_out, targets, sensitivity)
        calibrator.thresholds[0] = min(calibrator.thresholds[0], 0.5)
        calibrator.thresholds[1:] = 0.5
        return calibrator, notes

    @property
    def is_calibrated(self) -> bool:
        return bool((self.slopes != 1).any() or self.intercepts.any())

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(np.clip(self.slopes * logits + self.intercepts, -30, 30))

    def uncertainty(self, probability: np.ndarray, logit_std: np.ndarray) -> np.ndarray:
        """2·σ(−|z| / √(1 + π s² / 8)), for output 0's calibrated logit z and its deviation s."""
        logit = np.log(probability) - np.log1p(-probability)
        widening = np.sqrt(1 + np.pi * (self.slopes[0] * logit_std) ** 2 / 8)
        return 2 * expit(-abs(logit) / widening)
