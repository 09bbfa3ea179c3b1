"""`bagwise train`: a model file from data and labels, with a report beside it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.data.labels import Label, LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.registry import make_model
from bagwise.models.warm_start import initial_model
from bagwise.stats.assessment import Assessment, score
from bagwise.training.processes import is_first_process
from bagwise.utils.files import PathLike
from bagwise.workflows.cohort import Cohort, load_cohort
from bagwise.workflows.destination import Destination
from bagwise.workflows.options import Columns, Reading


@dataclass(frozen=True)
class Training:
    """`held_out` scores the bags that were held out inside `fit`; it is no test result."""

    model: BagClassifier
    cohort: Cohort
    held_out: Assessment | None
    notes: list[str]
    report: Path


def train(
    data: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    model: str = "auto",
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
) -> Training:
    """Train, and write the model to `output` and its report to `output` + `.html`.

    Scans that cannot be read are left out and listed in `cohort.refused`. With the setting `init`,
    the model, task and settings default to those of the model that it names.
    """
    path, settings = Path(output), dict(settings or {})
    report = Path(f"{path}.html")
    destination = model_destination(path, inputs=[data, labels, settings.get("init")])
    task = task or settings.pop("task", None)
    if init := settings.get("init"):
        settings["init"] = str(init)
        source = initial_model(str(init))
        task = task or (source.task_.name if source.task_ else None)
        model = source.name if model == "auto" else model
        if model == source.name:
            settings = source.architecture() | settings
    cohort = load_cohort(data, labels, task=task, reading=reading, columns=columns)
    given = {"task": cohort.task, "pos_label": cohort.pos_label}
    estimator = make_model(model, **settings | {k: v for k, v in given.items() if v is not None})
    training_bags = cohort.training_side(cohort.split()).bags
    fitted = estimator.task_for(training_bags) if cohort.task else None
    cohort = cohort.screened(fitted).for_training()
    # A scan that was left out must have no say in the preprocessing.
    unchanged = fitted if len(cohort.bags) == len(training_bags) else None
    dataset = Dataset.from_bags(
        cohort.bags,
        cohort.y,
        cohort.groups,
        fit_task=lambda scans: unchanged or estimator.task_for(scans),
        pos_label=estimator.pos_label,
        ids=cohort.ids,
        feature_names=cohort.feature_names,
    )
    with estimator.fitting(dataset):
        notes = [*cohort.notes, *estimator.notes_]
        training = Training(estimator, cohort, _held_out(estimator, dataset), notes, report)
        if is_first_process():
            with destination.staged() as stage:
                estimator.save(stage / path.name)
                _write_report(stage / report.name, training)
    return training


def model_destination(path: Path, *, inputs: Sequence[PathLike | None] = ()) -> Destination:
    """The place for a model file and its report."""
    if path.is_dir():
        raise BagwiseError(f"{path} is a folder. Name a file for the model, such as model.bagwise.")
    return Destination(path.parent, "train", [path.name, f"{path.name}.html"], inputs=inputs)


def _held_out(model: BagClassifier, data: Dataset) -> Assessment | None:
    bags, predictions = model.validation_predictions(data)
    y_true = data.y_true[bags]
    if len(set(y_true[~np.isnan(y_true)])) < 2:
        return None
    return score(y_true, predictions.y_score, predictions.y_pred, groups=data.groups[bags])


def _class_name(label: Label, outputs: LabelEncoder) -> str:
    """A name that can follow a count, as in "36 positive"."""
    if isinstance(label, str) and not label.isdigit():
        return label
    if outputs.kind == "binary":
        return "positive" if label == outputs.positive else "negative"
    return f"of class {label}"


def _write_report(path: Path, training: Training) -> None:
    from bagwise.reports.training import TrainingSummary, write_training_report

    model, cohort = training.model, training.cohort
    encoder = model.label_encoder_
    if isinstance(cohort.y, np.ndarray):
        classes = Counter(_class_name(label, model.label_encoder_) for label in cohort.y.tolist())
    else:
        classes = Counter("some label" if any(row == 1) else "none" for row in cohort.y.to_numpy())
    state = model.state()
    preprocessing = state["preprocessing"]["settings"] if model.task_ else {}
    if windows := getattr(model.task_, "windows", None):
        preprocessing["windows"] = " + ".join(map(str, windows))
    if shown := getattr(model.task_, "image_window", None):
        preprocessing["image_window"] = str(shown)
    patients = None
    if cohort.groups is not None:
        patients = len({group or bag for bag, group in enumerate(cohort.groups)})
    summary = TrainingSummary(
        model=model.name,
        task=cohort.task,
        settings=state["settings"] | preprocessing,
        versions=model.versions_,
        classes=dict(sorted(classes.items())),
        patients=patients,
        excluded={"that were refused": len(cohort.refused), "without a label": cohort.unlabelled},
        refused=cohort.refused,
        notes=training.notes,
        history=model.history_,
        held_out=training.held_out,
        held_out_classes=encoder.class_names,
        calibrated=model.calibrator_.is_calibrated,
        threshold=model.threshold_ if encoder.has_threshold else None,
    )
    write_training_report(path, summary)
