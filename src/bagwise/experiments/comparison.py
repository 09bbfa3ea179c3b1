"""Several models on the same splits: each one's figures, and tests of their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.experiments.cross_validation import OutOfFold
from bagwise.experiments.folds import Split
from bagwise.experiments.grid import Candidate
from bagwise.experiments.runs import RunResult
from bagwise.stats.assessment import Assessment, score
from bagwise.stats.delong import Placements
from bagwise.stats.estimate import Estimate
from bagwise.stats.significance import holm, wilcoxon
from bagwise.utils.text import some_of


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelResult:
    """One model on one set of scans.

    Attributes:
        repeats: The predictions of each repeat, its folds pooled.
        runs: Each metric's value in each run, NaN where that run's scans cannot give it.
        run_results: The runs themselves.
    """

    label: str
    candidate: Candidate
    repeats: list[OutOfFold]
    runs: dict[str, np.ndarray]
    run_results: Sequence[RunResult]

    def __repr__(self) -> str:
        return f"ModelResult({self.label!r}, mean AUC {self.mean('auc'):.3f})"

    @property
    def seconds(self) -> float:
        """The time to train and to score, summed over the runs."""
        return sum(result.seconds for result in self.run_results)

    def mean(self, metric: str) -> float:
        values = self._defined(metric)
        return float(values.mean()) if len(values) else np.nan

    def deviation(self, metric: str) -> float:
        """The sample standard deviation over the runs."""
        values = self._defined(metric)
        return float(values.std(ddof=1)) if len(values) > 1 else np.nan

    def _defined(self, metric: str) -> np.ndarray:
        return self.runs[metric][~np.isnan(self.runs[metric])]

    @cached_property
    def _labelled(self) -> list[OutOfFold]:
        """The repeats, with the bags that are known to be positive or negative."""
        first = self.repeats[0]
        if len(first.label_encoder.class_names) > 2:
            return []
        return [repeat.take(~np.isnan(first.y_true)) for repeat in self.repeats]

    @cached_property
    def placements(self) -> Placements | None:
        """None for more than two classes, which DeLong's method does not cover."""
        if not (repeats := self._labelled):
            return None
        scores = [repeat.answers.probability for repeat in repeats]
        return Placements.of(repeats[0].y_true, scores, repeats[0].groups)

    @cached_property
    def pooled_auc(self) -> Estimate:
        """The AUC of all folds' predictions together, as a mean over the repeats."""
        if self.placements:
            return self.placements.auc()
        areas = [repeat.metrics(resamples=0)["auc"].value for repeat in self.repeats]
        return Estimate(float(np.mean(areas)))

    @cached_property
    def assessment(self) -> Assessment | None:
        """The curves of all runs' predictions together."""
        parts = [(repeat.y_true, repeat.y_score, repeat.y_pred) for repeat in self._labelled]
        return score(*np.hstack(parts), resamples=0) if parts else None


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """`first`, the higher ranked, minus `second`. Each `holm` is corrected for all pairs.

    Attributes:
        difference, wilcoxon: Of the chosen metric, over the runs.
        pooled_difference, delong: Of the pooled AUC, over the patients.
    """

    first: str
    second: str
    difference: float
    wilcoxon: float
    wilcoxon_holm: float
    pooled_difference: Estimate
    delong: float
    delong_holm: float


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison:
    """All models on one set of scans. `name` tells external test sets apart."""

    name: str
    splits: Sequence[Split]
    results: list[ModelResult]
    tests: list[PairedTest]

    def __repr__(self) -> str:
        ranking = some_of([f"{result.label} {result.mean('auc'):.3f}" for result in self.ranked])
        return f"ModelComparison({len(self.splits)} runs each, mean AUC: {ranking})"

    @classmethod
    def of(
        cls,
        name: str,
        run_results: Mapping[Candidate, Sequence[RunResult]],
        data: Dataset,
        splits: Sequence[Split],
        *,
        bags: np.ndarray,
        slice_labels: Sequence[np.ndarray] | None = None,
        metric: str = "auc",
    ) -> "ModelComparison":
        """Score each candidate's runs, one per split, on those of the tested bags in `bags`.

        Args:
            slice_labels: For each bag of `data`.
            metric: What Wilcoxon's test compares.
        """
        results = []
        for candidate, finished in run_results.items():
            for variant, suffix in enumerate(
                ["", " + max pooling"][: len(finished[0].predictions)]
            ):
                repeats = _pooled(data, splits, finished, variant, bags)
                result = ModelResult(
                    label=candidate.label + suffix,
                    candidate=candidate,
                    repeats=repeats,
                    runs=_metrics_by_run(repeats, splits, slice_labels),
                    run_results=finished,
                )
                results.append(result)
        return cls(name, splits, results, _paired_tests(results, metric))

    @property
    def ranked(self) -> list[ModelResult]:
        return _ranked(self.results)


def _ranked(results: Sequence[ModelResult]) -> list[ModelResult]:
    """From the highest mean AUC down; by the pooled AUC where no run has one of its own."""

    def areas(result: ModelResult) -> list[float]:
        return np.nan_to_num([result.mean("auc"), result.pooled_auc.value]).tolist()

    return sorted(results, key=areas, reverse=True)


def _pooled(
    data: Dataset,
    splits: Sequence[Split],
    run_results: Sequence[RunResult],
    variant: int,
    bags: np.ndarray,
) -> list[OutOfFold]:
    repeats = []
    for _, group in groupby(range(len(splits)), key=lambda run: splits[run].repeat):
        runs = list(group)
        parts = [run_results[run].predictions[variant] for run in runs]
        pooled = OutOfFold.pool(data, [splits[run] for run in runs], parts)
        repeats.append(pooled.take(np.isin(pooled.bags, bags)))
    return repeats


def _metrics_by_run(
    repeats: Sequence[OutOfFold], splits: Sequence[Split], slice_labels: Sequence[np.ndarray] | None
) -> dict[str, np.ndarray]:
    runs = []
    for split in splits:
        fold = repeats[split.repeat].take(repeats[split.repeat].folds == split.fold)
        labels = None if slice_labels is None else [slice_labels[bag] for bag in fold.bags]
        runs.append(fold.metrics(labels, resamples=0))
    return {name: np.array([run[name].value for run in runs]) for name in runs[0]}


def _paired_tests(results: Sequence[ModelResult], metric: str) -> list[PairedTest]:
    pairs = list(combinations(_ranked(results), 2))
    ranks = [wilcoxon(first.runs[metric], second.runs[metric]) for first, second in pairs]
    areas = [
        first.placements.against(second.placements)
        if first.placements and second.placements
        else (Estimate(first.pooled_auc.value - second.pooled_auc.value), np.nan)
        for first, second in pairs
    ]
    ranks_holm, areas_holm = holm(ranks).tolist(), holm([p for _, p in areas]).tolist()
    return [
        PairedTest(
            first=first.label,
            second=second.label,
            difference=first.mean(metric) - second.mean(metric),
            wilcoxon=ranks[pair],
            wilcoxon_holm=ranks_holm[pair],
            pooled_difference=areas[pair][0],
            delong=areas[pair][1],
            delong_holm=areas_holm[pair],
        )
        for pair, (first, second) in enumerate(pairs)
    ]
