"""What `predict` says about one scan, and about the model that said it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from bagwise.data.inputs import MISSING_SLICES
from bagwise.io import status as scan_status
from bagwise.io.identifiers import Identifiers
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.scan import Scan, Status
from bagwise.version import installed_versions

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier
    from bagwise.models.prediction import Prediction

Verdict = Literal["positive", "negative", "indeterminate", "refused", "class"]
"""`class` is the verdict among several classes of which none means "nothing found"."""


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A row of `predictions.csv`, and what `evaluate` needs beside it.

    Attributes:
        key: Names this scan's content under this model. Its files are named after it.
        probabilities: One for each class or label, where the model has several outputs.
        identifiers, patient: As in `Scan`.
        slices: The scan's rows in `slices.csv`.
        overlapping: Whether the scan has more instances than those rows show.
        exported: Whether DICOM objects were asked for.
        files: What was written for this scan alone, relative to the output folder.
    """

    id: str
    key: str
    status: Status
    verdict: Verdict
    note: str = ""
    probability: float | None = None
    uncertainty: float | None = None
    prediction: str = ""
    top_slices: Sequence[int] = ()
    probabilities: Sequence[float] = ()
    seen_in_training: bool = False
    identifiers: Identifiers = field(default=Identifiers(), repr=False)
    patient: str | None = None
    slices: int = 0
    overlapping: bool = False
    exported: bool = False
    files: Sequence[str] = ()

    def stored(self) -> dict[str, Any]:
        """The fields as plain JSON, without those that could identify the patient."""
        private = ("identifiers", "patient")
        return {name: value for name, value in vars(self).items() if name not in private}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        fields = dict(stored)
        return cls(identifiers=Identifiers.from_aliases(fields.pop("aliases", {})), **fields)

    @classmethod
    def of(cls, id_: str, key: str, prediction: "Prediction", scan: Scan | None) -> Self:
        """The row of a scan, or of a feature bag if `scan` is None."""
        status, remarks = (
            scan_status.verdict(scan, repairs=prediction.repairs) if scan else ("ok", "")
        )
        # The remarks on an incomplete scan say which slices are missing.
        warning = (prediction.warning or "").removeprefix(MISSING_SLICES)
        several = prediction.label_encoder.n_outputs > 1
        return cls(
            id=id_,
            key=key,
            status=status,
            verdict=prediction.verdict,
            note=f"{warning} {remarks}".strip(),
            probability=prediction.probability,
            uncertainty=prediction.uncertainty,
            prediction=prediction.label,
            top_slices=prediction.top_slices,
            probabilities=prediction.probabilities.tolist() if several else (),
            seen_in_training=prediction.seen_in_training,
            slices=len(prediction.slice_scores),
            overlapping=prediction.overlapping,
        )

    @property
    def result(self) -> str:
        """The user's own label, unless that is merely 1, 0, yes or no."""
        plain = self.verdict != "class" and truth_of(self.prediction) is not None
        return self.verdict if plain or not self.prediction else self.prediction

    def probabilities_of(self, classes: Sequence[Any]) -> dict[str, float]:
        return dict(zip(map(str, classes), self.probabilities, strict=False))

    @property
    def view(self) -> str | None:
        """The file with the scan's pictures, if there is one."""
        return next((name for name in self.files if name.endswith(".js")), None)


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    """A fitted model as plain values. `LabelEncoder` and `Calibrator` explain the fields.

    Attributes:
        versions, run_versions: Of the software that trained the model, and that ran it here.
    """

    name: str
    task: str | None
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    kind: Literal["binary", "multiclass", "multilabel"]
    classes: Sequence[Any]
    positive: Any
    negative: Any
    thresholds: Sequence[float]
    notes: Sequence[str]
    run_versions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, model: "BagClassifier") -> Self:
        task, outputs = model.task_, model.label_encoder_
        settings = model.get_params(deep=False)
        for implied in ("task", "task_settings", "pos_label"):
            del settings[implied]
        return cls(
            name=model.name,
            task=task.name if task else None,
            settings=settings | (task.model_dump(mode="json") if task else {}),
            versions=model.versions_,
            run_versions=installed_versions(),
            kind=outputs.kind,
            classes=outputs.classes,
            positive=outputs.positive,
            negative=outputs.negative,
            thresholds=model.calibrator_.thresholds.tolist(),
            notes=model.notes_,
        )
