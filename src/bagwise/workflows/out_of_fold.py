"""A comparison's answers, written as `predict` writes them, so that `evaluate` reads them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bagwise.experiments.comparison import ModelComparison, ModelResult
from bagwise.experiments.cross_validation import OutOfFold
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.io.tables.writing import write_csv
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.workflows.destination import Destination
from bagwise.workflows.results.folder import Results, results_destination, write_results
from bagwise.workflows.results.tables import PREDICTIONS
from bagwise.workflows.study import Study

FOLDER, ALL_ANSWERS = "predictions", "out_of_fold.csv"


def check_earlier_answers(folder: Path) -> None:
    """Refuse now what `write_answers` would refuse."""
    for place in (folder / FOLDER).rglob("repeat-*/"):
        results_destination(place)
    for table in (folder / FOLDER).rglob(LINK_TABLE):
        Destination(table.parent, "compare", [LINK_TABLE])


def write_answers(
    folder: Path, stage: Path, contests: Sequence[ModelComparison], study: Study
) -> None:
    """A folder for each model and repeat, and in `stage` what they share."""
    rows: list[list[object]] = []
    for contest in contests:
        cohort, bags = study.scored[contest.name]
        refused, home = cohort.refused, Path(FOLDER, _plain(contest.name))
        write_link_table(stage / home / LINK_TABLE, [study.identities[bag] for bag in bags])
        names = _folder_names([result.label for result in contest.results])
        for result, name in zip(contest.results, names, strict=True):
            for number, repeat in enumerate(result.repeats, start=1):
                place = folder / home / name / f"repeat-{number}"
                run = _write_repeat(place, result, repeat, study, refused)
                rows += _rows(run, repeat, [result.label, contest.name, number])
    header = ["model", "test", "repeat", "fold", "scan", "label"]
    write_csv(stage / ALL_ANSWERS, [*header, "probability", "uncertainty", "prediction"], rows)


def _write_repeat(
    folder: Path, result: ModelResult, repeat: OutOfFold, study: Study, refused: Mapping[str, str]
) -> Results:
    scans, predictions, by_patient = {}, {}, study.by_patient
    for bag, group, prediction in zip(repeat.bags, repeat.groups, repeat.answers, strict=True):
        identity, scan = study.identities[bag], study.data.scans[bag] if study.data.scans else None
        predictions[identity.id] = prediction
        scans[identity.id] = replace(
            ScanResult.of(identity.id, identity.id, prediction, scan),
            identifiers=identity.identifiers,
            patient=str(group) if by_patient else None,
        )
    for id_, reason in refused.items():
        scans[id_] = ScanResult.refusal(id_, id_, reason)
    run = Results(folder, _facts(result, repeat), scans)
    with results_destination(folder).staged(last=PREDICTIONS) as stage:
        write_results(
            stage, run, lambda scan: predictions[scan.id], link_table=f"../../{LINK_TABLE}"
        )
    return run


def _facts(result: ModelResult, repeat: OutOfFold) -> ModelInfo:
    model, first, outputs = result.candidate.model, result.run_results[0], repeat.label_encoder
    are_equal = all(outcome.thresholds == first.thresholds for outcome in result.run_results)
    return ModelInfo(
        name=result.label,
        task=model.task,
        settings=result.candidate.all_settings,
        versions=first.versions,
        run_versions=first.versions,
        label_encoder=outputs,
        thresholds=first.thresholds if are_equal else [],
        notes=[],
    )


def _rows(run: Results, repeat: OutOfFold, lead: list[object]) -> Iterator[list[object]]:
    encoder = repeat.label_encoder
    names = (0, 1) if encoder.has_threshold else encoder.classes
    labels = [None if np.isnan(number) else names[int(number)] for number in repeat.y_true]
    for fold, label, scan in zip(repeat.folds.tolist(), labels, run.scans.values(), strict=False):
        yield [*lead, fold, scan.id, label, scan.probability, scan.uncertainty, scan.prediction]


def _folder_names(labels: Sequence[str]) -> list[str]:
    """Numbered, if they would not differ otherwise."""
    names = [_plain(label) for label in labels]
    if len(set(names)) == len(names):
        return names
    return [f"{number}-{name}" for number, name in enumerate(names, start=1)]


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower())[:100].strip("-.")
