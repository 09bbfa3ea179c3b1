"""`bagwise predict`: a probability, an uncertainty and slice scores for each scan."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import joblib

from bagwise.errors import BagwiseError, import_extra
from bagwise.io.link_table import LINK_TABLE, write_link_table
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.reports.page import counted
from bagwise.reports.prediction import WorkItem, write_prediction_report
from bagwise.utils.files import PathLike, remove_abandoned
from bagwise.utils.parallel import cluster, parallel_map
from bagwise.version import __version__
from bagwise.workflows.answers import Answer, ModelFacts
from bagwise.workflows.data import read_data
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.journal import Journal, open_journal
from bagwise.workflows.options import Reading
from bagwise.workflows.predictor import Job, Predictor
from bagwise.workflows.results import PREDICTIONS, Run, read_run, results_destination, write_run

_VALUES_A_BATCH = 4_000_000
_REASONS_SHOWN = 5
_SUBFOLDERS = ("pictures", "dicom")


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`resumed` counts the scans whose results an earlier run had left in the folder."""

    run: Run
    resumed: int
    notes: Sequence[str]


def predict(
    model: BagClassifier | PathLike,
    data: PathLike,
    output: PathLike,
    *,
    reading: Reading | None = None,
    pictures: bool = True,
    dicom: bool = False,
    scheduler: str | None = None,
) -> Prediction:
    """Write the tables and the report into `output`, going on from any earlier run there.

    Args:
        model: A fitted model, a model file, or `"starter"`.
        pictures: Whether the report shows the slices.
        dicom: Whether to write DICOM objects for the PACS too.
        scheduler: The address of a Dask cluster that sees `data` under the same path.
    """
    folder = Path(output)
    inputs = [data] if isinstance(model, BagClassifier) else [data, model]
    destination = results_destination(folder, inputs=inputs, subfolders=_SUBFOLDERS)
    if dicom:
        import_extra("highdicom", extra="dicom")
    fitted = model if isinstance(model, BagClassifier) else load_model(model)
    recipe = joblib.hash([__version__, fitted.state(), pictures], hash_name="sha1")
    facts = ModelFacts.of(fitted)
    # A cluster's workers have working folders of their own.
    source = Path(data).absolute() if scheduler else data
    bags = read_data(source, task=facts.task, reading=reading_for(reading, fitted))
    bags = bags.with_features(fitted.feature_names_, data)
    if dicom and not bags.are_scans:
        raise BagwiseError("Feature bags have no study to add DICOM objects to. Leave out --dicom.")
    predictor = Predictor(model=fitted, recipe=recipe, pictures=pictures, dicom=dicom)
    jobs = [predictor.job(*pair) for pair in zip(bags.identities, bags.bags, strict=True)]

    with open_journal(folder) as journal:
        known = {job.key: journal.answer(job.key) for job in jobs}
        waiting = [job for job in jobs if not _is_done(known[job.key], folder, dicom)]
        with cluster(scheduler):
            for outcome in parallel_map(
                predictor, list(_batches(waiting)), "Predicting", ordered=False
            ):
                for name, content in outcome.files.items():
                    destination.write(name, content)
                journal.add(entry for entry in outcome.entries if entry.scores)
                known |= {entry.answer.key: entry.answer for entry in outcome.entries}
        answers = {
            answer.id: dataclasses.replace(answer, **vars(job.identity))
            for job in jobs
            if (answer := known[job.key])
        }
        run = Run(folder, facts, answers)
        _keep_finished_run(run)
        notes = [*bags.notes, *_remarks(run)]
        with destination.staged(last=PREDICTIONS) as stage:
            write_run(stage, run, journal)
            write_link_table(stage / LINK_TABLE, bags.identities)
            _write_report(stage / REPORT, run, journal, [*notes, *facts.notes])
        _sweep(destination, journal, set(known))
    return Prediction(run, len(jobs) - len(waiting), notes)


def _keep_finished_run(run: Run) -> None:
    """A run that scored nothing, as after a slip in `--series`, replaces no results."""
    if len(run.refused) < len(run.scans):
        return
    earlier = read_run(run.folder / PREDICTIONS)
    if earlier and len(earlier.refused) < len(earlier.scans):
        reasons = [f"{scan}: {reason}" for scan, reason in run.refused.items()]
        headline = f"No scan could be scored, so the results in {run.folder} stay as they were."
        raise BagwiseError("\n".join([headline, *reasons[:_REASONS_SHOWN]]))


def reading_for(reading: Reading | None, model: BagClassifier) -> Reading:
    """Pictures show the window of the model's training pictures, unless the user names one."""
    reading = reading or Reading()
    window = reading.image_window or getattr(model.task_, "image_window", None)
    masks = reading.masks and Path(reading.masks).absolute()
    return dataclasses.replace(reading, image_window=window and str(window), masks=masks)


def _is_done(answer: Answer | None, folder: Path, dicom: bool) -> bool:
    """A refused scan is not in the journal. It is tried again, since the cause may have passed."""
    if answer is None or (dicom and not answer.exported):
        return False
    return all((folder / name).is_file() for name in answer.files if dicom or name == answer.view)


def _batches(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    batch, values = [], 0
    for job in jobs:
        batch.append(job)
        values += _VALUES_A_BATCH if isinstance(job.bag, Scan) else job.bag.size
        if values >= _VALUES_A_BATCH or job is jobs[-1]:
            yield batch
            batch, values = [], 0


def _remarks(run: Run) -> Iterator[str]:
    scans = run.scans.values()
    if seen := sum(scan.seen_in_training for scan in scans):
        yield (
            f"Seen in training: {seen:,} of {len(scans):,}. "
            "Such results say nothing about how well the model does on new data."
        )
    exported = [scan for scan in scans if scan.exported]
    if lacking := sum(not any(name.endswith(".dcm") for name in s.files) for s in exported):
        yield f"{counted(lacking, 'scan')} got no DICOM objects: the note on each says why."


def _write_report(path: Path, run: Run, journal: Journal, notes: Sequence[str]) -> None:
    items = [
        WorkItem(
            id=scan.id,
            verdict=scan.verdict,
            result=scan.result,
            probability=scan.probability,
            uncertainty=scan.uncertainty,
            note=scan.note,
            slices=scan.slices,
            top_slices=scan.top_slices,
            probabilities=scan.probabilities_of(run.model.classes),
            view=scan.view,
        )
        for scan in run.scans.values()
    ]
    write_prediction_report(
        path,
        items,
        folder=run.folder,
        model=run.model.name,
        task=run.model.task,
        threshold=None if run.model.kind == "multiclass" else run.model.thresholds[0],
        notes=notes,
        scores_of=lambda scan: journal.scores(run.scans[scan].key).slice_scores(),
    )


def _sweep(destination: Destination, journal: Journal, keys: set[str]) -> None:
    """Remove what earlier runs left of other scans or models, and what kills left unfinished."""
    journal.keep_only(keys)
    # The journal's lock shows that no other run is writing here.
    remove_abandoned(destination.folder, "predict.", seconds=0)
    for name in _SUBFOLDERS:
        remove_abandoned(destination.folder / name, seconds=0)
        for path in destination.folder.glob(f"{name}/*"):
            if keys.isdisjoint(path.stem.split("_")):
                destination.discard(f"{name}/{path.name}")
