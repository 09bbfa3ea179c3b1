"""`bagwise calibrate`: fit a finished model's probabilities and threshold to local scans."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bagwise.data.labels import targets_for
from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.yes_no import label_meaning
from bagwise.io.tables.table import heading_key
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.models.prediction import Prediction, Predictions
from bagwise.models.recalibration import CalibrationGoal, Recalibration, recalibrate
from bagwise.models.registry import ModelName
from bagwise.reports.calibration import LocalCalibration, write_calibration_report
from bagwise.stats.assessment import Assessment, score
from bagwise.tasks.base import Task
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import parallel_map
from bagwise.utils.text import counted, some_of
from bagwise.workflows.inputs.data import (
    ScansOrBags,
    assumed_window_notes,
    identities_of,
    reading_for,
)
from bagwise.workflows.inputs.held_out import calibration_split, training_side
from bagwise.workflows.inputs.model_columns import columns_for_model
from bagwise.workflows.inputs.sheets import read_labelled
from bagwise.workflows.inputs.training_data import usable_labels
from bagwise.workflows.inputs.wording import with_worded_errors
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.results.predictor import Predictor
from bagwise.workflows.train import model_destination


@with_worded_errors
def calibrate(
    model: BagClassifier | PathLike,
    data: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    target_sensitivity: float | None = None,
    threshold: float | None = None,
    prevalence: float | None = None,
    model_class: ModelName | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
) -> LocalCalibration:
    """Write a calibrated copy of a model to `output`, and its report to `output` + `.html`.

    Args:
        model: A fitted model, a model file, or `"starter"`. It stays as it is.
        labels: The sheet. Feature bags may hold their own labels.
        target_sensitivity, threshold, prevalence: As for `BagClassifier.recalibrated`.
        model_class: As for `load_model`.

    Example:
        >>> done = calibrate("starter", "export", "local.bagwise", labels="labels.csv")
        >>> print(done.model.threshold_, done.sensitivity)
    """
    path, source = Path(output), None if isinstance(model, BagClassifier) else model
    destination = model_destination(path, inputs=[source, data, labels])
    fitted = model if isinstance(model, BagClassifier) else load_model(model, model_class)
    goal = CalibrationGoal(
        target_sensitivity=target_sensitivity, threshold=threshold, prevalence=prevalence
    )
    goal.check(fitted, labelled=True)
    bags, joined, notes = _read(fitted, data, labels, reading, columns or Columns())
    goal.check(fitted, labelled=joined is not None)
    if joined is None:
        targets, identities = None, identities_of(bags)
        predictions, refused = _predict(fitted, bags, list(range(len(bags))))
        patients: Any = [identities[bag].patient for bag in predictions]
    else:
        _targets(fitted, joined)  # Labels that do not fit are refused before the long work.
        predictions, refused = _predict(fitted, bags, joined.bags.tolist())
        joined = _calibration_rows(joined.without(refused), predictions)
        predictions = {bag: predictions[bag] for bag in joined.bags.tolist()}
        targets, refused, notes = (
            _targets(fitted, joined),
            dict(joined.refused),
            notes + joined.notes,
        )
        patients = [None] * len(predictions) if joined.groups is None else joined.groups
    fit = recalibrate(fitted, Predictions(predictions.values()), targets, patients, goal)
    before, after = (_assessed(fit, targets, some, goal) for some in (fit.before, fit.after))
    result = LocalCalibration(
        model=fit.model,
        scans=len(fit.used),
        label_names=joined.names if joined else (),
        sensitivity=fit.sensitivity,
        old_threshold=fitted.threshold_,
        before=before,
        after=after,
        called_positive=(int(fit.before.positive.sum()), int(fit.after.positive.sum())),
        refused=refused,
        notes=[*notes, *fit.notes],
        report=Path(f"{path}.html"),
    )
    with destination.staged() as stage:
        fit.model.save(stage / path.name)
        write_calibration_report(stage / result.report.name, result)
    return result


def _read(
    model: BagClassifier,
    data: PathLike,
    sheet: PathLike | None,
    reading: Reading | None,
    columns: Columns,
) -> tuple[ScansOrBags, JoinedLabels | None, list[str]]:
    task, encoder = model.task_.name if model.task_ else None, model.label_encoder_
    options: Any = {"reading": reading_for(reading, model), "features": model.feature_names_}
    read = cache(lambda columns: read_labelled(data, sheet, task=task, columns=columns, **options))
    columns = columns_for_model(columns, encoder, encoder.output_names, sheet, lambda c: read(c)[1])
    bags, joined, notes = read(columns)
    if task is None and not isinstance(bags, FeatureBags):
        model.preprocess(bags[0])  # Says that the model cannot read scans.
    notes = notes + assumed_window_notes(bags, reading)
    return bags, joined and usable_labels(bags, joined, task), notes


def _predict(
    model: BagClassifier, bags: ScansOrBags, chosen: list[int]
) -> tuple[dict[int, Prediction], dict[str, str]]:
    """The predictions by position in DATA, and the reason for each scan that was refused."""
    if isinstance(bags, FeatureBags):
        every = bags.lazy
        return dict(zip(chosen, model.explain_all(every[bag] for bag in chosen), strict=True)), {}
    scans = [bags[bag] for bag in chosen]
    scored = list(parallel_map(Predictor(model, pictures=False).score, scans, "Predicting"))
    predictions = {bag: one for bag, (_, one, _) in zip(chosen, scored, strict=True) if one}
    refused = {result.id: result.note for result, one, _ in scored if one is None}
    if not predictions:
        reasons = some_of([f"{id_}: {why}" for id_, why in refused.items()], "\n")
        raise BagwiseError(f"Every scan was refused.\n{reasons}")
    return predictions, refused


def _calibration_rows(labels: JoinedLabels, predictions: dict[int, Prediction]) -> JoinedLabels:
    """Less the sheet's test rows, and the scans that share a patient or their content with one."""
    if (split := calibration_split(labels)) is None or not len(split.test):
        return labels
    # Nothing is trained here, so training and validation rows may share a patient.
    split = replace(split, validation=split.validation[:0])
    kept = training_side(labels, split, {bag: one.digest for bag, one in predictions.items()})
    left_out = counted(len(labels.bags) - len(kept.bags), "scan")
    note = f"Calibration left out {left_out} that the column {split.column!r} keeps for testing."
    return replace(kept, notes=[*labels.notes, note])


