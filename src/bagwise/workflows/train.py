"""`bagwise train`: a model file from data and labels, with a report beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.registry import ModelName, make_model, model_class
from bagwise.models.warm_start import initial_model, initial_path
from bagwise.stats.assessment import Assessment, score
from bagwise.training.processes import is_first_process
from bagwise.utils.files import PathLike
from bagwise.workflows.destination import Destination
from bagwise.workflows.inputs.held_out import with_split_file
from bagwise.workflows.inputs.slice_labels import with_training_slice_labels
from bagwise.workflows.inputs.training_data import read_training_data, training_dataset
from bagwise.workflows.inputs.wording import with_worded_errors
from bagwise.workflows.options import Columns, Reading


@dataclass(frozen=True, repr=False)
class Training:
    """What `train` did.

    Attributes:
        data: What the model was trained on. `data.refused` has the scans that were left out.
        label_names: The sheet's label columns.
        held_out: The scores of the bags that were held out inside `fit`. It is no test result.
    """

    model: BagClassifier
    data: Dataset
    label_names: Sequence[str]
    held_out: Assessment | None
    notes: list[str]
    report: Path

    def __repr__(self) -> str:
        return f"Training({self.model.name} on {self.data})"


@with_worded_errors
def train(
    data: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    train_slice_labels: PathLike | None = None,
    splits: PathLike | None = None,
    model: ModelName = "auto",
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
) -> Training:
    """Train, and write the model to `output` and its report to `output` + `.html`.

    Args:
        labels: The sheet. Feature bags may hold their own labels.
        train_slice_labels: A sheet with labels for any share of the slices, for neural models.
        splits: A file of train, val and test scans, such as CLAM's `splits_0.csv`.
        settings: Of the model and of the task. With `init`, the model, the task and the settings
            default to those of the model that it names.

    Example:
        >>> train("export", "model.bagwise", labels="labels.csv", settings={"init": "starter"})
        Training(bleed-net on Dataset(82 hemorrhage scans: 46 negative, 36 positive))
    """
    path, settings = Path(output), dict(settings or {})
    report = Path(f"{path}.html")
    inputs = [data, labels, train_slice_labels, splits, settings.get("init")]
    destination = model_destination(path, inputs=inputs)
    task = task or settings.pop("task", None)
    if init := initial_path(settings.get("init")):
        settings["init"] = init
        source = initial_model(init, None if model == "auto" else model_class(model), strict=False)
        task = task or (source.task_.name if source.task_ else None)
        model, settings = (
            type(source) if model == "auto" else model,
            source.architecture() | settings,
        )
    bags, joined, task = read_training_data(
        data, labels, task=task, reading=reading, columns=columns
    )
    given = {"task": task, "pos_label": joined.pos_label}
    estimator = make_model(model, **settings | {k: v for k, v in given.items() if v is not None})
    if train_slice_labels:
        estimator.check_takes_slice_labels()
    dataset, joined = training_dataset(estimator, bags, with_split_file(joined, splits))
    if train_slice_labels:
        dataset, note = with_training_slice_labels(dataset, train_slice_labels, bags, joined)
        joined = joined.with_notes(note)
    with estimator.fitting(dataset):
        held_out, notes = _held_out(estimator, dataset), [*joined.notes, *estimator.notes_]
        notes = list(map(dataset.nouns.worded, notes))
        training = Training(estimator, dataset, joined.names, held_out, notes, report)
        if is_first_process():
            with destination.staged() as stage:
                estimator.save(stage / path.name)
                _write_report(stage / report.name, training, len(joined.unlabelled))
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


def _class_counts(data: Dataset) -> dict[str, int]:
    """By names that can follow a count: "36 tumour", "36 positive" or "36 of class 2"."""
    encoder = data.label_encoder
    labels = {"negative": encoder.negative, "positive": encoder.positive}
    words = {name: v for name, v in labels.items() if isinstance(v, str) and not v.isdigit()}
    return {
        words.get(name, f"of class {name}" if name.isdigit() else name): count
        for name, count in data.class_counts.items()
    }


def _write_report(path: Path, training: Training, unlabelled: int) -> None:
    from bagwise.reports.training import TrainingSummary, write_training_report

    model, data, task = training.model, training.data, training.data.task
    summary = TrainingSummary(
        model=model.name,
        task=task.name if task else None,
        noun="slide" if data.nouns.scan == "slide" else "scan",
        settings=model.state()["settings"] | (task.readable_settings() if task else {}),
        versions=model.versions_,
        classes=dict(sorted(_class_counts(data).items())),
        patients=data.n_patients,
        excluded={"that were refused": len(data.refused), "without a label": unlabelled},
        refused=data.refused,
        notes=training.notes,
        history=model.history_,
        held_out=training.held_out,
        held_out_classes=data.label_encoder.class_names,
        calibrated=model.calibrator_.is_calibrated,
        threshold=model.threshold_ if data.label_encoder.has_threshold else None,
    )
    write_training_report(path, summary)
