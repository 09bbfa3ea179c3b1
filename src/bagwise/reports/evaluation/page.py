"""The report of an evaluation, with its figures and its methods paragraph."""

from functools import partial
from pathlib import Path

import numpy as np

from bagwise.reports import charts, methods
from bagwise.reports.evaluation.flow import flow_chart
from bagwise.reports.evaluation.result import Evaluation
from bagwise.reports.figures import FORMATS, Chart, save_charts
from bagwise.reports.page import write_page
from bagwise.reports.tables import metric_title
from bagwise.utils.text import counted
from bagwise.version import __version__

FIGURES = "figures"
_CHARTS = (
    *("flow", "roc", "precision_recall", "calibration", "decision_curve"),
    *("errors", "scores", "attention", "embedding"),
)
FILES = ("report.html", *(f"{FIGURES}/{name}.{end}" for name in _CHARTS for end in FORMATS))
_MOST_LINES = 8


def write_evaluation_page(folder: Path, it: Evaluation) -> None:
    drawn = draw_charts(it)
    save_charts(drawn, folder / FIGURES)
    write_page(
        folder / "report.html",
        "evaluation.html",
        it.nouns,
        it=it,
        charts=drawn,
        methods=it.nouns.worded(_methods(it)),
        title_of=lambda name, short: it.nouns.worded(metric_title(name, short=short)),
    )


def draw_charts(it: Evaluation) -> dict[str, Chart]:
    """The curves are those of each table if there are several, or else of each label or class."""
    tables = {name: table.overall for name, table in list(it.tables.items())[:_MOST_LINES]}
    lines = tables
    if it.has_several_classes or (it.outputs and not it.others):
        lines = dict(list(it.outputs.items())[:_MOST_LINES])
    drawn = {"flow": flow_chart(it), "calibration": charts.calibration_chart(lines)}
    if any(line.roc is not None for line in lines.values()):
        drawn["roc"] = charts.roc_chart(lines)
        drawn["precision_recall"] = charts.precision_recall_chart(lines)
    if it.overall.decision_curve:
        drawn["decision_curve"] = charts.decision_chart(
            tables if it.others else {"Model": it.overall}
        )
    if (errors := it.overall.errors) is not None:
        drawn["errors"] = charts.error_chart(errors, it.nouns.worded("Scans"))
    labels, scores, attention = it.pooled_slices
    histogram = partial(charts.slice_histogram, noun=it.nouns.worded("slices"))
    if len(scores):
        drawn["scores"] = histogram(scores, labels == 1, "Score")
        if not np.isnan(attention).any():
            drawn["attention"] = histogram(attention, labels == 1, "Attention weight")
    if it.embedding:
        drawn["embedding"] = charts.embedding_chart(it.embedding)
    return drawn


def _methods(it: Evaluation) -> str:
    subject = "the predictions"
    if it.model:
        subject = f"the model {it.model.name} ({methods.settings_phrase(it.model.settings)})"
    excluded = {"without a prediction": len(it.refused), "without a label": len(it.unlabelled)}
    excluded["removed from the table of predictions"] = it.removed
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
    if it.seen_in_calibration:
        sentences.append(f"The calibration was fitted to {it.seen_in_calibration:,} of the scans.")
    if it.prevalence:
        sentences.append(
            f"Predictive values at {100 * it.prevalence:g}% prevalence follow from Bayes' rule."
        )
    if it.overall.decision_curve:
        sentences.append("Net benefit was computed by decision curve analysis.")
    if it.others:
        sentences.append(
            "Predictions for the same scans were compared by DeLong's paired test for the AUC and "
            "McNemar's exact test for sensitivity, specificity and accuracy, both two-sided"
            f"{' and clustered by patient' * bool(it.patients)}"
            f"{', with the Holm correction over the pairs of models' * (len(it.others) > 1)}."
        )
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
