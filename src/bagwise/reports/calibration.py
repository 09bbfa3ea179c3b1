"""What `calibrate` did, and the report beside the calibrated model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bagwise.reports import charts
from bagwise.reports.page import write_page
from bagwise.reports.tables import metric_title
from bagwise.stats.assessment import Assessment
from bagwise.stats.estimate import Estimate
from bagwise.utils.text import counted

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier

_METRICS = ("recall", "specificity", "precision", "npv")
_AT_PREVALENCE = ("ppv_at_prevalence", "npv_at_prevalence")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LocalCalibration:
    """The result of `calibrate`. Its figures are of the scans that the model was fitted to.

    Attributes:
        sensitivity: With an exact interval, which also holds for new scans like these.
        before, after: The scores of the old and the new model. None without labels.
        called_positive: By the old and by the new model.
    """

    model: "BagClassifier"
    scans: int
    label_names: Sequence[str]
    sensitivity: Estimate | None
    old_threshold: float
    before: Assessment | None
    after: Assessment | None
    called_positive: tuple[int, int]
    refused: Mapping[str, str]
    notes: list[str]
    report: Path

    def __repr__(self) -> str:
        return (
            f"LocalCalibration({self.model.name} on {counted(self.scans, 'scan')}, "
            f"threshold {self.model.threshold_:.3g}, sensitivity {self.sensitivity or 'n/a'})"
        )

    @property
    def table(self) -> list[list[str]]:
        """A header, and a row for each figure before and after."""
        rows, encoder = [["", "Before", "After"]], self.model.label_encoder_
        if encoder.has_threshold:
            rows.append(["Threshold", f"{self.old_threshold:.3g}", f"{self.model.threshold_:.3g}"])
        if encoder.detects_findings:
            rows.append(["Called positive", *(f"{count:,}" for count in self.called_positive)])
        if not (self.before and self.after):
            return rows
        prevalence, sides = self.after.prevalence, (self.before, self.after)
        # Probabilities for another prevalence are not meant to fit these scans.
        names = [*_METRICS, *(_AT_PREVALENCE if prevalence else ["brier"])]
        names += ["indeterminate_rate"] * any(side.indeterminate for side in sides)
        for name in (name for name in names if name in self.after.metrics):
            values = (str(Estimate(side.metrics[name].value)) for side in sides)
            rows.append([metric_title(name, prevalence=prevalence), *values])
        return rows


def write_calibration_report(path: Path, it: LocalCalibration) -> None:
    drawn = {}
    if it.before and it.after and it.after.roc:
        sides = {"Before": it.before, "After": it.after}
        drawn["roc"] = charts.roc_chart(sides)
        if not it.after.prevalence:
            drawn["calibration"] = charts.calibration_chart(sides)
    write_page(path, "calibration.html", it=it, charts=drawn)
