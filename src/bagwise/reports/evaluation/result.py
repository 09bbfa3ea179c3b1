"""The result of `evaluate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bagwise.io.header_fields import TITLES
from bagwise.io.identifiers import natural_key
from bagwise.reports.results import ModelInfo
from bagwise.reports.tables import metric_title, titled_metrics
from bagwise.stats.assessment import Assessment
from bagwise.stats.estimate import Estimate
from bagwise.stats.paired import PairedTest
from bagwise.tasks.registry import Nouns, task_nouns
from bagwise.utils.text import counted

if TYPE_CHECKING:
    import pandas as pd

    from bagwise.reports.views import Picture

_IN_REPR = ("auc", "recall", "specificity", "indeterminate_rate")
_METHODS = {"delong": "DeLong", "mcnemar": "McNemar"}
_CLINICAL_NAMES = {"sensitivity": "recall", "ppv": "precision"}


class ScanRow(NamedTuple):
    """One scan of the table of predictions, whether or not it could be scored.

    Attributes:
        probability: Of a finding. With more than two classes, that of the scan's label.
        outcome: Such as "false negative", "indeterminate", "refused" or "unlabelled".
        seen_in: "training", "calibration" or nothing.
    """

    scan: str
    sheet_row: int | None
    label: str
    prediction: str
    outcome: str
    probability: float
    seen_in: str
    header: Mapping[str, str]


class Miss(NamedTuple):
    """A wrong or indeterminate result. `link` opens it in the viewer, if there is one."""

    row: ScanRow
    link: str | None
    picture: "Picture | None"


class Comparison(NamedTuple):
    """A test between two tables. `output` names a label or class, or is empty for the whole."""

    first: str
    second: str
    output: str
    test: PairedTest
    p_holm: float


def with_clinical_names(metrics: dict[str, Estimate]) -> dict[str, Estimate]:
    """With `recall` also as `sensitivity`, and `precision` also as `ppv`."""
    return metrics | {name: metrics[key] for name, key in _CLINICAL_NAMES.items()}


def _p_text(p: float) -> str:
    return "< 0.001" if p < 0.001 else str(Estimate(p))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        name: What tells this table of predictions from the others.
        classes: The names of the class numbers in `overall` and `subgroups`.
        outputs: Each label or class against the rest, where there are several.
        subgroups: By column, then by value.
        decision: How scans were classified, as a noun phrase.
        patients: How many the scored scans belong to, where that is known.
        scans: Every scan of the table.
        removed: How many scans `predict` wrote that the table no longer has.
        unmatched_rows: How many rows of the sheet name no scan.
        slices: `(3, slices)` labels, scores and attention for each scan with slice labels.
        embedding: Each class's places on a t-SNE map.
        others, comparisons: The further tables by name, and the tests between all tables.
        aliases: For each further table, its ID of each scan that it shares with this one.
    """

    name: str
    label_names: list[str]
    classes: Sequence[str]
    overall: Assessment
    outputs: dict[str, Assessment]
    subgroups: dict[str, dict[str, Assessment]]
    specificity: float
    prevalence: float | None
    decision: str
    decision_warnings: list[str]
    patients: int | None
    scans: list[ScanRow]
    removed: int
    unmatched_rows: int
    seen_in_training: int
    seen_in_calibration: int
    slices: list[np.ndarray]
    model: ModelInfo | None
    notes: list[str]
    misses: Sequence[Miss] = ()
    embedding: Mapping[str, np.ndarray] = field(default_factory=dict)
    others: Mapping[str, "Evaluation"] = field(default_factory=dict)
    comparisons: Sequence[Comparison] = ()
    aliases: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def to_frame(self) -> "pd.DataFrame":
        """A row per metric, for all scans and then for each label and subgroup."""
        import pandas as pd

        parts = {"all": self.overall, **self.outputs}
        for column, subgroups in self.subgroups.items():
            parts |= {f"{column} = {value}": part for value, part in subgroups.items()}
        return pd.concat({name: part.to_frame() for name, part in parts.items()}, names=["scans"])

    def __repr__(self) -> str:
        shown = (f"{name} {self.metrics[name].value:.3f}" for name in _IN_REPR)
        scans = counted(self.overall.count, self.nouns.worded("scan"))
        return f"Evaluation({scans}, {', '.join(shown)})"

    @property
    def nouns(self) -> Nouns:
        return self.model.nouns if self.model else task_nouns(None)

    @property
    def metrics(self) -> dict[str, Estimate]:
        return with_clinical_names(self.overall.metrics)

    @property
    def tables(self) -> dict[str, "Evaluation"]:
        return {self.name: self, **self.others}

    @cached_property
    def refused(self) -> list[str]:
        return self._with_outcome("refused")

    @cached_property
    def unlabelled(self) -> list[str]:
        return self._with_outcome("unlabelled")

    @cached_property
    def indeterminate(self) -> list[str]:
        """The scored scans that got no decision, and so count as wrong."""
        return self._with_outcome("indeterminate")

    def _with_outcome(self, outcome: str) -> list[str]:
        return [row.scan for row in self.scans if row.outcome == outcome]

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
        metrics = self.overall.metrics
        titled = titled_metrics(metrics, specificity=self.specificity, prevalence=self.prevalence)
        return {self.nouns.worded(title): estimate for title, estimate in titled.items()}

    @property
    def metric_table(self) -> list[list[str]]:
        """A header and one row per metric, with a column for each table."""
        columns = [table.titled_metrics for table in self.tables.values()]
        titles = dict.fromkeys(title for column in columns for title in column)
        rows = [[title, *(str(c.get(title, Estimate())) for c in columns)] for title in titles]
        return [["Metric", *(self.tables if self.others else ["Value (95% interval)"])], *rows]

    @property
    def test_table(self) -> list[list[str]]:
        """A header and one row per paired test."""
        scans = self.nouns.worded("Scans")
        header = ["Metric", "Test", scans, "First", "Second", "Difference (95% interval)", "p"]
        rows = [["Tables", *header, "p (Holm)"]]
        for first, second, output, test, p_holm in self.comparisons:
            metric = metric_title(test.metric) + f" of {output}" * bool(output)
            figures = map(str, [Estimate(test.first), Estimate(test.second), test.difference])
            cells = [metric, _METHODS[test.method], f"{test.scans:,}", *figures]
            rows.append([f"{first} − {second}", *cells, _p_text(test.p), _p_text(p_holm)])
        return rows if len(self.others) > 1 else [row[1:-1] for row in rows]

    @property
    def characteristics(self) -> dict[str, dict[str, list[int]]]:
        """For each header field and each of its values, the scored scans of each class."""
        scored = [row for row in self.scans if row.outcome not in ("refused", "unlabelled")]
        fields = {}
        for keyword, title in TITLES.items():
            counts = Counter((row.header.get(keyword, ""), row.label) for row in scored)
            values = sorted({value for value, _ in counts}, key=lambda v: (not v, natural_key(v)))
            if any(values):
                fields[title] = {
                    value or "not given": [counts[value, label] for label in self.classes]
                    for value in values
                }
        return fields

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
            "seen_in_calibration": self.seen_in_calibration,
        }

    @property
    def flow(self) -> dict[str, int]:
        """From all `scans`, less the next three counts, to those `analysed`."""
        return {
            "scans": len(self.scans) + self.removed,
            "removed_from_table": self.removed,
            "refused": len(self.refused),
            "unlabelled": len(self.unlabelled),
            "analysed": self.overall.count,
            "sheet_rows_without_scan": self.unmatched_rows,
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
        if self.seen_in_calibration:
            sentences.append(
                f"The model was calibrated on {self.seen_in_calibration:,} of the "
                f"{counted(self.counts['scored'], 'scan')} scored here, so its threshold and "
                "probabilities fit them better than they will fit new scans."
            )
        if missing := [name for name, count in self.class_counts.items() if not count]:
            sentences.append(
                f"No scan is labelled {' or '.join(missing)}, so some metrics are undefined."
            )
        sentences = list(map(self.nouns.worded, sentences))
        if not self.others:
            return sentences
        named = {self.name: sentences} | {name: it.warnings for name, it in self.others.items()}
        return [f"{name}: {sentence}" for name, some in named.items() for sentence in some]
