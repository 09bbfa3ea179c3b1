"""A comparison's predictions, written as `predict` writes them, so that `evaluate` reads them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from bagwise.data.dataset import Dataset
from bagwise.experiments.comparison import ModelComparison, ModelResult
from bagwise.experiments.cross_validation import OutOfFold
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.io.tables.writing import write_csv
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.utils.files import PathLike
from bagwise.workflows.destination import Destination
from bagwise.workflows.options import Reading
from bagwise.workflows.results.data_path import write_data_path
from bagwise.workflows.results.folder import Results, results_destination, write_results
from bagwise.workflows.results.tables import PREDICTIONS

FOLDER, TABLE = "predictions", "out_of_fold.csv"


def check_destination(folder: Path) -> None:
    """Refuse now what `write_predictions` would refuse."""
    for place in _repeat_folders(folder):
        results_destination(place)
    for table in (folder / FOLDER).rglob(LINK_TABLE):
        Destination(table.parent, "compare", [LINK_TABLE])


def write_predictions(
    folder: Path,
    stage: Path,
    test_sets: Sequence[ModelComparison],
    data: Dataset,
    cohorts: Mapping[str, tuple[JoinedLabels, np.ndarray]],
    scan_paths: Mapping[str, PathLike],
    reading: Reading | None,
) -> None:
    """A results folder for each model and repeat, and in `stage` what they share.

    Args:
        scan_paths: Where each test set's scans are, by its name.
    """
    rows: list[list[object]] = []
    homes, places = set(), set()
    for test_set in test_sets:
        (cohort, bags), home = cohorts[test_set.name], Path(FOLDER, _plain(test_set.name))
        homes.add(folder / home)
        write_link_table(stage / home / LINK_TABLE, cohort.identities)
        names = _folder_names([result.label for result in test_set.results])
        for result, name in zip(test_set.results, names, strict=True):
            for number, repeat in enumerate(result.repeats, start=1):
                for suffix, part in _parts(repeat).items():
                    places.add(place := folder / home / name / f"repeat-{number}{suffix}")
                    tested = cohort.take(np.searchsorted(bags, part.bags))
                    info = replace(_info(result), of_tiles=data.nouns.scan == "slide")
                    results = Results(place, info, _scans(part, data, tested))
                    _write(results, part, tested, scan_paths[test_set.name], reading)
                    rows += _rows(results, part, [result.label, test_set.name, number])
    header = ["model", "test", "repeat", "fold", "scan", "label"]
    write_csv(stage / TABLE, [*header, "probability", "uncertainty", "prediction"], rows)
    _remove_others(folder, homes, places)


def _parts(repeat: OutOfFold) -> dict[str, OutOfFold]:
    """A results folder has one row per scan, so splits that overlap each get their own."""
    if len(set(repeat.bags)) == len(repeat.bags):
        return {"": repeat}
    return {f"-split-{fold}": repeat.take(repeat.folds == fold) for fold in np.unique(repeat.folds)}


def _scans(repeat: OutOfFold, data: Dataset, cohort: JoinedLabels) -> dict[str, ScanResult]:
    """A repeat predicts each of the cohort's scans, in its order."""
    scans = {}
    for identity, bag, prediction in zip(
        cohort.identities, repeat.bags, repeat.answers, strict=True
    ):
        scan = data.scans[bag] if data.scans else None
        scans[identity.id] = replace(
            ScanResult.of(identity.id, identity.id, prediction, scan),
            identifiers=identity.identifiers,
            patient=str(data.groups[bag]) if data.has_patients else None,
        )
    return scans | {id_: ScanResult.refusal(id_, id_, why) for id_, why in cohort.refused.items()}


def _write(
    results: Results,
    repeat: OutOfFold,
    cohort: JoinedLabels,
    data: PathLike,
    reading: Reading | None,
) -> None:
    by_id = dict(zip(cohort.ids, repeat.answers, strict=True))
    with results_destination(results.folder).staged(last=PREDICTIONS) as stage:
        write_results(stage, results, lambda scan: by_id[scan.id], link_table=f"../../{LINK_TABLE}")
        if results.model.task:
            write_data_path(stage, data, reading)


def _remove_others(folder: Path, homes: Collection[Path], places: Collection[Path]) -> None:
    """An earlier comparison's results would not fit the new link table. Users' files stay."""
    for place in set(_repeat_folders(folder)) - set(places):
        results_destination(place).clear()
    for table in list((folder / FOLDER).rglob(LINK_TABLE)):
        if table.parent not in homes:
            Destination(table.parent, "compare", [LINK_TABLE]).discard(LINK_TABLE)
    for place in sorted((folder / FOLDER).rglob("*/"), reverse=True):
        with suppress(OSError):
            place.rmdir()


def _repeat_folders(folder: Path) -> list[Path]:
    return list((folder / FOLDER).rglob("repeat-*/"))


def _info(result: ModelResult) -> ModelInfo:
    first = result.run_results[0]
    are_equal = all(run.thresholds == first.thresholds for run in result.run_results)
    return ModelInfo(
        name=result.label,
        task=result.candidate.model.task,
        label_encoder=result.repeats[0].label_encoder,
        thresholds=first.thresholds if are_equal else [],
        settings=result.candidate.all_settings,
        versions=first.versions,
        run_versions=first.versions,
    )


def _rows(results: Results, repeat: OutOfFold, lead: list[object]) -> Iterator[list[object]]:
    encoder = repeat.label_encoder
    names = (0, 1) if encoder.has_threshold else encoder.classes
    labels = [None if np.isnan(number) else names[int(number)] for number in repeat.y_true]
    for fold, label, scan in zip(
        repeat.folds.tolist(), labels, results.scans.values(), strict=False
    ):
        yield [*lead, fold, scan.id, label, scan.probability, scan.uncertainty, scan.prediction]


def _folder_names(labels: Sequence[str]) -> list[str]:
    """Numbered, if they would not differ otherwise."""
    names = [_plain(label) for label in labels]
    if len(set(names)) == len(names):
        return names
    return [f"{number}-{name}" for number, name in enumerate(names, start=1)]


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower())[:100].strip("-.")