def _targets(model: BagClassifier, labels: JoinedLabels) -> np.ndarray:
    """The sheet's labels as the model's outputs."""
    encoder, y = model.label_encoder_, labels.y
    outputs = {
        heading_key(name): name
        for name in encoder.label_thresholds(model.calibrator_.thresholds.tolist())
    }
    names = [outputs.get(heading_key(heading), heading) for heading in labels.names]
    if isinstance(y, pd.DataFrame):
        if not outputs:
            raise BagwiseError("This model has one label, so name one column with --label-column.")
        y = y.set_axis(names, axis=1)
    elif (positive := labels.pos_label) is not None and (encoder.has_threshold or positive == 1):
        y = _as_findings(model, np.array([value == positive for value in y.tolist()]), positive)
        if names[0] in outputs.values():
            y = pd.DataFrame({names[0]: y})
    return targets_for(encoder, y, (model.task_ or Task).names_any)


def _as_findings(model: BagClassifier, is_positive: np.ndarray, positive: object) -> np.ndarray:
    encoder = model.label_encoder_
    if encoder.positive is None:
        return is_positive
    if label_meaning(positive) == label_meaning(encoder.negative):
        raise BagwiseError(
            f"The model's probability is of not being {encoder.negative!r}, so that cannot be the "
            "positive class. Leave out --positive."
        )
    return np.array([encoder.negative, encoder.positive])[is_positive * 1]


def _assessed(
    fit: Recalibration, targets: np.ndarray | None, predictions: Predictions, goal: CalibrationGoal
) -> Assessment | None:
    """Of the classes if the labels give them, and else of any finding."""
    if targets is None:
        return None
    encoder, known = fit.model.label_encoder_, targets[fit.used]
    if not encoder.has_threshold and not np.isnan(known[:, 1:]).any():
        return score(
            encoder.y_true(known), predictions.y_score, predictions.y_pred, groups=fit.patients
        )
    if np.isnan(known[:, 0]).all():
        return None
    called = [
        np.nan if p.verdict == "indeterminate" else p.verdict == "positive" for p in predictions
    ]
    return score(
        known[:, 0],
        predictions.probability,
        called,
        groups=fit.patients,
        prevalence=goal.prevalence,
    )
