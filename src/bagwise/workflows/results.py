"""The tables that `predict` leaves in its folder, and reading back what lies beside them."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import safetensors.numpy

from bagwise.errors import BagwiseError
from bagwise.io.link_table import LINK_TABLE, read_link_table, write_link_table
from bagwise.io.tables.writing import write_csv
from bagwise.utils.files import PathLike, write_atomically
from bagwise.workflows.answers import Answer, ModelFacts
from bagwise.workflows.scores import Columns, Scores

if TYPE_CHECKING:
    from bagwise.reports.views import Picture

PREDICTIONS, SLICES, INSTANCES = "predictions.csv", "slices.csv", "instances.csv"
REPORT, RUN, EMBEDDINGS = "report.html", "run.json", "embeddings.safetensors"
RESULTS = (PREDICTIONS, REPORT, SLICES, INSTANCES, EMBEDDINGS, RUN, LINK_TABLE)
WORKLIST = "worklist.html"
"""Where the report is kept when another command writes its own into the folder."""

_FORMAT = "bagwise predict 1"


class Details(Protocol):
    """What is too large to hold for all scans at once, by each scan's key."""

    def scores(self, key: str, /) -> Scores: ...

    def embedding(self, key: str, /) -> np.ndarray | None: ...


@dataclass(frozen=True)
class Run:
    """A finished `predict`. `scans` has every scan by its ID, in the order of the table."""

    folder: Path
    model: ModelFacts
    scans: Mapping[str, Answer]

    @property
    def refused(self) -> dict[str, str]:
        return {id_: scan.note for id_, scan in self.scans.items() if scan.status == "refused"}

    def describes(self, ids: Iterable[str], probabilities: Iterable[float | None]) -> bool:
        """Whether these rows came from this run, even if they were filtered or rounded since."""
        ours = [
            math.isclose(self.scans[id_].probability or 0, probability, abs_tol=0.006)
            for id_, probability in zip(ids, probabilities, strict=True)
            if id_ in self.scans and probability is not None and not math.isnan(probability)
        ]
        return bool(ours) and all(ours)

    def embeddings(self) -> dict[str, np.ndarray]:
        """The vector from which each scan's probability was computed, if the model has one."""
        try:
            stored = safetensors.numpy.load_file(self.folder / EMBEDDINGS)
        except (OSError, safetensors.SafetensorError):
            return {}
        ids = list(self.scans)
        return dict(zip((ids[row] for row in stored["rows"]), stored["embeddings"], strict=True))

    def top_picture(self, scan: str) -> "Picture | None":
        from bagwise.reports.views import top_picture

        view = self.scans[scan].view
        return top_picture(self.folder / view) if view and (self.folder / view).is_file() else None


def read_run(predictions: PathLike) -> Run | None:
    """The run in whose folder this table lies, or None if `predict` did not write that folder."""
    folder = Path(predictions).parent
    try:
        stored = json.loads((folder / RUN).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
        return None
    scans = {scan["id"]: Answer.from_stored(scan) for scan in stored["scans"]}
    for id_, identifiers in read_link_table(folder / LINK_TABLE).items():
        if id_ in scans:
            scans[id_] = replace(scans[id_], identifiers=identifiers)
    return Run(folder, ModelFacts(**stored["model"]), scans)


def write_run(run: Run, details: Details) -> None:
    """Replace an earlier run's files. `predictions.csv` goes first and comes back last, so that
    whenever it is there, the other tables belong to it."""
    _remove_results(run.folder)
    write_link_table(run.folder / LINK_TABLE, list(run.scans.values()))
    # A patient's number in this run groups the scans as well as a digest, and tells nothing.
    patients = dict.fromkeys(filter(None, (scan.patient for scan in run.scans.values())))
    numbers = {patient: str(number) for number, patient in enumerate(patients, start=1)}
    scans = [
        scan.stored() | {"patient": numbers.get(scan.patient or "")} for scan in run.scans.values()
    ]
    stored = {"format": _FORMAT, "model": vars(run.model), "scans": scans}
    write_atomically(run.folder / RUN, json.dumps(stored, default=lambda array: array.tolist()))
    scored = [scan for scan in run.scans.values() if scan.status != "refused"]
    _write_scores(run.folder / SLICES, scored, lambda key: details.scores(key).by_slice())
    if any(scan.overlapping for scan in scored):
        _write_scores(run.folder / INSTANCES, scored, lambda key: details.scores(key).by_instance())
    _write_embeddings(run, details)
    _write_predictions(run)


def _remove_results(folder: Path) -> None:
    ours = (*RESULTS, WORKLIST) if read_run(folder / PREDICTIONS) else (PREDICTIONS,)
    try:
        for name in ours:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BagwiseError(
            f"Cannot replace {error.filename}: {error.strerror}. Close any program that has it "
            "open, and run the command again. Finished scans are kept."
        ) from error


def _write_predictions(run: Run) -> None:
    several = () if run.model.kind == "binary" else run.model.classes
    header = ["scan", "status", "probability", "uncertainty", "prediction", "top_slices", "note"]
    rows = (
        [
            scan.id,
            scan.status,
            scan.probability,
            scan.uncertainty,
            scan.prediction,
            " ".join(map(str, scan.top_slices)),
            scan.note,
            *(scan.probabilities or [math.nan] * len(several)),
        ]
        for scan in run.scans.values()
    )
    write_csv(run.folder / PREDICTIONS, header + [f"probability_{name}" for name in several], rows)


def _write_scores(
    path: Path, scans: Sequence[Answer], columns_of: Callable[[str], Columns]
) -> None:
    header = list(columns_of(scans[0].key) if scans else Scores(values=np.zeros(0)).by_slice())

    def rows() -> Iterator[Sequence[object]]:
        for scan in scans:
            columns = columns_of(scan.key)
            cells = (columns.get(name, repeat("")) for name in header)
            yield from zip(repeat(scan.id), *cells, strict=False)

    write_csv(path, ["scan", *header], rows())


def _write_embeddings(run: Run, details: Details) -> None:
    vectors = (details.embedding(scan.key) for scan in run.scans.values())
    if found := {row: vector for row, vector in enumerate(vectors) if vector is not None}:
        arrays = {"rows": np.array(list(found)), "embeddings": np.stack(list(found.values()))}
        write_atomically(run.folder / EMBEDDINGS, safetensors.numpy.save(arrays))
