"""`bagwise predict`: a probability, an uncertainty and slice scores for each scan."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import joblib

from bagwise.errors import BagwiseError, import_extra
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.registry import load_model
from bagwise.reports.page import counted
from bagwise.reports.prediction import WorkItem, write_prediction_report
from bagwise.utils.files import PathLike, write_atomically
from bagwise.utils.parallel import cluster, parallel_map
from bagwise.version import __version__
from bagwise.workflows.answers import Answer, ModelFacts
from bagwise.workflows.data import read_data
from bagwise.workflows.destination import refuse_to_overwrite
from bagwise.workflows.journal import JOURNAL, Journal, open_journal
from bagwise.workflows.options import Reading
from bagwise.workflows.predictor import SCAN_FILES, Job, Predictor
from bagwise.workflows.results import REPORT, RESULTS, Run, write_run

_VALUES_A_BATCH = 4_000_000
_PARTIAL = re.compile(r"(.*/|)\.(.+)\.[0-9a-f]{8}\.partial")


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
    refuse_to_overwrite(folder, [*RESULTS, JOURNAL], inputs)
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
        waiting = [job for job in jobs if not _is_done(journal.answer(job.key), folder, dicom)]
        with cluster(scheduler):
            for outcome in parallel_map(
                predictor, list(_batches(waiting)), "Predicting", ordered=False
            ):
                for name, content in outcome.files.items():
                    write_atomically(folder / name, content)
                journal.add(outcome.entries)
        answers = {
            answer.id: dataclasses.replace(answer, **vars(job.identity))
            for job in jobs
            if (answer := journal.answer(job.key))
        }
        run = Run(folder, facts, answers)
        notes = [*bags.notes, *_remarks(run)]
        write_run(run, journal)
        _write_report(run, journal, [*notes, *facts.notes])
        _sweep(folder, journal, {job.key for job in jobs})
    return Prediction(run, len(jobs) - len(waiting), notes)


def reading_for(reading: Reading | None, model: BagClassifier) -> Reading:
    """Pictures show the window of the model's training pictures, unless the user names one."""
    reading = reading or Reading()
    window = reading.image_window or getattr(model.task_, "image_window", None)
    masks = reading.masks and Path(reading.masks).absolute()
    return dataclasses.replace(reading, image_window=window and str(window), masks=masks)


def _is_done(answer: Answer | None, folder: Path, dicom: bool) -> bool:
    """A refused scan is tried again, since the cause may have passed."""
    if answer is None or answer.status == "refused" or (dicom and not answer.exported):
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


def _write_report(run: Run, journal: Journal, notes: Sequence[str]) -> None:
    items = [
        WorkItem(
            id=scan.id,
            status=scan.status,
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
        run.folder / REPORT,
        items,
        model=run.model.name,
        task=run.model.task,
        threshold=None if run.model.kind == "multiclass" else run.model.thresholds[0],
        notes=notes,
        scores_of=lambda scan: journal.scores(run.scans[scan].key).slice_scores(),
    )


def _sweep(folder: Path, journal: Journal, keys: set[str]) -> None:
    """Remove what earlier runs left of other scans or models, and what kills left unfinished."""
    journal.keep_only(keys)
    for pattern in (".*.partial", "pictures/*", "dicom/*"):
        for path in folder.glob(pattern):
            name = path.relative_to(folder).as_posix()
            if unfinished := _PARTIAL.fullmatch(name):
                name = unfinished[1] + unfinished[2]
            of_scan = SCAN_FILES.fullmatch(name)
            stale = of_scan and (of_scan[1] or of_scan[2]) not in keys
            if stale or (unfinished and (of_scan or name in RESULTS)):
                with suppress(OSError):
                    path.unlink()
