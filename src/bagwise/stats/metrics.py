"""Metrics of scans and slices, each with a 95% interval that treats a patient as one unit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bagwise.stats.bootstrap import RESAMPLES, Statistics, bootstrap, number_patients
from bagwise.stats.curves import Ranking
from bagwise.stats.delong import auc
from bagwise.stats.estimate import Estimate

__all__ = ["Estimate", "auc", "certainty_metrics", "class_metrics", "scan_metrics", "slice_metrics"]

SPECIFICITY = 0.9
CERTAIN_SHARE = 0.7


def scan_metrics(
    truth: ArrayLike,
    probability: ArrayLike,
    called: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    specificity: float = SPECIFICITY,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """The metrics of a yes-or-no answer: DeLong's interval for the AUC, else a bootstrap.

    Args:
        truth: 0 or 1 for each scan.
        called: Whether each scan was called positive. By default, from a probability of 0.5.
        groups: Each scan's patient.
        specificity: Where on the ROC curve to read `sensitivity_at_specificity`.
        resamples: 0 skips the bootstrap.
    """
    positive, chance = np.asarray(truth) == 1, np.asarray(probability, dtype=float)
    calls = chance >= 0.5 if called is None else np.asarray(called, dtype=bool)
    patients = number_patients(groups, len(positive))
    statistics = _two_class_statistics(positive, chance, calls, specificity)
    metrics = bootstrap(statistics, patients, resamples=resamples)
    metrics["auc"] = auc(positive, chance, patients)
    return metrics | _exact_bounds(metrics, positive, calls, patients)


def class_metrics(
    truth: ArrayLike,
    probability: ArrayLike,
    called: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    specificity: float = SPECIFICITY,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """The metrics of a choice among several classes, all with bootstrap intervals.

    Accuracy, kappa and the Brier score (summed over classes) are those of the whole choice. The
    others are means over the classes, each against the rest.

    Args:
        probability: `(scans, classes)`.
        truth, called: A class's column for each scan. By default the likeliest is called.
    """
    actual, chances = np.asarray(truth), np.asarray(probability, dtype=float)
    calls = chances.argmax(axis=1) if called is None else np.asarray(called)
    one_hot = np.eye(chances.shape[1])
    parts = [
        _two_class_statistics(actual == label, chances[:, label], calls == label, specificity)
        for label in np.unique(actual)
    ]
    squared_errors = np.square(chances - one_hot[actual]).sum(axis=1)

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        each = [part(weights) for part in parts]
        for of_class in each:
            # A class that is never called must lower the mean, not leave it undefined.
            of_class["precision"] = np.nan_to_num(of_class["precision"])
        shares = weights / weights.sum(axis=1, keepdims=True)
        accuracy = shares @ (actual == calls)
        by_chance = ((shares @ one_hot[actual]) * (shares @ one_hot[calls])).sum(axis=1)
        return {name: np.mean([part[name] for part in each], axis=0) for name in each[0]} | {
            "accuracy": accuracy,
            "kappa": (accuracy - by_chance) / (1 - by_chance),
            "brier": shares @ squared_errors,
        }

    return bootstrap(statistics, number_patients(groups, len(actual)), resamples=resamples)


def slice_metrics(
    truth: Sequence[ArrayLike],
    scores: Sequence[ArrayLike],
    *,
    groups: ArrayLike | None = None,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """`slice_auc` over all slices pooled, and `top_slice_hit` over the scans with a positive slice.

    Where several slices tie for the top, the hit is the share of them that are positive.

    Args:
        truth, scores: One array a scan. NaN marks a slice without a label or without a score.
    """
    patients = number_patients(groups, len(truth))
    known = [np.array(pair, dtype=float) for pair in zip(truth, scores, strict=True)]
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
    found = bootstrap(statistics, patients, resamples=resamples)
    if found["certain_error"].value == 0:
        certain = found["certain_error"].with_exact_bound(max(1, int(share * (patients.max() + 1))))
        found["certain_error"] = certain
        if overall := float(ranking.positive.mean()):
            found["certain_error_ratio"] = certain.map(lambda rate: min(rate / overall, 1 / share))
    return found


def _exact_bounds(
    metrics: dict[str, Estimate], positive: np.ndarray, called: np.ndarray, patients: np.ndarray
) -> dict[str, Estimate]:
    """Intervals for the metrics that are exactly 0 or 1, where every resample is the same."""

    def bounded(name: str, among: np.ndarray) -> Estimate:
        return metrics[name].with_exact_bound(len(np.unique(patients[among])))

    rates_among = {
        "accuracy": np.ones_like(positive),
        "precision": called,
        "recall": positive,
        "specificity": ~positive,
        "average_precision": positive,
        "sensitivity_at_specificity": positive,
    }
    bounds = {name: bounded(name, among) for name, among in rates_among.items()}
    if metrics["f1"].value in (0, 1):
        # F1 is a function of a rate: that of hits among the scans that are or are called positive.
        bounds["f1"] = bounded("f1", positive | called).map(lambda rate: 2 * rate / (1 + rate))
    if metrics["kappa"].value == 1:
        by_chance = float(positive.mean() ** 2 + (1 - positive.mean()) ** 2)
        bounds["kappa"] = bounds["accuracy"].map(lambda a: max(-1, 1 - (1 - a) / (1 - by_chance)))
    return bounds


def _two_class_statistics(
    positive: np.ndarray, chance: np.ndarray, called: np.ndarray, specificity: float
) -> Statistics:
    cells = [positive & called, ~positive & called, positive & ~called, ~positive & ~called]
    summed = np.array([*cells, np.square(chance - positive)])
    ranking = Ranking.of(positive, chance).at_corners()

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        tp, fp, fn, tn, squared_error = summed @ weights.T
        positives, negatives = tp + fn, fp + tn
        of_both = np.where(positives * negatives > 0, 1, np.nan)
        found, false = ranking.counts(weights)
        gained = np.diff(found)
        precisions = found[:, 1:] / np.maximum(found + false, 1)[:, 1:]
        passed = np.vecdot(gained, false[:, 1:] + false[:, :-1]) / 2
        allowed = (1 - specificity) * negatives[:, None] + 1e-9
        point = np.count_nonzero(false <= allowed, axis=1) - 1
        return {
            "auc": 1 - passed / (positives * negatives),
            "accuracy": (tp + tn) / (positives + negatives),
            "f1": 2 * tp / (2 * tp + fp + fn),
            "precision": tp / (tp + fp),
            "recall": tp / positives,
            "specificity": tn / negatives,
            "kappa": 2 * (tp * tn - fp * fn) / ((tp + fp) * negatives + positives * (fn + tn)),
            "brier": squared_error / (positives + negatives),
            "average_precision": of_both * np.vecdot(gained, precisions) / positives,
            "sensitivity_at_specificity": of_both * found[range(len(found)), point] / positives,
        }

    return statistics
