"""A results folder to which scans are added one at a time, for as long as they arrive.

`history.jsonl` has a line for every result that was ever added. A result counts once its line is
there, and the line is written last. So after a kill, the scan is unknown and is scored again.
"""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import NoReturn

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import patient_key
from bagwise.io.link_table import LINK_TABLE, add_to_link_table
from bagwise.io.tables.writing import append_csv, guard, unguard, write_csv
from bagwise.models.prediction import Prediction
from bagwise.reports.prediction import write_prediction_report
from bagwise.reports.results import ScanResult
from bagwise.utils.files import PathLike, append_lines, atomic_path, remove_abandoned, writing_to
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.results.folder import HISTORY, RUN, Results, read_results, write_results
from bagwise.workflows.results.journal import open_journal
from bagwise.workflows.results.predictor import SUBFOLDERS, Predictor
from bagwise.workflows.results.tables import (
    BLEED_HEADER,
    BLEEDS,
    INSTANCES,
    PREDICTIONS,
    SLICE_HEADER,
    SLICES,
    ScoreColumns,
    bleed_rows,
    instance_columns,
    prediction_header,
    prediction_row,
    score_rows,
    slice_columns,
)

_TABLES = (SLICES, INSTANCES, BLEEDS, PREDICTIONS)


class GrowingResults:
    """An open results folder. `growing_results` gives it, and threads may share it.

    Attributes:
        scans: Each scan's current result by its ID, in the order in which the scans came.
    """

    def __init__(self, destination: Destination, results: Results) -> None:
        self.folder, self._destination, self._model = results.folder, destination, results.model
        self.scans = dict(results.scans)
        # The tables can be ahead of the history by the scan that a kill interrupted.
        self._listed = {
            unguard(row[0]) for name in _TABLES for row in _rows(self.folder / name, skip=1)
        }
        numbered = [scan for scan in results.scans.values() if scan.patient]
        self._patients = {patient_key(s.identifiers.patient_id): s.patient for s in numbered}
        self._last_patient = max((int(scan.patient or 0) for scan in numbered), default=0)
        self._lock = Lock()

    def key_of(self, scan: str) -> str | None:
        """The key of the current result under this ID. An unchanged scan has the same key."""
        return self.scans[scan].key if scan in self.scans else None

    def add(
        self, result: ScanResult, prediction: Prediction | None, files: Mapping[str, bytes]
    ) -> None:
        """Save what `Predictor.score` gave. It is on disk when this returns.

        A new ID takes the same time in a folder of any size. Under a known ID the tables are
        written again without the earlier rows, and the history says which result was replaced.
        """
        with self._lock, writing_to(self.folder):
            self._require_header()
            for name, content in files.items():
                self._destination.write(name, content)
            add_to_link_table(self.folder / LINK_TABLE, result)
            if is_listed := result.id in self._listed:
                for name in (SLICES, INSTANCES, BLEEDS):
                    _replace_rows(self.folder / name, result.id, [])
            self._listed.add(result.id)
            if prediction is not None:
                _add_scores(self.folder / SLICES, result.id, slice_columns(prediction))
                if result.overlapping or (self.folder / INSTANCES).exists():
                    _add_scores(self.folder / INSTANCES, result.id, instance_columns(prediction))
            if result.bleeds:
                if not (self.folder / BLEEDS).exists():
                    write_csv(self.folder / BLEEDS, BLEED_HEADER, [])
                append_csv(self.folder / BLEEDS, bleed_rows(result))
            rows = [prediction_row(result, self._model)]
            if is_listed:  # In one step, so that a reader never misses the scan.
                _replace_rows(self.folder / PREDICTIONS, result.id, rows)
            else:
                append_csv(self.folder / PREDICTIONS, rows)
            numbered = replace(result, patient=self._number_of(result.patient))
            self._commit(numbered, replaces=self.key_of(result.id))

    def annotate(self, scan: str, note: str) -> None:
        """Give a scan's current result another note. `predictions.csv` is written again."""
        with self._lock, writing_to(self.folder):
            self._require_header()
            result = replace(self.scans[scan], note=note)
            _replace_rows(self.folder / PREDICTIONS, scan, [prediction_row(result, self._model)])
            self._commit(result, replaces=None)

    def discard_files(self, names: Iterable[str]) -> None:
        """Remove what `add` wrote of a result that it could not finish."""
        with self._lock:
            for name in names:
                self._destination.discard(name)

    def write_report(self, notes: Sequence[str] = ()) -> None:
        """Write the worklist of the current results. Its time grows with their number."""
        with self._lock, self._destination.staged() as stage:
            write_prediction_report(
                stage / self._destination.worklist_name(),
                list(self.scans.values()),
                self._model,
                folder=self.folder,
                notes=[*notes, *self._model.notes],
                scores_of=_slice_scores(self.folder / SLICES, self.scans),
                may_inline=False,
            )

    def _commit(self, result: ScanResult, *, replaces: str | None) -> None:
        line = {"scan": result.state() | {"patient": result.patient}, "replaces": replaces}
        append_lines(self.folder / HISTORY, f"{json.dumps(line)}\n".encode())
        self.scans[result.id] = result

    def _require_header(self) -> None:
        path = self.folder / PREDICTIONS
        if next(_rows(path), None) != list(map(guard, prediction_header(self._model))):
            _changed(path)

    def _number_of(self, patient: str | None) -> str | None:
        if patient and patient not in self._patients:
            self._last_patient += 1
            self._patients[patient] = str(self._last_patient)
        return self._patients[patient] if patient else None


