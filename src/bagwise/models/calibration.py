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
    """One calibration line and one threshold an output."""

    slopes: np.ndarray
    intercepts: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def uncalibrated(cls, outputs: int) -> "Calibrator":
        return cls(np.ones(outputs), np.zeros(outputs), np.full(outputs, 0.5))

    @classmethod
    def fit(
        cls, held_out: np.ndarray, targets: np.ndarray, sensitivity: float | None
    ) -> tuple["Calibrator", list[str]]:
        """Fit on `(bags, outputs)` held-out logits, NaN where a bag was never held out.

        Returns the decision, and sentences on whatever there were too few bags for.
        """
        decision, notes, skipped = cls.uncalibrated(targets.shape[1]), [], 0
        for output, (logits, truth) in enumerate(zip(held_out.T, targets.T, strict=True)):
            if np.isnan(truth).all():
                continue
            known = ~np.isnan(logits + truth)
            logits, truth = logits[known], truth[known]
            if not can_calibrate(truth):
                skipped += 1
                continue
            line = Calibration.fit(logits, truth)
            decision.slopes[output], decision.intercepts[output] = line.slope, line.intercept
            if sensitivity is None:
                continue
            positives = expit(line(logits[truth == 1]))
            decision.thresholds[output] = threshold_for_sensitivity(positives, sensitivity)
            reachable = len(positives) / (len(positives) + 1)
            if output == 0 and reachable < sensitivity:
                notes.append(
                    f"{len(positives)} held-out positives can support a sensitivity of about "
                    f"{reachable:.2f}, not {sensitivity:g}. The threshold is the lowest of them."
                )
        if skipped:
            which = f" {skipped} of the outputs" if targets.shape[1] > 1 else ""
            notes.append(
                f"Too few scans to calibrate{which}: that takes {FEWEST_PER_CLASS} held-out scans "
                "of each class. The probabilities are the model's own and the threshold is 0.5"
                f"{'' if sensitivity is None else ', whatever the target sensitivity'}."
            )
        return decision, notes

    @property
    def is_calibrated(self) -> bool:
        return bool((self.slopes != 1).any() or self.intercepts.any())

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(np.clip(self.slopes * logits + self.intercepts, -30, 30))

    def uncertainty(self, probability: float, spread: float) -> float:
        """2·σ(−|z| / √(1 + π s² / 8)), for the calibrated logit z and its spread s."""
        logit = np.log(probability) - np.log1p(-probability)
        widening = np.sqrt(1 + np.pi * (self.slopes[0] * spread) ** 2 / 8)
        return float(2 * expit(-abs(logit) / widening))
