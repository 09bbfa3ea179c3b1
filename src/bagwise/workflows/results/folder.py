"""A results folder as a whole: writing its tables and `run.json`, and reading it back."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Identifiers
from bagwise.io.link_table import LINK_TABLE, read_link_table
from bagwise.io.tables.writing import write_csv
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.utils.files import PathLike, write_atomically
from bagwise.utils.text import counted
from bagwise.workflows.destination import REPORT, Destination
from bagwise.workflows.results.data_path import DATA_PATH
from bagwise.workflows.results.migration import FORMAT, migrate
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

if TYPE_CHECKING:
    import pandas as pd

    from bagwise.models.prediction import Prediction
    from bagwise.reports.views import Picture

RUN, EMBEDDINGS, HISTORY = "run.json", "embeddings.safetensors", "history.jsonl"
RESULTS = (PREDICTIONS, REPORT, SLICES, INSTANCES, BLEEDS, EMBEDDINGS, RUN, LINK_TABLE, DATA_PATH)


@dataclass(frozen=True, repr=False)
class Results:
    """What a results folder holds. `predict(...).run` and `read_results` give it.

    Attributes:
        scans: Every scan's result by its ID, in the order in which the scans came.
        absent_link_table: Where the folder's link table was, if it cannot be read there now.
        model_key: In a folder that grows, `Predictor.model_key` of the one model that may add.
    """

    folder: Path
    model: ModelInfo
    scans: Mapping[str, ScanResult]
    absent_link_table: Path | None = None
    model_key: str | None = None

    def __repr__(self) -> str:
        scans = counted(len(self.scans), self.model.nouns.scan)
        return f"Results({scans} by {self.model.name}, {len(self.refused):,} refused)"

    def to_frame(self) -> "pd.DataFrame":
        """The table of `predictions.csv`, with a row per scan."""
        import pandas as pd

        rows = [prediction_row(scan, self.model) for scan in self.scans.values()]
        return pd.DataFrame(rows, columns=prediction_header(self.model)).set_index("scan")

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
        """Whether these rows came from this folder, even if they were filtered or rounded since."""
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


def read_results(folder: PathLike) -> Results | None:
    """The results that any release left in this folder, or None if it holds none.

    Example:
        >>> read_results("results").scans["study-001"].probability
    """
    folder = Path(folder)
    try:
        stored = json.loads((folder / RUN).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(stored, dict) or (stored := migrate(stored)).get("format") != FORMAT:
        return None
    scans = {scan["id"]: ScanResult(**scan) for scan in stored["scans"]}
    link_table = folder / stored["link_table"] if stored.get("link_table") else None
    if model_key := stored.get("model_key"):
        scans |= {scan.id: scan for scan in _history(folder / HISTORY)}
    linked = read_link_table(link_table) if link_table else {}
    for id_ in scans.keys() & linked.keys():
        scans[id_] = replace(scans[id_], identifiers=linked[id_])
    absent = link_table if scans and not linked else None
    return Results(folder, ModelInfo.from_state(stored["model"]), scans, absent, model_key)


def _history(path: Path) -> Iterator[ScanResult]:
    """A line that is still being written, or that a power cut broke off, does not count."""
    with suppress(FileNotFoundError), path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                yield ScanResult(**json.loads(line)["scan"])


def results_destination(
    folder: PathLike, *, inputs: Iterable[PathLike | None] = (), subfolders: Sequence[str] = ()
) -> Destination:
    """A folder for new results. Earlier ones go, and so does what `evaluate` made of them."""
    earlier = ("predict", "evaluate")
    return Destination(
        folder, "predict", RESULTS, inputs=inputs, subfolders=subfolders, outdates=earlier
    )


def write_results(
    stage: Path,
    results: Results,
    prediction_of: "Callable[[ScanResult], Prediction]",
    *,
    link_table: str = LINK_TABLE,
) -> None:
    """Write all files of a results folder but the report and the link table.

    Args:
        prediction_of: Gives a scored scan's prediction. They are asked for one at a time, since
            together they may not fit in memory.
        link_table: Where the scans' identifiers will be, relative to the results folder.
    """
    scans, model = list(results.scans.values()), results.model
    _write_run_file(stage, results, link_table=link_table)
    scored = {row: scan for row, scan in enumerate(scans) if scan.status != "refused"}
    embeddings = {}

    def slices() -> Iterator[tuple[str, ScoreColumns]]:
        for row, scan in scored.items():
            prediction = prediction_of(scan)
            if prediction.embedding is not None:
                embeddings[row] = prediction.embedding
            yield scan.id, slice_columns(prediction)

    _write_scores(stage / SLICES, slices())
    if any(scan.overlapping for scan in scans):
        instances = ((s.id, instance_columns(prediction_of(s))) for s in scored.values())
        _write_scores(stage / INSTANCES, instances)
    if model.segmented:
        write_csv(stage / BLEEDS, BLEED_HEADER, chain.from_iterable(map(bleed_rows, scans)))
    if embeddings:
        arrays = {"rows": np.array([*embeddings]), "embeddings": np.stack([*embeddings.values()])}
        write_atomically(stage / EMBEDDINGS, safetensors.numpy.save(arrays))
    rows = (prediction_row(scan, model) for scan in scans)
    write_csv(stage / PREDICTIONS, prediction_header(model), rows)


def _write_run_file(stage: Path, results: Results, *, link_table: str = LINK_TABLE) -> None:
    """Write `run.json`, which holds what the tables do not show."""
    scans = results.scans.values()
    # A patient's number in this folder groups the scans as well as a digest, and tells nothing.
    patients = dict.fromkeys(scan.patient for scan in scans if scan.patient)
    numbers = {patient: str(number) for number, patient in enumerate(patients, start=1)}
    is_linked = results.model_key or any(scan.identifiers != Identifiers() for scan in scans)
    stored: dict[str, Any] = {
        "format": FORMAT,
        "model": results.model.state(),
        "model_key": results.model_key,
        "link_table": link_table if is_linked else None,
        "scans": [scan.state() | {"patient": numbers.get(scan.patient or "")} for scan in scans],
    }
    write_atomically(stage / RUN, json.dumps(stored, default=lambda array: array.tolist()))


def _write_scores(path: Path, scans: Iterator[tuple[str, ScoreColumns]]) -> None:
    """The first scan's columns give the header."""
    first = list(islice(scans, 1))
    header = ["scan", *first[0][1]] if first else SLICE_HEADER
    rows = (score_rows(scan, columns, header) for scan, columns in chain(first, scans))
    write_csv(path, header, chain.from_iterable(rows))