@contextmanager
def growing_results(
    folder: PathLike, predictor: Predictor, command: str
) -> Iterator[GrowingResults]:
    """Begin such a folder, or go on with it. No other command can write results there meanwhile.

    Example:
        >>> with growing_results("live", predictor, "listen") as results:
        ...     results.add(*predictor.score(scan))
    """
    folder, earlier = Path(folder), read_results(folder)
    if earlier and earlier.model_key not in (None, predictor.model_key):
        raise BagwiseError(
            f"{folder} holds the results of another model, which must not be mixed with "
            "this one's. Choose a new folder with -o."
        )
    is_new = not (earlier and earlier.model_key)
    if earlier and not is_new and earlier.model.segmented != predictor.info.segmented:
        how = "with" if earlier.model.segmented else "without"
        raise BagwiseError(
            f"{folder} was begun {how} --segment, and its table has the columns for that. "
            f"Go on {how} it, or choose a new folder with -o."
        )
    names = [*_TABLES, RUN, HISTORY, REPORT, LINK_TABLE] if is_new else []
    destination = Destination(folder, command, names, subfolders=SUBFOLDERS)
    with open_journal(folder):  # For its lock.
        if (results := read_results(folder)) is None:
            results = Results(folder, predictor.info, {}, model_key=predictor.model_key)
            with destination.staged(last=RUN) as stage:
                write_results(stage, results, _no_prediction)
        for name in SUBFOLDERS:
            remove_abandoned(folder / name, seconds=0)
        remove_abandoned(folder)
        if predictor.dicom:
            with writing_to(folder):  # The objects name their patients.
                (folder / "dicom").mkdir(mode=0o700, exist_ok=True)
        yield GrowingResults(destination, results)


def _rows(path: Path, *, skip: int = 0) -> Iterator[list[str]]:
    with (
        suppress(FileNotFoundError),
        path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file,
    ):
        yield from islice(filter(None, csv.reader(file)), skip, None)


def _add_scores(path: Path, scan: str, columns: ScoreColumns) -> None:
    """The first scan's columns give the header."""
    first_rows, header = list(islice(_rows(path), 2)), ["scan", *columns]
    if len(first_rows) < 2:
        write_csv(path, header, score_rows(scan, columns, header))
    elif first_rows[0][0] != "scan":
        _changed(path)
    else:
        append_csv(path, score_rows(scan, columns, first_rows[0]))


def _replace_rows(path: Path, scan: str, rows: Iterable[Sequence[object]]) -> None:
    """The scan's new rows go last. All others stay as they read, even if someone edited them."""
    if not path.exists():
        return
    cell = guard(scan).encode(errors="replace")
    starts = (cell + b",", b'"' + cell.replace(b'"', b'""') + b'",')
    with atomic_path(path) as partial:
        # Lines are copied unparsed, since a year's `slices.csv` has a million of them.
        with path.open("rb") as old, partial.open("wb") as new:
            new.write(old.readline())
            for row in old:
                while row.count(b'"') % 2 and (rest := old.readline()):  # A cell has a line break.
                    row += rest
                if not row.startswith(starts):
                    new.write(row)
        append_csv(partial, rows)


def _slice_scores(path: Path, scans: Mapping[str, ScanResult]) -> Callable[[str], np.ndarray]:
    """From `slices.csv`, for the scans without pictures."""
    scores: dict[str, list[float]] = {
        id_: [] for id_, s in scans.items() if s.slices and not s.view
    }
    for row in _rows(path, skip=1) if scores else ():
        with suppress(LookupError, ValueError):
            scores[unguard(row[0])].append(float(row[SLICE_HEADER.index("score")]))
    return lambda scan: np.array(scores[scan])


def _no_prediction(scan: ScanResult) -> NoReturn:
    raise KeyError(scan.id)


def _changed(path: Path) -> NoReturn:
    raise BagwiseError(
        f"{path} is missing or its columns were changed, so no result can be added to it. "
        "Put the file back as it was, or choose a new folder with -o."
    )
