"""The scans that `evaluate` scores, and the metrics of any part of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.labels.slices import read_slice_labels
from bagwise.reports.evaluation import Group
from bagwise.stats.metrics import certainty_metrics, class_metrics, scan_metrics, slice_metrics
from bagwise.stats.splits import link_groups
from bagwise.utils.files import PathLike
from bagwise.workflows.marking import Marking, Marks
from bagwise.workflows.patients import patient_groups
from bagwise.workflows.prediction_tables import Predictions, SliceScores, read_slice_scores
from bagwise.workflows.results import SLICES, read_run


@dataclass(eq=False)
class ScoredScans:
    """The scans that have both a label and an answer.

    Attributes:
        kept: Which of the labelled scans they are.
        rows: Their places in the table of predictions.
        slices: Each one's slice labels and scores, if it has them.
    """

    table: Predictions
    marking: Marking
    kept: np.ndarray
    rows: np.ndarray
    marks: Marks
    patients: np.ndarray
    by_patient: bool
    specificity: float
    slices: dict[int, tuple[np.ndarray, SliceScores]]

    @classmethod
    def of(cls, table: Predictions, marking: Marking, specificity: float) -> "ScoredScans":
        labels = marking.labels
        kept = ~table.refused[labels.bags] & ~np.isnan(marking.overall.truth)
        if not kept.any():
            raise BagwiseError(
                f"No labelled scan in {table.path} has a probability, so there is nothing to score."
            )
        identities = table.identities
        patients = patient_groups([identities[row] for row in labels.bags], labels.groups)
        return cls(
            table,
            marking,
            kept,
            labels.bags[kept],
            marking.overall.take(kept),
            np.arange(kept.sum()) if patients is None else link_groups(patients[kept]),
            patients is not None,
            specificity,
            slices={},
        )

    @property
    def ids(self) -> list[str]:
        return [self.table.ids[row] for row in self.rows]

    @property
    def uncertainty(self) -> np.ndarray | None:
        given = self.table.uncertainty
        return None if given is None or np.isnan(given[self.rows]).any() else given[self.rows]

    def add_slices(self, sheet: PathLike, scores: PathLike | None) -> None:
        table = self.table
        path = Path(scores or table.path.with_name(SLICES))
        if not scores and (not path.is_file() or (not table.run and read_run(table.path))):
            raise BagwiseError(
                f"--slice-labels needs the slice scores that go with {table.path}. Give them with "
                "--slices FILE, a table with scan, slice and score."
            )
        found = read_slice_scores(path)
        identities = [identity for identity in table.identities if identity.id in found]
        if not identities:
            raise BagwiseError(f"{path} names none of the scans in {table.path}.")
        sources = [found[identity.id].sources for identity in identities]
        truths = read_slice_labels(sheet, identities, sources, prefer=self.marking.labels.names)
        labelled = {
            identity.id: truth
            for identity, truth in zip(identities, truths, strict=True)
            if not np.isnan(truth).all()
        }
        for scan, id_ in enumerate(self.ids):
            if id_ in labelled:
                self.slices[scan] = labelled[id_], found[id_]
        if not self.slices:
            raise BagwiseError(f"{sheet} labels no slice of the scans that are being scored.")
        firsts = np.array([(truth[0], own.scores[0]) for truth, own in self.slices.values()])
        if np.isnan(firsts[:, 1]).all() and not np.isnan(firsts[:, 0]).all():
            raise BagwiseError(
                f"{sheet} labels slice 0, but {path} gives it no score in any scan. "
                "Count the slices from 0 in both, and give each a score."
            )

    def group(self, chosen: np.ndarray) -> Group:
        """The metrics of the scans at these places."""
        marks, patients = self.marks.take(chosen), self.patients[chosen]
        measure = class_metrics if self.marking.kind == "multiclass" else scan_metrics
        metrics = measure(*marks, groups=patients, specificity=self.specificity)
        if (uncertainty := self.uncertainty) is not None:
            wrong = marks.truth != marks.called
            metrics |= certainty_metrics(wrong, uncertainty[chosen], groups=patients)
        if self.slices:
            scans = [scan for scan in chosen.tolist() if scan in self.slices]
            truths = [self.slices[scan][0] for scan in scans]
            scores = [self.slices[scan][1].scores for scan in scans]
            metrics |= slice_metrics(truths, scores, groups=self.patients[scans])
        counts = np.bincount(marks.truth.astype(int), minlength=len(self.marking.classes))
        return Group(dict(zip(self.marking.classes, counts.tolist(), strict=True)), metrics)
