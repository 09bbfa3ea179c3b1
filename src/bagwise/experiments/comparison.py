"""Several models on the same splits: each one's figures, and tests of their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby

import numpy as np

from bagwise.experiments.cross_validation import OutOfFold
from bagwise.experiments.dataset import Dataset
from bagwise.experiments.folds import Split
from bagwise.experiments.grid import Candidate
from bagwise.experiments.runs import Outcome
from bagwise.stats.assessment import Assessment, score
from bagwise.stats.delong import Placements
from bagwise.stats.estimate import Estimate
from bagwise.stats.significance import holm, wilcoxon


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """One model on one set of scans.

    Attributes:
        repeats: The answers of each repeat, its folds pooled.
        runs: Each metric's value in each run, NaN where that run's scans cannot give it.
        outcomes: The runs themselves.
    """

    label: str
    candidate: Candidate
    repeats: list[OutOfFold]
    runs: dict[str, np.ndarray]
    outcomes: Sequence[Outcome]

    @property
    def seconds(self) -> float:
        """The time to train and to score, summed over the runs."""
        return sum(outcome.seconds for outcome in self.outcomes)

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
        if first.outputs.kind == "multiclass":
            return []
        return [repeat.take(~np.isnan(first.targets[:, 0])) for repeat in self.repeats]

    @cached_property
    def placements(self) -> Placements | None:
        """None for more than two classes, which DeLong's method does not cover."""
        if not (repeats := self._labelled):
            return None
        scores = [repeat.answers.probability for repeat in repeats]
        return Placements.of(repeats[0].targets[:, 0], scores, repeats[0].groups)

    @cached_property
    def pooled_auc(self) -> Estimate:
        """The AUC of all folds' answers together, as a mean over the repeats."""
        if self.placements:
            return self.placements.auc()
        areas = [repeat.metrics(resamples=0)["auc"].value for repeat in self.repeats]
        return Estimate(float(np.mean(areas)))

    @cached_property
    def assessment(self) -> Assessment | None:
        """The curves of all runs' answers together."""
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


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """All models on one set of scans. `name` tells external test sets apart."""

    name: str
    splits: Sequence[Split]
    results: list[Result]
    tests: list[PairedTest]

    @classmethod
    def of(
        cls,
        name: str,
        outcomes: Mapping[Candidate, Sequence[Outcome]],
        data: Dataset,
        splits: Sequence[Split],
        *,
        bags: np.ndarray,
        slice_labels: Sequence[np.ndarray] | None = None,
        metric: str = "auc",
    ) -> "ModelComparison":
        """Score each candidate's outcomes, one a split, on those of the tested bags in `bags`.

        Args:
            slice_labels: For each bag of `data`.
            metric: What Wilcoxon's test compares.
        """
        results = []
        for candidate, finished in outcomes.items():
            for variant, suffix in enumerate(["", " + max pooling"][: len(finished[0].answers)]):
                repeats = _pooled(data, splits, finished, variant, bags)
                result = Result(
                    label=candidate.label + suffix,
                    candidate=candidate,
                    repeats=repeats,
                    runs=_metrics_by_run(repeats, splits, slice_labels),
                    outcomes=finished,
                )
                results.append(result)
        return cls(name, splits, results, _paired_tests(results, metric))

    @property
    def ranked(self) -> list[Result]:
        return _ranked(self.results)


def _ranked(results: Sequence[Result]) -> list[Result]:
    """From the highest mean AUC down; by the pooled AUC where no run has one of its own."""

    def areas(result: Result) -> list[float]:
        return np.nan_to_num([result.mean("auc"), result.pooled_auc.value]).tolist()

    return sorted(results, key=areas, reverse=True)


def _pooled(
    data: Dataset,
    splits: Sequence[Split],
    outcomes: Sequence[Outcome],
    variant: int,
    bags: np.ndarray,
) -> list[OutOfFold]:
    repeats = []
    for _, group in groupby(range(len(splits)), key=lambda run: splits[run].repeat):
        runs = list(group)
        parts = [outcomes[run].answers[variant] for run in runs]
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


def _paired_tests(results: Sequence[Result], metric: str) -> list[PairedTest]:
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
