"""What the tables, the worklist and the DICOM objects say about one scan and about the model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

from bagwise.data.inputs import MISSING_SLICES
from bagwise.data.labels import LabelEncoder, Verdict
from bagwise.io.identifiers import Identifiers
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.scan import Scan, Status
from bagwise.io.status import status_and_note
from bagwise.tasks.registry import Nouns, task_nouns
from bagwise.version import installed_versions

if TYPE_CHECKING:
    from bagwise.models.base import BagClassifier
    from bagwise.models.prediction import Prediction


class BleedRow(TypedDict):
    """A row of `bleeds.csv`. `bleed` is its value in the scan's mask."""

    bleed: int
    side: str | None
    volume_ml: float | None
    subtype: str
    first_slice: int
    last_slice: int


def describe_bleed(bleed: BleedRow) -> str:
    """Such as "subdural, left, 12.5 mL", without what is not known."""
    volume = None if bleed["volume_ml"] is None else f"{bleed['volume_ml']:.1f} mL"
    return ", ".join(filter(None, [bleed["subtype"], bleed["side"], volume]))


@dataclass(frozen=True, kw_only=True, repr=False)
class ScanResult:
    """A row of `predictions.csv`: a scan's `Prediction` without its arrays, or its refusal.

    Attributes:
        key: Names this scan's content under this model. Its files are named after it.
        prediction: The label as the table shows it, or "indeterminate". Empty if it was refused.
        warning: As in `Prediction`, or empty. `note` says it too, among other remarks.
        probabilities: One for each of the label encoder's `output_names`.
        header: The scan's `header_fields`. None if it was refused, or if 0.2.0 wrote the results.
        identifiers, patient: As in `Scan`.
        slices: How many rows the scan has in `slices.csv`.
        overlapping: Whether the scan has more instances than those rows show.
        bleeds: What `--segment` outlined, the main one first.
        exported: Whether DICOM objects were asked for.
        files: What was written for this scan alone, relative to the results folder.
    """

    id: str
    key: str
    status: Status
    verdict: Verdict | Literal["refused"]
    note: str = ""
    warning: str = ""
    probability: float | None = None
    uncertainty: float | None = None
    prediction: str = ""
    top_slices: Sequence[int] = ()
    probabilities: Sequence[float] = ()
    seen_in_training: bool = False
    seen_in_calibration: bool = False
    header: Mapping[str, str] | None = None
    identifiers: Identifiers = field(default=Identifiers())
    patient: str | None = None
    slices: int = 0
    overlapping: bool = False
    bleeds: Sequence[BleedRow] = ()
    exported: bool = False
    files: Sequence[str] = ()

    def __repr__(self) -> str:
        if self.probability is None:
            return f"ScanResult({self.id!r}, refused: {self.note})"
        return (
            f"ScanResult({self.id!r}, {self.result}, probability={self.probability:.3f}, "
            f"top_slices={list(self.top_slices)})"
        )

    @classmethod
    def of(cls, id_: str, key: str, prediction: "Prediction", scan: Scan | None) -> Self:
        """The row of a scan, or of a feature bag if `scan` is None."""
        status, remarks = status_and_note(scan, repairs=prediction.repairs) if scan else ("ok", "")
        # The remarks on an incomplete scan say which slices are missing.
        warning = (prediction.warning or "").removeprefix(MISSING_SLICES)
        several = prediction.label_encoder.n_outputs > 1
        return cls(
            id=id_,
            key=key,
            status=status,
            verdict=prediction.verdict,
            note=f"{warning} {remarks}".strip(),
            warning=prediction.warning or "",
            probability=prediction.probability,
            uncertainty=prediction.uncertainty,
            prediction=prediction.label,
            top_slices=prediction.top_slices,
            probabilities=prediction.probabilities.tolist() if several else (),
            seen_in_training=prediction.seen_in_training,
            seen_in_calibration=prediction.seen_in_calibration,
            header=scan.header_fields() if scan else {},
            slices=len(prediction.slice_scores),
            overlapping=prediction.overlapping,
        )

    @classmethod
    def refusal(cls, id_: str, key: str, reason: str) -> Self:
        """The row of a scan that could not be scored."""
        return cls(id=id_, key=key, status="refused", verdict="refused", note=reason)

    def state(self) -> dict[str, Any]:
        """The fields as plain JSON, without those that could identify the patient."""
        private = ("identifiers", "patient")
        return {name: value for name, value in vars(self).items() if name not in private}

    @property
    def result(self) -> str:
        """The verdict in the user's own label, unless that is merely 1, 0, yes or no."""
        plain = self.verdict != "class" and truth_of(self.prediction) is not None
        return self.verdict if plain or not self.prediction else self.prediction

    @property
    def view(self) -> str | None:
        """The file with the scan's pictures, if there is one."""
        return next((name for name in self.files if name.endswith(".js")), None)

    @property
    def mask(self) -> str | None:
        """The NIfTI file with the scan's outlines, if they were asked for."""
        return next((name for name in self.files if name.endswith(".nii.gz")), None)

    def file_name(self, ending: str) -> str:
        """For a file of this scan that people will look for. `ending` follows its ID and key."""
        name = re.sub(r"[^A-Za-z0-9.-]+", "-", self.id).strip(".-")[:64] or "scan"
        return f"{name}_{self.key}_{ending}"


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelInfo:
    """What a results folder keeps of the model, so that it opens without the model file.

    Attributes:
        thresholds: One per output. Empty in a comparison whose folds chose different ones.
        versions, run_versions: Of the software that trained the model, and that ran it here.
        of_tiles: Whether it scored feature bags with coordinates, which are slides.
        segmented: Whether outlines were asked for.
    """

    name: str
    task: str | None
    label_encoder: LabelEncoder
    thresholds: Sequence[float]
    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    run_versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    of_tiles: bool = False
    segmented: bool = False

    def __repr__(self) -> str:
        return f"ModelInfo({self.name!r}, task={self.task!r}, threshold={self.threshold})"

    @classmethod
    def of(cls, model: "BagClassifier") -> Self:
        task, settings = model.task_, model.get_params(deep=False)
        for implied in ("task", "task_settings", "pos_label"):
            del settings[implied]
        return cls(
            name=model.name,
            task=task.name if task else None,
            label_encoder=model.label_encoder_,
            thresholds=model.calibrator_.thresholds.tolist(),
            settings=settings | (task.model_dump(mode="json") if task else {}),
            versions=model.versions_,
            run_versions=installed_versions(),
            notes=model.notes_,
        )

    def state(self) -> dict[str, Any]:
        """The fields as plain JSON, for `from_state`."""
        return vars(self) | {"label_encoder": self.label_encoder.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        fields = dict(state)
        return cls(label_encoder=LabelEncoder.restore(**fields.pop("label_encoder")), **fields)

    @property
    def threshold(self) -> float | None:
        """The probability from which a scan is positive, where one decides."""
        return self.thresholds[0] if self.label_encoder.has_threshold and self.thresholds else None

    @property
    def nouns(self) -> Nouns:
        return task_nouns(self.task, of_tiles=self.of_tiles)

    def probabilities_of(self, scan: ScanResult) -> dict[str, float]:
        """By class or label, where the model has several outputs."""
        return dict(zip(self.label_encoder.output_names, scan.probabilities, strict=False))
