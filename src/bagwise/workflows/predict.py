"""`bagwise predict`: a probability, an uncertainty and slice scores for each scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bagwise.errors import BagwiseError
from bagwise.io.features import FeatureBags
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.models.prediction import Prediction
from bagwise.models.registry import ModelName
from bagwise.reports.geojson import geojson_names, tiles_geojson
from bagwise.reports.prediction import write_prediction_report
from bagwise.reports.results import ScanResult
from bagwise.utils.files import PathLike, remove_abandoned, write_atomically
from bagwise.utils.parallel import cluster, parallel_map
from bagwise.utils.progress import track
from bagwise.utils.text import counted
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.inputs.data import assumed_window_notes, read_data, reading_for
from bagwise.workflows.inputs.wording import with_worded_errors
from bagwise.workflows.options import Reading
from bagwise.workflows.results.data_path import write_data_path
from bagwise.workflows.results.folder import (
    Results,
    read_results,
    results_destination,
    write_results,
)
from bagwise.workflows.results.journal import Journal, open_journal
from bagwise.workflows.results.predictor import SUBFOLDERS, Job, Predictor, batches
from bagwise.workflows.results.tables import PREDICTIONS

if TYPE_CHECKING:
    import pandas as pd

GEOJSON = "geojson"
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class PredictSummary:
    """What `predict` did.

    Attributes:
        run: The results. `run.scans` has each scan's by its ID.
        resumed: How many of them an earlier call had left in the folder.
    """

    run: Results
    resumed: int
    notes: Sequence[str]

    def to_frame(self) -> "pd.DataFrame":
        """The table of `predictions.csv`."""
        return self.run.to_frame()


@with_worded_errors
def predict(
    model: BagClassifier | PathLike,
    data: PathLike,
    output: PathLike,
    *,
    reading: Reading | None = None,
    pictures: bool = True,
    dicom: bool = False,
    segment: bool = False,
    scheduler: str | None = None,
    model_class: ModelName | None = None,
) -> PredictSummary:
    """Write the tables and the report into `output`, going on from any earlier run there.

    Args:
        model: A fitted model, a model file, or `"starter"`.
        pictures: Whether the report shows the slices.
        dicom: Whether to write DICOM objects for the PACS too.
        segment: Whether to outline each bleed, and give its side, volume and likeliest subtype.
        scheduler: The address of a Dask cluster that sees `data` under the same path.

    Example:
        >>> predict("starter", "export", "results").run.scans["study-001"]
        ScanResult('study-001', positive, probability=0.981, top_slices=[19, 18, 20])
    """
    inputs = [data] if isinstance(model, BagClassifier) else [data, model]
    destination = results_destination(output, inputs=inputs, subfolders=[*SUBFOLDERS, GEOJSON])
    fitted = model if isinstance(model, BagClassifier) else load_model(model, model_class)
    predictor = Predictor(fitted, pictures=pictures, dicom=dicom, segment=segment)
    # A cluster's workers have working folders of their own.
    source = Path(data).absolute() if scheduler else data
    bags, notes = read_data(
        source,
        task=predictor.info.task,
        reading=reading_for(reading, fitted),
        features=fitted.feature_names_,
    )
    notes += assumed_window_notes(bags, reading)
    if dicom and isinstance(bags, FeatureBags):
        raise BagwiseError("Feature bags have no study to add DICOM objects to. Leave out --dicom.")
    jobs = predictor.jobs(bags)

    with open_journal(destination.folder) as journal:
        by_key = _finished(jobs, journal, destination.folder, dicom)
        resumed, waiting = len(by_key), [job for job in jobs if job.key not in by_key]
        with cluster(scheduler):
            by_key |= _score(waiting, predictor, journal, destination)
        scans = {job.identity.id: replace(by_key[job.key], **vars(job.identity)) for job in jobs}
        of_tiles = isinstance(bags, FeatureBags) and bags.are_tiles
        results = Results(destination.folder, replace(predictor.info, of_tiles=of_tiles), scans)
        _keep_earlier_results(results)
        notes = list(map(results.model.nouns.worded, [*notes, *_remarks(results)]))
        with destination.staged(last=PREDICTIONS) as stage:
            _write(stage, results, notes, journal)
            drawn = {path.name for path in stage.glob(f"{GEOJSON}/*")}
            if predictor.info.task:
                write_data_path(stage, data, reading_for(reading, fitted))
        _sweep(destination, journal, set(by_key))
        for path in destination.folder.glob(f"{GEOJSON}/*"):
            if path.name not in drawn:
                destination.discard(f"{GEOJSON}/{path.name}")
    return PredictSummary(results, resumed, notes)


def _finished(
    jobs: Sequence[Job], journal: Journal, folder: Path, dicom: bool
) -> dict[str, ScanResult]:
    """A refused scan is not in the journal. It is tried again, since the cause may have passed."""

    def is_whole(scan: ScanResult) -> bool:
        needed = (name for name in scan.files if dicom or not name.endswith(".dcm"))
        return (scan.exported or not dicom) and all((folder / name).is_file() for name in needed)

    saved = (journal.result(job.key) for job in jobs)
    return {scan.key: scan for scan in saved if scan and is_whole(scan)}


def _score(
    jobs: Sequence[Job], predictor: Predictor, journal: Journal, destination: Destination
) -> dict[str, ScanResult]:
    """Each scan's files and prediction are saved as soon as they are known."""
    by_key = {}
    for batch in parallel_map(predictor.score_batch, [*batches(jobs)], "Predicting", ordered=False):
        for result, _, files in batch:
            by_key[result.key] = result
            for name, content in files.items():
                destination.write(name, content)
        journal.add((result, prediction) for result, prediction, _ in batch if prediction)
    return by_key


