"""What `evaluate` writes: metrics.json, tables for a manuscript, and the report."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bagwise.io.tables.writing import write_csv
from bagwise.reports import charts, methods
from bagwise.reports.page import write_page
from bagwise.reports.results import ModelInfo
from bagwise.reports.tables import metric_title, titled_metrics, write_tables
from bagwise.stats.assessment import Assessment
from bagwise.stats.estimate import Estimate
from bagwise.utils.files import write_atomically
from bagwise.utils.text import counted
from bagwise.version import __version__

if TYPE_CHECKING:
    from bagwise.reports.views import Picture

FILES = ("metrics.json", "metrics.csv", "metrics.md", "metrics.tex", "report.html")
_MOST_LINES = 8
_IN_REPR = ("auc", "recall", "specificity", "indeterminate_rate")


class Miss(NamedTuple):
    scan: str
    label: str
    prediction: str
    probability: float
    picture: "Picture | None"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        classes: The names of the class numbers in `overall` and `subgroups`.
        outputs: Each label or class against the rest, where there are several.
        subgroups: By column, then by value.
        decision: How scans were classified, as a noun phrase.
        patients: How many the scored scans belong to, where that is known.
        refused, unlabelled: The scans that could not be scored.
        indeterminate: The scored scans that got no decision, and so count as wrong.
        slices: `(3, slices)` labels, scores and attention for each scan with slice labels.
        embedding: Each class's places on a t-SNE map.
    """

    label_names: list[str]
    classes: Sequence[str]
    overall: Assessment
    outputs: dict[str, Assessment]
    subgroups: dict[str, dict[str, Assessment]]
    specificity: float
    decision: str
    decision_warnings: list[str]
    patients: int | None
    refused: list[str]
    unlabelled: list[str]
    indeterminate: list[str]
    seen_in_training: int
    slices: list[np.ndarray]
    misses: list[Miss]
    embedding: dict[str, np.ndarray]
    model: ModelInfo | None
    notes: list[str]

    def __repr__(self) -> str:
        shown = (f"{name} {self.metrics[name].value:.3f}" for name in _IN_REPR)
        return f"Evaluation({counted(self.overall.count, 'scan')}, {', '.join(shown)})"

    @property
    def metrics(self) -> dict[str, Estimate]:
        return self.overall.metrics

    @property
    def has_several_labels(self) -> bool:
        """Then `overall` is about having any of them."""
        return len(self.label_names) > 1

    @property
    def has_several_classes(self) -> bool:
        """Then `overall` is about the choice among more than two classes."""
        return self.overall.y_score.ndim > 1

    @property
    def titled_metrics(self) -> dict[str, Estimate]:
        return titled_metrics(self.metrics, specificity=self.specificity)

    @property
    def confusion(self) -> np.ndarray:
        return self.overall.confusion

    @property
    def class_counts(self) -> dict[str, int]:
        return dict(zip(self.classes, self.overall.class_counts, strict=True))

    @cached_property
    def pooled_slices(self) -> np.ndarray:
        """The slices of all scans that have both a label and a score."""
        pooled = np.hstack([np.empty((3, 0)), *self.slices])
        return pooled[:, ~np.isnan(pooled[:2]).any(axis=0)]

    @property
    def counts(self) -> dict[str, int]:
        return {
            "scored": self.overall.count,
            "refused": len(self.refused),
            "unlabelled": len(self.unlabelled),
            "indeterminate": len(self.indeterminate),
            "seen_in_training": self.seen_in_training,
        }

    @property
    def warnings(self) -> list[str]:
        sentences = list(self.decision_warnings)
        if self.seen_in_training:
            sentences.append(
                f"The model was trained on {self.seen_in_training:,} of the "
                f"{counted(self.counts['scored'], 'scan')} scored here, so these figures overstate "
                "how it will do on new scans. Score other scans, or cross-validate with compare."
            )
        if missing := [name for name, count in self.class_counts.items() if not count]:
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
            [by, name, group.count, metric, *astuple(estimate)]
            for by, groups in [*parts.items(), *evaluation.subgroups.items()]
            for name, group in groups.items()
            for metric, estimate in group.metrics.items()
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
    def figures(group: Assessment, classes: Sequence[str] = it.classes) -> dict[str, Any]:
        metrics = {name: estimate.as_json() for name, estimate in group.metrics.items()}
        return metrics | {"class_counts": dict(zip(classes, group.class_counts, strict=True))}

    return figures(it.overall) | {
        "counts": it.counts,
        "confusion": {
            label: dict(zip([*it.classes, "indeterminate"], row, strict=True))
            for label, row in zip(it.classes, it.confusion.tolist(), strict=True)
        },
        "decision": it.decision,
        "fixed_specificity": it.specificity,
        "outputs": {
            name: figures(group, ("negative", "positive")) for name, group in it.outputs.items()
        },
        "subgroups": {
            column: {value: figures(group) for value, group in groups.items()}
            for column, groups in it.subgroups.items()
        },
        "notes": [*it.warnings, *it.notes],
    }


def _charts(it: Evaluation) -> dict[str, str]:
    lines = dict(list(it.outputs.items())[:_MOST_LINES]) or {"": it.overall}
    drawn: dict[str, str] = {"calibration": charts.calibration_chart(lines)}
    if any(line.roc is not None for line in lines.values()):
        drawn["roc"] = charts.roc_chart(lines)
        drawn["precision_recall"] = charts.precision_recall_chart(lines)
    if (errors := it.overall.errors) is not None:
        drawn["errors"] = charts.error_chart(errors)
    labels, scores, attention = it.pooled_slices
    if len(scores):
        drawn["scores"] = charts.slice_histogram(scores, labels == 1, "Score")
        if not np.isnan(attention).any():
            drawn["attention"] = charts.slice_histogram(attention, labels == 1, "Attention weight")
    if it.embedding:
        drawn["embedding"] = charts.embedding_chart(it.embedding)
    return drawn


def _methods(it: Evaluation) -> str:
    subject = "the predictions"
    if it.model:
        subject = f"the model {it.model.name} ({methods.settings_phrase(it.model.settings)})"
    excluded = {"without a prediction": len(it.refused), "without a label": len(it.unlabelled)}
    sentences = [
        f"We evaluated {subject} on {methods.cohort_phrase(it.class_counts, it.patients)}.",
        methods.exclusions_sentence(excluded),
        f"Scans were classified by {it.decision}; the evaluation tuned nothing.",
    ]
    if it.has_several_labels:
        sentences.append(f"A scan counted as positive with any of {', '.join(it.label_names)}.")
    if it.has_several_classes:
        sentences.append("Metrics of single classes were averaged over the classes, unweighted.")
    if it.indeterminate:
        undecided = counted(len(it.indeterminate), "scan")
        sentences += [f"The result was indeterminate for {undecided}.", methods.INDETERMINATE]
    if it.seen_in_training:
        sentences.append(f"The training data included {it.seen_in_training:,} of the scans.")
    if it.slices:
        sentences.append(
            f"Slice metrics pooled {counted(it.pooled_slices.shape[1], 'labelled slice')} of "
            f"{counted(len(it.slices), 'scan')}."
        )
    sentences.append(
        methods.intervals_sentence(by_patient=bool(it.patients), delong=not it.has_several_classes)
    )
    if it.model:
        sentences.append(methods.model_software_sentence(it.model.versions, it.model.run_versions))
    return " ".join([*sentences, f"Metrics were computed with bagwise {__version__}."])
