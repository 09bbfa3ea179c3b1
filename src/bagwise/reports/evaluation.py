"""What `evaluate` writes: metrics.json, tables for a manuscript, and the report."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from bagwise.io.tables.writing import write_csv
from bagwise.reports import charts, methods
from bagwise.reports.page import counted, write_page
from bagwise.reports.tables import metric_title, write_tables
from bagwise.stats.assessment import Assessment
from bagwise.stats.curves import Curve
from bagwise.stats.estimate import Estimate
from bagwise.utils.files import write_atomically
from bagwise.version import __version__

if TYPE_CHECKING:
    from bagwise.reports.views import Picture

FILES = ("metrics.json", "metrics.csv", "metrics.md", "metrics.tex", "report.html")
_MOST_LINES = 8


class Model(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def settings(self) -> Mapping[str, Any]: ...
    @property
    def versions(self) -> Mapping[str, str]: ...


class Group(NamedTuple):
    """Some scans: how many there are of each class, and their metrics."""

    counts: dict[str, int]
    metrics: dict[str, Estimate]


class Slices(NamedTuple):
    """The labelled slices of so many scans, pooled."""

    scans: int
    positive: np.ndarray
    scores: np.ndarray
    attention: np.ndarray | None


class Miss(NamedTuple):
    scan: str
    label: str
    called: str
    probability: float
    picture: "Picture | None"


@dataclass(frozen=True, kw_only=True, eq=False)
class Evaluation:
    """All that `evaluate` found.

    Attributes:
        decision: How scans were called, as a noun phrase.
        patients: How many the scored scans belong to, where that is known.
        refused, unlabelled: The scans that could not be scored.
        indeterminate: Scored by their probability, and as not called positive.
        assessments: Of each label or class; of the one question, under "", if there is only one.
        subgroups: By column, then by value.
        embedding: Each class's places on a t-SNE map.
    """

    label_names: list[str]
    kind: str
    overall: Group
    specificity: float
    decision: str
    patients: int | None
    refused: list[str]
    unlabelled: list[str]
    indeterminate: list[str]
    seen_in_training: int
    confusion: np.ndarray
    assessments: dict[str, Assessment]
    errors: Curve | None
    subgroups: dict[str, dict[str, Group]]
    slices: Slices | None
    misses: list[Miss]
    embedding: dict[str, np.ndarray]
    model: Model | None
    notes: list[str]

    @property
    def metrics(self) -> dict[str, Estimate]:
        return self.overall.metrics

    @property
    def titled_metrics(self) -> dict[str, Estimate]:
        return {
            metric_title(name, specificity=self.specificity): estimate
            for name, estimate in self.metrics.items()
        }

    @property
    def counts(self) -> dict[str, int]:
        return {
            "scored": sum(self.overall.counts.values()),
            "refused": len(self.refused),
            "unlabelled": len(self.unlabelled),
            "indeterminate": len(self.indeterminate),
            "seen_in_training": self.seen_in_training,
        }

    @property
    def outputs(self) -> dict[str, Group]:
        """Each label or class against the rest, where there are several."""
        return {
            name: Group({"negative": a.count - a.positives, "positive": a.positives}, a.metrics)
            for name, a in self.assessments.items()
            if self.kind != "binary"
        }

    @property
    def warnings(self) -> list[str]:
        sentences = []
        if self.seen_in_training:
            sentences.append(
                f"The model was trained on {self.seen_in_training:,} of the "
                f"{counted(self.counts['scored'], 'scan')} scored here, so these figures overstate "
                "how it will do on new scans. Score other scans, or cross-validate with compare."
            )
        if missing := [name for name, count in self.overall.counts.items() if not count]:
            sentences.append(
                f"No scan is labelled {' or '.join(missing)}, so some metrics are undefined."
            )
        return sentences


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    text = json.dumps(_as_json(evaluation), indent=2, allow_nan=False)
    write_atomically(folder / "metrics.json", text + "\n")
    parts = {"": {"all": evaluation.overall}, "label or class": evaluation.outputs}
    write_csv(
        folder / "metrics.csv",
        ["by", "group", "scans", "metric", "value", "low", "high"],
        (
            [by, name, sum(group.counts.values()), metric, found.value, found.low, found.high]
            for by, groups in [*parts.items(), *evaluation.subgroups.items()]
            for name, group in groups.items()
            for metric, found in group.metrics.items()
        ),
    )
    rows = [[title, str(estimate)] for title, estimate in evaluation.titled_metrics.items()]
    write_tables(folder / "metrics", ["Metric", "Value (95% interval)"], rows)
    write_page(
        folder / "report.html",
        "evaluation.html",
        it=evaluation,
        charts=_charts(evaluation),
        methods=_methods(evaluation),
        title_of=metric_title,
    )


def _as_json(it: Evaluation) -> dict[str, Any]:
    def figures(group: Group) -> dict[str, Any]:
        metrics = {name: estimate.as_json() for name, estimate in group.metrics.items()}
        return metrics | {"class_counts": group.counts}

    return figures(it.overall) | {
        "counts": it.counts,
        "decision": it.decision,
        "fixed_specificity": it.specificity,
        "outputs": {name: figures(group) for name, group in it.outputs.items()},
        "subgroups": {
            column: {value: figures(group) for value, group in groups.items()}
            for column, groups in it.subgroups.items()
        },
        "notes": [*it.warnings, *it.notes],
    }


def _charts(it: Evaluation) -> dict[str, str]:
    lines = dict(list(it.assessments.items())[:_MOST_LINES])
    drawn: dict[str, str] = {"calibration": charts.calibration_chart(lines)}
    if any(found.roc is not None for found in lines.values()):
        drawn["roc"] = charts.roc_chart(lines)
        drawn["precision_recall"] = charts.precision_recall_chart(lines)
    if it.errors is not None:
        drawn["errors"] = charts.error_chart(it.errors)
    if it.slices and len(it.slices.scores):
        drawn["scores"] = charts.slice_histogram(it.slices.scores, it.slices.positive, "Score")
        if it.slices.attention is not None:
            attention, positive = it.slices.attention, it.slices.positive
            drawn["attention"] = charts.slice_histogram(attention, positive, "Attention weight")
    if it.embedding:
        drawn["embedding"] = charts.embedding_chart(it.embedding)
    return drawn


def _methods(it: Evaluation) -> str:
    subject = "the predictions"
    if it.model:
        subject = f"the model {it.model.name} ({methods.settings_phrase(it.model.settings)})"
    excluded = {"without a prediction": len(it.refused), "without a label": len(it.unlabelled)}
    sentences = [
        f"We evaluated {subject} on {methods.cohort_phrase(it.overall.counts, it.patients)}.",
        methods.exclusions_sentence(excluded),
        f"Scans were classified by {it.decision}; the evaluation tuned nothing.",
    ]
    if it.kind == "multilabel":
        sentences.append(f"A scan counted as positive with any of {', '.join(it.label_names)}.")
    if it.kind == "multiclass":
        sentences.append("Metrics of single classes were averaged over the classes, unweighted.")
    if it.indeterminate:
        doubted = counted(len(it.indeterminate), "indeterminate answer")
        sentences.append(f"We counted {doubted} as not positive.")
    if it.seen_in_training:
        sentences.append(f"The training data included {it.seen_in_training:,} of the scans.")
    if it.slices:
        sentences.append(
            f"Slice metrics pooled {counted(len(it.slices.scores), 'labelled slice')} of "
            f"{counted(it.slices.scans, 'scan')}."
        )
    versions = {"bagwise": __version__, **(it.model.versions if it.model else {})}
    return " ".join(
        [
            *sentences,
            methods.intervals_sentence(
                by_patient=bool(it.patients), delong=it.kind != "multiclass"
            ),
            methods.software_sentence(versions),
        ]
    )