def _keep_earlier_results(results: Results) -> None:
    """A run that scored nothing, as after a slip in `--series`, replaces no results."""
    if len(results.refused) < len(results.scans):
        return
    earlier = read_results(results.folder)
    if earlier and len(earlier.refused) < len(earlier.scans):
        reasons = [f"{scan}: {reason}" for scan, reason in results.refused.items()]
        headline = f"No scan could be scored, so the results in {results.folder} stay as they were."
        raise BagwiseError("\n".join([headline, *reasons[:_REASONS_SHOWN]]))


def _remarks(results: Results) -> Iterator[str]:
    scans = results.scans.values()
    if seen := sum(scan.seen_in_training for scan in scans):
        yield (
            f"Seen in training: {seen:,} of {len(scans):,}. "
            "Such results say nothing about how well the model does on new data."
        )
    exported = [scan for scan in scans if scan.exported]
    if lacking := sum(not any(name.endswith(".dcm") for name in s.files) for s in exported):
        yield f"{counted(lacking, 'scan')} got no DICOM objects: the note on each says why."


def _write(stage: Path, results: Results, notes: Sequence[str], journal: Journal) -> None:
    scans, model = list(results.scans.values()), results.model

    def prediction_of(scan: ScanResult) -> Prediction:
        return journal.prediction(scan.key, model.label_encoder)

    write_results(stage, results, prediction_of)
    write_link_table(stage / LINK_TABLE, scans)
    if model.nouns.scan == "slide":
        for scan, name in track(_geojson_files(results), "Writing GeoJSON"):
            if (prediction := prediction_of(scan)).tiles:
                write_atomically(stage / GEOJSON / name, tiles_geojson(prediction))
    write_prediction_report(
        stage / REPORT,
        scans,
        model,
        folder=results.folder,
        notes=[*notes, *map(model.nouns.worded, model.notes)],
        scores_of=lambda scan: prediction_of(results.scans[scan]).slice_scores,
    )


def _geojson_files(results: Results) -> list[tuple[ScanResult, str]]:
    pairs = zip(results.scans.values(), geojson_names(list(results.scans)), strict=True)
    return [(scan, name) for scan, name in pairs if scan.status != "refused"]


def _sweep(destination: Destination, journal: Journal, keys: set[str]) -> None:
    """Remove what earlier runs left of other scans or models, and what kills left unfinished."""
    journal.keep_only(keys)
    # The journal's lock shows that no other run is writing here.
    remove_abandoned(destination.folder, "predict.", seconds=0)
    for name in SUBFOLDERS:
        remove_abandoned(destination.folder / name, seconds=0)
        for path in destination.folder.glob(f"{name}/*"):
            if keys.isdisjoint(path.stem.split("_")):
                destination.discard(f"{name}/{path.name}")
