"""What `compare` found, in words and as a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bagwise.experiments.comparison import ModelComparison, ModelResult, PairedTest
from bagwise.reports import charts, methods
from bagwise.reports.comparison.tables import (
    any_indeterminate,
    model_records,
    shown_metrics,
    write_comparison_tables,
)
from bagwise.reports.page import number, write_page
from bagwise.reports.tables import metric_title
from bagwise.stats.significance import LEVEL, runs_for_significance
from bagwise.tasks.registry import Nouns, task_nouns
from bagwise.utils.text import counted

if TYPE_CHECKING:
    import pandas as pd

FILES = (
    *(f"comparison.{kind}" for kind in ("csv", "md", "tex")),
    *("runs.csv", "tests.csv", "report.html"),
)
_MOST_CURVES, _MOST_PAIRS = 6, 15


class CohortSummary(NamedTuple):
    """A cohort: its count of each class, its patients if known, and the scans left out."""

    counts: dict[str, int]
    patients: int | None
    refused: dict[str, str]
    unlabelled: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """All that `compare` found.

    Attributes:
        test_sets: The models' results: one entry, or one for each of several external test sets.
        scored: The scans of each test set, by its name.
        training: Set when the models were tested on external data.
        metric: What Wilcoxon's test compares.
        kept: How many of the `runs` an earlier comparison had finished.
        overlaps: Sentences on scans that would have been on both sides of a split.
        has_listed_splits: Whether each split came whole from a file of its own.
    """

    test_sets: list[ModelComparison]
    scored: dict[str, CohortSummary]
    training: CohortSummary | None
    folds: int
    fold_column: str | None
    repeats: int
    seed: int
    metric: str
    runs: int
    kept: int
    overlaps: list[str]
    notes: list[str]
    has_listed_splits: bool = False
    nouns: Nouns = field(default=task_nouns(None))

    def __repr__(self) -> str:
        return f"Comparison({self.design}: {self.test_sets})"

    def to_frame(self) -> "pd.DataFrame":
        """The table of `comparison.csv`, with a row per model."""
        import pandas as pd

        return pd.DataFrame(model_records(self.test_sets)).set_index("model")

    @property
    def cohorts(self) -> list[CohortSummary]:
        return [*filter(None, [self.training]), *self.scored.values()]

    @property
    def refused(self) -> dict[str, str]:
        return {id_: why for scans in self.cohorts for id_, why in scans.refused.items()}

    @property
    def design(self) -> str:
        """How the models were scored, as a noun phrase."""
        repeated = f", repeated {self.repeats} times" if self.repeats > 1 else ""
        if self.training:
            return f"external testing{repeated}"
        if self.has_listed_splits:
            return f"testing on the {self.folds} given splits{repeated}"
        if self.fold_column:
            return f"cross-validation on the {self.folds} given folds{repeated}"
        unit = "patient" if self.cohorts[0].patients else self.nouns.worded("scan")
        return f"stratified {self.folds}-fold cross-validation, split by {unit}{repeated}"

    @property
    def remarks(self) -> list[str]:
        """The notes on the data, and what the runs had to say."""
        said: dict[str, dict[str, None]] = {}
        for result in self.test_sets[0].results:
            for run_result in result.run_results:
                for note in run_result.notes:
                    said.setdefault(note, {})[result.candidate.name] = None
        sentences = [*self.notes, *(f"{', '.join(who)}: {note}" for note, who in said.items())]
        for test_set in self.test_sets:
            areas = test_set.results[0].runs["auc"]
            if lacking := int(np.isnan(areas).sum()):
                sentences.append(
                    f"{lacking} of the {len(areas)} runs were scored on one class, so the mean AUC "
                    "leaves them out."
                )
        return list(map(self.nouns.worded, sentences))

    @property
    def caveats(self) -> list[str]:
        """What the tests can and cannot show."""
        pairs, runs = len(self.test_sets[0].tests), self.folds * self.repeats
        if not pairs:
            return []
        sentences = []
        if runs < (needed := runs_for_significance(pairs)):
            sentences.append(
                f"Too few runs for Wilcoxon's test to reach significance: {counted(runs, 'run')} "
                f"cannot give p below {2.0 ** (1 - runs):.3g}, and {counted(pairs, 'comparison')} "
                f"at {LEVEL:g} would take {needed} runs. Raise --repeats."
            )
        shared = (
            "Runs differ only in their seed, so Wilcoxon's test says nothing about other patients."
            if self.training
            else "The runs share scans and are not independent, so Wilcoxon's p runs too small."
        )
        if self.test_sets[0].results[0].placements:
            shared += " DeLong's test samples patients, and takes the trained models as given."
        return [*sentences, self.nouns.worded(shared)]


def shown_tests(test_set: ModelComparison) -> list[PairedTest]:
    """All pairs, or if they are many, those with the leading model."""
    leader = test_set.ranked[0].label
    few = len(test_set.tests) <= _MOST_PAIRS
    return [test for test in test_set.tests if few or test.first == leader]


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p)


def write_comparison(folder: Path, it: Comparison) -> None:
    write_comparison_tables(folder, it.test_sets, it.metric)
    write_page(
        folder / "report.html",
        "comparison.html",
        it=it,
        metrics=shown_metrics(it.test_sets),
        charts={test_set.name: _charts(test_set, it.metric) for test_set in it.test_sets},
        methods=it.nouns.worded(_methods(it)),
        level=LEVEL,
        shown_tests=shown_tests,
        p_value=p_value,
        title_of=metric_title,
        settings_phrase=methods.settings_phrase,
    )


def _charts(test_set: ModelComparison, metric: str) -> dict[str, str]:
    ranked = test_set.ranked
    drawn: dict[str, str] = {}
    if not math.isnan(ranked[0].mean(metric)):
        runs = {result.label: result.runs[metric] for result in ranked}
        means = {result.label: result.mean(metric) for result in ranked}
        drawn["runs"] = charts.runs_chart(runs, means, metric_title(metric))
    lines = {
        result.label: result.assessment
        for result in ranked[:_MOST_CURVES]
        if result.assessment and result.assessment.roc is not None
    }
    if lines:
        drawn["roc"] = charts.roc_chart(lines)
        drawn["precision_recall"] = charts.precision_recall_chart(lines)
        drawn["calibration"] = charts.calibration_chart(lines)
    return drawn


def _methods(it: Comparison) -> str:
    results = it.test_sets[0].results
    names = methods.listed(dict.fromkeys(result.candidate.name for result in results))
    scored = methods.listed(methods.cohort_phrase(s.counts, s.patients) for s in it.scored.values())
    count = counted(len(results), "model")
    if it.training:
        trained = methods.cohort_phrase(it.training.counts, it.training.patients)
        sentences = [f"We trained {count} ({names}) on {trained}, and tested them on {scored}."]
    else:
        sentences = [f"We scored {count} ({names}) on {scored} by {it.design}."]
    excluded = {
        "that could not be used": sum(len(scans.refused) for scans in it.cohorts),
        "without a label": sum(scans.unlabelled for scans in it.cohorts),
    }
    by_patient = all(scans.patients for scans in it.cohorts)
    seeds = (
        f"seeds {it.seed} to {it.seed + it.repeats - 1}" if it.repeats > 1 else f"seed {it.seed}"
    )
    sentences += [
        methods.exclusions_sentence(excluded),
        *it.overlaps,
        "No patient had scans on both sides of a split."
        if by_patient
        else "Patients were not identified, so one may have had scans on both sides of a split.",
        "Any early stopping, calibration and threshold used the training side only.",
    ]
    sentences.append(_settings_sentence(results))
    sentences.append(
        f"We give each metric's mean and standard deviation over "
        f"{counted(it.folds * it.repeats, 'run')} ({seeds}), and the area under the ROC curve "
        "(AUC) of the pooled held-out predictions, averaged over any repeats."
    )
    if any_indeterminate(it.test_sets):
        sentences.append(methods.INDETERMINATE)
    if it.test_sets[0].tests:
        delong = " and by DeLong's test on the pooled AUC" if results[0].placements else ""
        sentences.append(
            f"Models were compared by Wilcoxon's signed-rank test on the {metric_title(it.metric)} "
            f"of the runs (which are not independent){delong}; tests were two-sided, with Holm's "
            f"correction for {counted(len(it.test_sets[0].tests), 'pair')}."
        )
    versions = results[0].run_results[0].versions
    return " ".join([*sentences, methods.software_sentence(versions)])


def _settings_sentence(results: Sequence[ModelResult]) -> str:
    tried: dict[str, dict[str, None]] = {}
    for result in results:
        for key, value in result.candidate.settings.items():
            tried.setdefault(key, {})[str(value)] = None
    given = "; ".join(f"{key} = {' or '.join(values)}" for key, values in tried.items())
    return f"Settings were the defaults{f', except {given}' if given else ''}."
