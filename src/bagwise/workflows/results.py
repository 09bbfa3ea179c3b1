"""The tables that `predict` leaves in its folder, and reading back what lies beside them."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import safetensors.numpy

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Identifiers
from bagwise.io.link_table import LINK_TABLE, read_link_table
from bagwise.io.tables.writing import write_csv
from bagwise.utils.files import PathLike, write_atomically
from bagwise.workflows.answers import Answer, ModelFacts
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.scores import Columns, Scores

if TYPE_CHECKING:
    from bagwise.reports.views import Picture

PREDICTIONS, SLICES, INSTANCES = "predictions.csv", "slices.csv", "instances.csv"
RUN, EMBEDDINGS = "run.json", "embeddings.safetensors"
RESULTS = (PREDICTIONS, REPORT, SLICES, INSTANCES, EMBEDDINGS, RUN, LINK_TABLE)

_FORMAT = "bagwise predict 1"


class Details(Protocol):
    """What is too large to hold for all scans at once, by each scan's key."""

    def scores(self, key: str, /) -> Scores: ...

    def embedding(self, key: str, /) -> np.ndarray | None: ...


@dataclass(frozen=True)
class Run:
    """A finished `predict`.

    Attributes:
        scans: Every scan by its ID, in the order of the table.
        absent_link_table: Where the run's link table was, if it cannot be read there now.
    """

    folder: Path
    model: ModelFacts
    scans: Mapping[str, Answer]
    absent_link_table: Path | None = None

    @property
    def refused(self) -> dict[str, str]:
        return {id_: scan.note for id_, scan in self.scans.items() if scan.status == "refused"}

    @contextmanager
    def joining_sheet(self) -> Iterator[None]:
        """If the block cannot join a sheet while the link table is absent, its error says so."""
        try:
            yield
        except BagwiseError as error:
            if self.absent_link_table is None:
                raise
            raise BagwiseError(
                f"{error}\n{self.absent_link_table} is missing, or only its owner can read it. "
                "Without it, a sheet must name each scan as the `scan` column does, and not by "
                "accession number, PatientID, UID or folder."
            ) from error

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
        return top_picture(self.folder / view) if view else None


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
    link_table = folder / stored["link_table"] if stored.get("link_table") else None
    linked = read_link_table(link_table) if link_table else {}
    for id_ in scans.keys() & linked.keys():
        scans[id_] = replace(scans[id_], identifiers=linked[id_])
    return Run(folder, ModelFacts(**stored["model"]), scans, None if linked else link_table)


def results_destination(
    folder: PathLike, *, inputs: Iterable[PathLike | None] = (), subfolders: Sequence[str] = ()
) -> Destination:
    """A folder for a run. The earlier run there goes, and so does what `evaluate` made of it."""
    earlier = ("predict", "evaluate")
    return Destination(
        folder, "predict", RESULTS, inputs=inputs, subfolders=subfolders, outdates=earlier
    )


def write_run(stage: Path, run: Run, details: Details, *, link_table: str = LINK_TABLE) -> None:
    """Write all of a run's files but the report and the link table.

    Args:
        link_table: Where the scans' identifiers will be, relative to the run's folder.
    """
    answers = list(run.scans.values())
    # A patient's number in this run groups the scans as well as a digest, and tells nothing.
    patients = dict.fromkeys(answer.patient for answer in answers if answer.patient)
    numbers = {patient: str(number) for number, patient in enumerate(patients, start=1)}
    stored = {
        "format": _FORMAT,
        "model": vars(run.model),
        "link_table": link_table if any(a.identifiers != Identifiers() for a in answers) else None,
        "scans": [a.stored() | {"patient": numbers.get(a.patient or "")} for a in answers],
    }
    write_atomically(stage / RUN, json.dumps(stored, default=lambda array: array.tolist()))
    scored = [answer for answer in answers if answer.status != "refused"]
    _write_scores(stage / SLICES, scored, lambda key: details.scores(key).by_slice())
    if any(scan.overlapping for scan in scored):
        _write_scores(stage / INSTANCES, scored, lambda key: details.scores(key).by_instance())
    _write_embeddings(stage / EMBEDDINGS, run, details)
    _write_predictions(stage / PREDICTIONS, run)


def _write_predictions(path: Path, run: Run) -> None:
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
    write_csv(path, header + [f"probability_{name}" for name in several], rows)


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


def _write_embeddings(path: Path, run: Run, details: Details) -> None:
    vectors = (details.embedding(scan.key) for scan in run.scans.values())
    if found := {row: vector for row, vector in enumerate(vectors) if vector is not None}:
        arrays = {"rows": np.array(list(found)), "embeddings": np.stack(list(found.values()))}
        write_atomically(path, safetensors.numpy.save(arrays))
