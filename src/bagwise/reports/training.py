"""The training report: what was trained on, how learning went, and the held-out results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from markupsafe import Markup

from bagwise.reports import charts, methods
from bagwise.reports.figures import NEGATIVE, POSITIVE, as_svg, new_axes, styled
from bagwise.reports.page import write_page
from bagwise.reports.tables import titled_metrics
from bagwise.stats.assessment import Assessment
from bagwise.utils.files import PathLike
from bagwise.utils.text import counted

History = Sequence[Mapping[str, Any]]

_CURVES = {
    "Loss": {"loss": ("Training", NEGATIVE), "validation_loss": ("Validation", POSITIVE)},
    "Validation AUC": {"validation_auc": ("Validation", POSITIVE)},
}


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """What the report says.

    Attributes:
        classes: The number of scans by label.
        patients: The number of patients, or None if the splits were by scan.
        excluded: Counts by a reason that can follow "3 scans", such as "without a label".
        refused: The reason for each refused scan, by ID.
        history: The model's `history_`.
        held_out: The results on the scans that were held out inside `fit`.
        held_out_classes: The names of its class numbers.
        calibrated: Whether the probabilities were calibrated on those scans.
        threshold: The probability from which a scan is positive, where one decides.
        noun: What to call a scan, such as "slide".
    """

    model: str
    task: str | None
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    classes: Mapping[str, int]
    patients: int | None
    excluded: Mapping[str, int] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    history: History = ()
    held_out: Assessment | None = None
    held_out_classes: Sequence[str] = ("negative", "positive")
    calibrated: bool = False
    threshold: float | None = 0.5
    noun: str = "scan"


def write_training_report(path: PathLike, summary: TrainingSummary) -> None:
    held_out, curves = summary.held_out, {}
    if held_out and held_out.roc is not None:
        curves = {
            "ROC curve": charts.roc_chart({"": held_out}),
            "Precision and recall": charts.precision_recall_chart({"": held_out}),
            "Calibration": charts.calibration_chart({"": held_out}),
        }
    learning = {label: learning_chart(summary.history, label) for label in _CURVES}
    write_page(
        path,
        "training.html",
        summary=summary,
        scans=sum(summary.classes.values()),
        members=len(_by_member(summary.history)),
        learning={label: svg for label, svg in learning.items() if svg},
        curves=curves,
        metrics=titled_metrics(held_out.metrics) if held_out else {},
        settings=methods.flattened(summary.settings),
        methods=methods_paragraph(summary),
    )


@styled
def learning_chart(history: History, label: str) -> Markup | None:
    """A line for each member of an ensemble; None if nothing of the kind was recorded."""
    if not history:
        return None
    axes = new_axes("Epoch", label, size=(6, 3.3))
    lines = {}
    for epochs in _by_member(history).values():
        for column, (name, colour) in _CURVES[label].items():
            known = [epoch for epoch in epochs if np.isfinite(np.array(epoch.get(column), float))]
            if known:
                numbers, values = ([epoch[key] for epoch in known] for key in ("epoch", column))
                (lines[name],) = axes.plot(numbers, values, ".-", color=colour, lw=1.3, alpha=0.8)
    if len(lines) > 1:
        axes.legend(list(lines.values()), list(lines))
    if "AUC" in label:
        axes.set_ylim(min(0.5, axes.get_ylim()[0]), 1.015)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    return as_svg(axes.figure) if lines else None


def methods_paragraph(summary: TrainingSummary) -> str:
    cohort = methods.cohort_phrase(summary.classes, summary.patients, summary.noun)
    task = f" for the {summary.task} task" if summary.task else ""
    settings = methods.settings_phrase(summary.settings)
    sentences = [
        f"We trained the multiple-instance model {summary.model}{task} on {cohort}, "
        f"with {summary.noun}-level labels only.",
        methods.exclusions_sentence(summary.excluded, summary.noun),
        f"The settings were {settings}." if settings else "",
    ]
    if summary.held_out:
        level = "patient" if summary.patients else summary.noun
        count = counted(summary.held_out.count, f"held-out {summary.noun}")
        sentences.append(f"Validation used {count}, split by {level}.")
        if summary.held_out.indeterminate:
            sentences.append(methods.INDETERMINATE)
    sentences.append(
        f"Probabilities were calibrated on the held-out {summary.noun}s."
        if summary.calibrated
        else "Probabilities were not calibrated."
    )
    if summary.threshold is not None:
        sentences.append(f"The decision threshold was {summary.threshold:.3g}.")
    sentences.append(methods.software_sentence(summary.versions))
    return " ".join(filter(None, sentences))


def _by_member(history: History) -> dict[object, list[Mapping[str, Any]]]:
    members = defaultdict(list)
    for epoch in history:
        members[epoch.get("member")].append(epoch)
    return members
