"""Metrics of scans and slices, each with a 95% interval that treats a patient as one unit."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.bootstrap import RESAMPLES, Statistics, bootstrap, number_patients
from bagwise.stats.curves import Ranking
from bagwise.stats.delong import auc
from bagwise.stats.estimate import Estimate

__all__ = ["Estimate", "auc", "certainty_metrics", "class_metrics", "scan_metrics", "slice_metrics"]

SPECIFICITY = 0.9
CERTAIN_SHARE = 0.7
OF_DECIDED_SCANS = ("decided_accuracy", "decided_recall", "decided_specificity")


def scan_metrics(
    y_true: ArrayLike,
    y_score: ArrayLike,
    y_pred: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    specificity: float = SPECIFICITY,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """The metrics of a binary prediction: DeLong's interval for the AUC, else a bootstrap.

    An indeterminate scan is never right, so it lowers the recall or the specificity, as in the
    3 x 2 table of Schuetz et al. (2012). The `decided_` metrics leave such scans out.

    Args:
        y_true: `(scans,)` of 0 and 1.
        y_score: `(scans,)` probabilities of being positive.
        y_pred: `(scans,)` of 0, 1, and NaN for indeterminate. By default, `y_score >= 0.5`.
        groups: Each scan's patient.
        specificity: Where on the ROC curve to read `sensitivity_at_specificity`.
        resamples: 0 skips the bootstrap.

    Example:
        >>> scan_metrics([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])["auc"].value
        0.75
    """
    positive, probability = np.asarray(y_true) == 1, np.asarray(y_score, dtype=float)
    predicted = predicted_classes(probability, y_pred)
    patients = number_patients(groups, len(positive))
    statistics = _binary_statistics(positive, probability, predicted, specificity)
    metrics = bootstrap(statistics, patients, resamples=resamples)
    metrics["auc"] = auc(positive, probability, patients)
    metrics |= _exact_bounds(metrics, positive, predicted, patients)
    return metrics | {"kappa": _bounded_kappa(metrics, positive)}


def class_metrics(
    y_true: ArrayLike,
    y_score: ArrayLike,
    y_pred: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    specificity: float = SPECIFICITY,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """The metrics of a choice among several classes, all with bootstrap intervals.

    Accuracy, kappa and the Brier score (summed over classes) are those of the whole choice. The
    others are means over the classes, each against the rest. A mean of exactly 0 or 1 gets the
    mean of the classes' exact intervals.

    Args:
        y_score: `(scans, classes)` probabilities.
        y_true, y_pred: `(scans,)` columns of `y_score`. By default the likeliest class is
            predicted, and NaN in `y_pred` is indeterminate.
    """
    actual, probabilities = np.asarray(y_true).astype(int), np.asarray(y_score, dtype=float)
    predicted = predicted_classes(probabilities, y_pred)
    patients = number_patients(groups, len(actual))
    labels, present = np.arange(probabilities.shape[1]), np.unique(actual)
    is_class, says_class = actual[:, None] == labels, predicted[:, None] == labels
    parts = [
        _binary_statistics(
            actual == label, probabilities[:, label], one_vs_rest(predicted, label), specificity
        )
        for label in present
    ]
    squared_errors = np.square(probabilities - is_class).sum(axis=1)

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        each = [part(weights) for part in parts]
        for of_class in each:
            # A class that is never, or always, predicted must lower the mean and not undefine it.
            of_class |= {name: np.nan_to_num(of_class[name]) for name in ("precision", "npv")}
        total, right = weights.sum(axis=1), weights @ (actual == predicted)
        by_chance = np.vecdot(weights @ is_class, weights @ says_class) / total
        return {name: np.mean([part[name] for part in each], axis=0) for name in each[0]} | {
            "accuracy": right / total,
            "kappa": (right - by_chance) / (total - by_chance),
            "brier": weights @ squared_errors / total,
            "decided_accuracy": right / (weights @ ~np.isnan(predicted)),
        }

    metrics = bootstrap(statistics, patients, resamples=resamples)
    bounds = [
        _exact_bounds(metrics, actual == label, one_vs_rest(predicted, label), patients)
        for label in present
    ]
    for name in bounds[0]:
        _, low, high = np.mean([astuple(part[name]) for part in bounds], axis=0).tolist()
        metrics[name] = Estimate(metrics[name].value, low, high)
    return metrics | {"kappa": _bounded_kappa(metrics, actual)}


def predicted_classes(y_score: np.ndarray, y_pred: ArrayLike | None = None) -> np.ndarray:
    """`y_pred` as floats. Without it: the likeliest class, or positive from 0.5."""
    if y_pred is None:
        y_pred = y_score.argmax(axis=1) if y_score.ndim > 1 else y_score >= 0.5
    return np.asarray(y_pred, dtype=float)


def one_vs_rest(classes: np.ndarray, label: int) -> np.ndarray:
    """1 for this class and 0 for the others. NaN stays NaN."""
    return np.where(np.isnan(classes), np.nan, classes == label)


def slice_metrics(
    y_true: Sequence[ArrayLike],
    y_score: Sequence[ArrayLike],
    *,
    groups: ArrayLike | None = None,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """`slice_auc` over all slices pooled, and `top_slice_hit` over the scans with a positive slice.

    Where several slices tie for the top, the hit is the share of them that are positive.

    Args:
        y_true, y_score: One array per scan. NaN marks a slice without a label or without a score.
    """
    patients = number_patients(groups, len(y_true))
    known = [np.array(pair, dtype=float) for pair in zip(y_true, y_score, strict=True)]
    known = [pair[:, ~np.isnan(pair).any(axis=0)] for pair in known]
    owners = np.repeat(patients, [pair.shape[1] for pair in known])
    pooled = np.concatenate([np.empty((2, 0)), *known], axis=1)
    with_finding = [scan for scan, pair in enumerate(known) if pair[0].any()]
    tops = (known[scan] for scan in with_finding)
    hits = np.array([labels[values == values.max()].mean() for labels, values in tops])
    owners_of_hits = number_patients(patients[with_finding], len(hits))
    hit = bootstrap(
        lambda weights: {"hit": weights @ hits / weights.sum(axis=1)},
        owners_of_hits,
        resamples=resamples,
    )["hit"]
    return {
        "slice_auc": auc(pooled[0], pooled[1], owners),
        "top_slice_hit": hit.with_exact_bound(len(set(owners_of_hits))),
    }


def certainty_metrics(
    wrong: ArrayLike,
    uncertainty: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    share: float = CERTAIN_SHARE,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """Whether uncertainty predicts errors.

    `certain_error` is the error rate among the most certain `share` of the scans, and
    `certain_error_ratio` is that over the error rate of all. Scans that tie at the cut count
    in proportion.
    """
    ranking = Ranking.of(np.asarray(wrong, dtype=bool), -np.asarray(uncertainty, dtype=float))

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        errors, right = ranking.counts(weights)
        seen = errors + right
        kept = share * seen[:, -1:]
        inside = np.nan_to_num(np.diff(np.minimum(seen, kept)) / np.diff(seen))
        certain = (inside * np.diff(errors)).sum(axis=1) / kept[:, 0]
        overall = errors[:, -1] / seen[:, -1]
        return {"certain_error": certain, "certain_error_ratio": certain / overall}

    patients = number_patients(groups, len(ranking.order))
    metrics = bootstrap(statistics, patients, resamples=resamples)
    if metrics["certain_error"].value == 0:
        certain = metrics["certain_error"].with_exact_bound(
            max(1, int(share * (patients.max() + 1)))
        )
        metrics["certain_error"] = certain
        if overall := float(ranking.positive.mean()):
            metrics["certain_error_ratio"] = certain.map(
                lambda rate: min(rate / overall, 1 / share)
            )
    return metrics


def _exact_bounds(
    metrics: dict[str, Estimate], positive: np.ndarray, y_pred: np.ndarray, patients: np.ndarray
) -> dict[str, Estimate]:
    """Intervals for the metrics that are exactly 0 or 1, where every resample is the same."""
    everyone, decided = np.ones_like(positive), ~np.isnan(y_pred)
    rates_among = {
        "auc": [positive, ~positive],
        "accuracy": [everyone],
        "f1": [positive | (y_pred == 1)],
        "precision": [y_pred == 1],
        "npv": [y_pred == 0],
        "recall": [positive],
        "specificity": [~positive],
        "average_precision": [positive],
        "sensitivity_at_specificity": [positive],
        "indeterminate_rate": [everyone],
        "decided_accuracy": [decided],
        "decided_recall": [decided & positive],
        "decided_specificity": [decided & ~positive],
    }
    bounds = {}
    for name, sets in rates_among.items():
        if metrics[name].value in (0, 1):
            trials = min(int(np.count_nonzero(np.bincount(patients[among]))) for among in sets)
            bounds[name] = metrics[name].with_exact_bound(max(1, trials))
    if "f1" in bounds:
        # F1 is a function of a rate: that of hits among scans labelled or predicted positive.
        bounds["f1"] = bounds["f1"].map(lambda rate: 2 * rate / (1 + rate))
    return bounds


def _bounded_kappa(metrics: dict[str, Estimate], y_true: np.ndarray) -> Estimate:
    """A kappa of 1 takes its interval from the exact one of the accuracy."""
    if metrics["kappa"].value != 1:
        return metrics["kappa"]
    by_chance = float(np.square(np.bincount(y_true) / len(y_true)).sum())
    return metrics["accuracy"].map(lambda accuracy: max(-1, 1 - (1 - accuracy) / (1 - by_chance)))


def _binary_statistics(
    positive: np.ndarray, probability: np.ndarray, y_pred: np.ndarray, specificity: float
) -> Statistics:
    cells = [label & (y_pred == answer) for answer in (1, 0) for label in (positive, ~positive)]
    summed = np.array([*cells, np.square(probability - positive)])
    ranking = Ranking.of(positive, probability).at_corners()

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        tp, fp, fn, tn, squared_error = summed @ weights.T
        hits, alarms = ranking.counts(weights)
        positives, negatives = hits[:, -1], alarms[:, -1]
        total, decided = positives + negatives, tp + fp + fn + tn
        by_chance = (positives * (tp + fp) + negatives * (tn + fn)) / total
        of_both = np.where(positives * negatives > 0, 1, np.nan)
        gained = np.diff(hits)
        precisions = hits[:, 1:] / np.maximum(hits + alarms, 1)[:, 1:]
        passed = np.vecdot(gained, alarms[:, 1:] + alarms[:, :-1]) / 2
        allowed = (1 - specificity) * negatives[:, None] + 1e-9
        point = np.count_nonzero(alarms <= allowed, axis=1) - 1
        return {
            "auc": 1 - passed / (positives * negatives),
            "accuracy": (tp + tn) / total,
            "f1": 2 * tp / (tp + fp + positives),
            "precision": tp / (tp + fp),
            "npv": tn / (tn + fn),
            "recall": tp / positives,
            "specificity": tn / negatives,
            "kappa": (tp + tn - by_chance) / (total - by_chance),
            "brier": squared_error / total,
            "average_precision": of_both * np.vecdot(gained, precisions) / positives,
            "sensitivity_at_specificity": of_both * hits[np.arange(len(hits)), point] / positives,
            "indeterminate_rate": (total - decided) / total,
            "decided_accuracy": (tp + tn) / decided,
            "decided_recall": tp / (tp + fn),
            "decided_specificity": tn / (tn + fp),
        }

    return statistics
