"""Fitting a finished model's calibration and thresholds to local scans, without training."""

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

from bagwise.errors import BagwiseError
from bagwise.models.calibration import Calibrator
from bagwise.models.prediction import ModelOutput, Predictions
from bagwise.stats.calibration import (
    FEWEST_PER_CLASS,
    Calibration,
    can_calibrate,
    patient_weights,
    shift_to_mean,
    threshold_for_sensitivity,
)
from bagwise.stats.estimate import Estimate, exact_rate
from bagwise.stats.splits import link_groups
from bagwise.utils.text import counted

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier

# The scan that sets a threshold must reach it on any processor, whose rounding may differ.
_MARGIN = 1e-4
_OUTDATED_NOTE = re.compile("calibrat|threshold|sensitivity", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class CalibrationGoal:
    """What to calibrate for. `BagClassifier.recalibrated` describes the three."""

    target_sensitivity: float | None = None
    threshold: float | None = None
    prevalence: float | None = None

    def check(self, model: "BagClassifier", *, labelled: bool) -> None:
        """Raise the error that the goal itself causes, before any scan is scored."""
        encoder = model.label_encoder_
        for name, value in vars(self).items():
            if value is not None and not (0 < value < 1 or value == self.target_sensitivity == 1):
                example = 0.95 if name == "target_sensitivity" else 0.1
                raise BagwiseError(
                    f"The {name.replace('_', ' ')} is {value:g}. Give a share between 0 and 1, "
                    f"such as {example} for {example:.0%}."
                )
        if self.target_sensitivity and self.threshold:
            raise BagwiseError("Give a target sensitivity or a threshold. Each decides the other.")
        if (self.target_sensitivity or self.threshold) and not encoder.has_threshold:
            raise BagwiseError(
                "This model predicts the likeliest of several classes, so it has no threshold to "
                "set. Calibrate it without a target sensitivity or a threshold."
            )
        if self.prevalence and not encoder.detects_findings:
            raise BagwiseError(
                "None of this model's classes means no finding, so there is no prevalence to set."
            )
        if not labelled and (self.target_sensitivity or not (self.threshold or self.prevalence)):
            raise BagwiseError(
                "Without labels, only a threshold or a prevalence can be set. Name a sheet of "
                "labels with --labels, or give y in Python."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class Recalibration:
    """A calibrated copy of a model.

    Attributes:
        used: The bags that it was fitted to, by index.
        patients, before, after: Of those bags: their patients' numbers, and the predictions of
            the old and the new model.
        sensitivity: For any finding, with an exact interval that counts each patient once.
        notes: What was done and left out. They are also in `model.notes_`.
    """

    model: "BagClassifier"
    used: np.ndarray
    patients: np.ndarray
    before: Predictions
    after: Predictions
    sensitivity: Estimate | None
    notes: list[str]


def recalibrate(
    model: "BagClassifier",
    predictions: Predictions,
    targets: np.ndarray | None,
    groups: Iterable[Any],
    goal: CalibrationGoal,
) -> Recalibration:
    """Fit a copy of `model` to its own `predictions`. Bags that it was trained on are left out.

    Args:
        targets: `(bags, outputs)`, as in `Dataset`. None if there are no labels.
        groups: Each bag's patient, or None.
    """
    patients = link_groups(groups, [one.digest for one in predictions])
    used, notes = _unseen(predictions, patients)
    before, patients = predictions.take(used), patients[used]
    logits = np.array([one.logits for one in before])
    in_scope = np.array([not one.out_of_scope for one in before])
    several = bool(model.label_encoder_.label_thresholds(model.calibrator_.thresholds.tolist()))
    fit = _Fit(copy.deepcopy(model.calibrator_), logits, in_scope, patients, several, notes)
    if targets is None:
        fit.without_labels(goal)
    else:
        fit.with_labels(model, targets[used], goal)
    if goal.threshold:
        fit.calibrator.thresholds[:] = goal.threshold

    calibrated = copy.copy(model)
    calibrated.calibrator_, calibrated.held_out_ = fit.calibrator, None
    if goal.target_sensitivity or goal.threshold:
        calibrated.target_sensitivity = goal.target_sensitivity
    digests = [one.digest for one in before]
    if targets is not None or goal.prevalence:
        earlier = frozenset() if fit.replaced_all else model.calibration_digests_
        calibrated.calibration_digests_ = earlier | frozenset(digests)
    outputs = [
        ModelOutput(
            logits=p.logits, scores=p.scores, warning=p.warning, out_of_scope=p.out_of_scope
        )
        for p in before
    ]
    after, sensitivity = calibrated._predictions(outputs, digests), None
    if targets is not None and (positive := targets[used, 0] == 1).any():
        found = np.array([one.verdict == "positive" for one in after])[positive]
        count = len(set(patients[positive]))
        sensitivity = exact_rate(patient_weights(patients[positive]) @ found, count)
        notes.append(
            f"In calibration the sensitivity was {sensitivity}, among "
            f"{counted(count, 'positive patient')}. The exact 95% interval holds for new scans "
            "like these."
        )
    calibrated.notes_ = [note for note in model.notes_ if not _OUTDATED_NOTE.search(note)] + notes
    return Recalibration(
        model=calibrated,
        used=used,
        patients=patients,
        before=before,
        after=after,
        sensitivity=sensitivity,
        notes=notes,
    )


def _unseen(predictions: Predictions, patients: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A model is too sure of its training scans, and of their patients' other scans."""
    seen = np.isin(patients, patients[[one.seen_in_training for one in predictions]])
    if seen.all():
        raise BagwiseError(
            "The model was trained on these scans, so a calibration on them would overstate its "
            "sensitivity. Give it other scans, or set --target-sensitivity in `bagwise train`."
        )
    note = (
        f"Calibration left out {counted(int(seen.sum()), 'scan')}, since the model was trained on "
        "them or on their patients."
    )
    return np.flatnonzero(~seen), [note] * bool(seen.any())


@dataclass
class _Fit:
    """Changes `calibrator` in place, and adds to `notes`."""

    calibrator: Calibrator
    logits: np.ndarray
    in_scope: np.ndarray
    patients: np.ndarray
    has_several_labels: bool
    notes: list[str]
    replaced_all: bool = False

    def without_labels(self, goal: CalibrationGoal) -> None:
        if not goal.prevalence:
            self.notes.append(f"The threshold was set to {goal.threshold:g}, without labels.")
            return
        if self.in_scope.sum() < 2 * FEWEST_PER_CLASS:
            raise BagwiseError(
                f"Fitting a prevalence takes at least {2 * FEWEST_PER_CLASS} usable scans, and "
                f"there are {self.in_scope.sum()}."
            )
        log_odds = self._log_odds(0)[self.in_scope]
        shift = shift_to_mean(log_odds, goal.prevalence)
        self._move_outputs(expit(log_odds).mean(), goal.prevalence, shift)
        self.notes.append(
            f"Calibrated without labels, so that the mean probability of {len(log_odds):,} local "
            f"scans is {goal.prevalence:g}. They must be a fair sample of the scans to come."
        )

    def with_labels(
        self, model: "BagClassifier", targets: np.ndarray, goal: CalibrationGoal
    ) -> None:
        encoder = model.label_encoder_
        names = ["a finding", *encoder.output_names]
        outputs = range(0 if encoder.detects_findings else 1, encoder.n_outputs)
        kept = [output for output in outputs if not self._fit_platt(output, targets[:, output])]
        if len(kept) == len(outputs) or (
            0 in kept and (goal.prevalence or goal.target_sensitivity)
        ):
            raise self._too_few(targets[:, outputs[0]], names[outputs[0]])
        self.replaced_all = not kept
        target, is_cautious = model.sensitivity_rule()
        if goal.target_sensitivity or goal.threshold or not encoder.has_threshold:
            target, is_cautious = goal.target_sensitivity, False
        for output in sorted(set(outputs) - set(kept)):
            threshold = 0.5
            if target and not (is_cautious and output):
                threshold = self._threshold(output, targets[:, output] == 1, target, names[output])
            self.calibrator.thresholds[output] = min(threshold, 0.5) if is_cautious else threshold
        aims = [f"a sensitivity of {target:g}"] if target else []
        if goal.prevalence:
            known = self.in_scope & ~np.isnan(targets[:, 0])
            share = np.average(targets[known, 0], weights=patient_weights(self.patients[known]))
            self._move_outputs(share, goal.prevalence, logit(goal.prevalence) - logit(share))
            aims.append(f"a prevalence of {goal.prevalence:g}")
        self.notes.append(
            f"Calibrated on {counted(len(targets), 'local scan')} by Platt scaling"
            f"{', for ' * bool(aims)}{' and '.join(aims)}."
        )
        if kept:
            self.notes.append(
                f"The calibration of {', '.join(names[output] for output in kept)} is unchanged, "
                f"since it takes {FEWEST_PER_CLASS} patients with the label and as many without."
            )

    def _fit_platt(self, output: int, y_true: np.ndarray) -> bool:
        """False if there are too few patients."""
        known = self.in_scope & ~np.isnan(y_true)
        if not can_calibrate(y_true[known], self.patients[known]):
            return False
        weights = patient_weights(self.patients[known])
        platt = Calibration.fit(self.logits[known, output], y_true[known], weights)
        self.calibrator.slopes[output] = platt.slope
        self.calibrator.intercepts[output] = platt.intercept
        return True

    def _too_few(self, y_true: np.ndarray, name: str) -> BagwiseError:
        with_it, without = (len(set(self.patients[self.in_scope & (y_true == y)])) for y in (1, 0))
        problem = (
            f"Calibration takes at least {FEWEST_PER_CLASS} patients with {name} and as many "
            f"without. The usable scans have {with_it} and {without}. Label more scans."
        )
        return BagwiseError(" ".join([problem, *self.notes]))

    def _threshold(self, output: int, positive: np.ndarray, target: float, name: str) -> float:
        """A scan that is out of scope is a miss at any threshold."""
        log_odds = np.where(self.in_scope, self._log_odds(output), -np.inf)[positive]
        patients = self.patients[positive]
        cut = threshold_for_sensitivity(log_odds, target, patients)
        count, lost = len(set(patients)), patient_weights(patients) @ np.isinf(log_odds)
        if (reachable := (count - lost) / (count + 1)) < target - 1e-9:
            self.notes.append(
                f"{counted(count, 'patient')} with {name} can support a sensitivity of about "
                f"{reachable:.2f}, not {target:g}. The threshold finds all that can be found."
            )
        return float(expit(max(cut, log_odds[np.isfinite(log_odds)].min()) - _MARGIN))

    def _log_odds(self, output: int) -> np.ndarray:
        return logit(self.calibrator.probabilities(self.logits)[:, output])

    def _move_outputs(self, share: float, prevalence: float, shift: float) -> None:
        """From one `share` of positives to another. The thresholds move along, so the same scans
        are called positive. Each further label keeps its share of the positives."""
        calibrator, shifts = self.calibrator, np.zeros(self.logits.shape[1])
        if self.has_several_labels:
            shares = calibrator.probabilities(self.logits[self.in_scope]).mean(axis=0)
            shifts = logit(np.minimum(shares / share, 1) * prevalence) - logit(shares)
        shifts[0] = shift
        calibrator.intercepts[:] += shifts
        calibrator.thresholds[:] = expit(logit(calibrator.thresholds) + shifts)
