"""Reading a table of predictions, whether bagwise or another tool wrote it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Identity
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.numbers import check_row_names, to_numbers
from bagwise.io.tables.table import find_column, heading_key, read_table
from bagwise.io.tables.writing import unguard
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.utils.files import PathLike
from bagwise.workflows.results.folder import Results, read_results
from bagwise.workflows.results.tables import PREDICTIONS

_PER_OUTPUT = "probability_"
_MISSING = ["na", "nan", "n/a", "none", "null"]


@dataclass(frozen=True, kw_only=True, eq=False)
class PredictionTable:
    """One entry per scan.

    Attributes:
        probability: NaN for a refused scan. None where the table has only `outputs`.
        outputs: The `probability_<name>` columns, by name.
        prediction: That column by row number, unless it is missing or blank.
        run: What `predict` left beside the table, if the table is that run's.
        known: By ID, the scans of that run and of the runs that it is compared with.
    """

    path: Path
    ids: list[str]
    refused: np.ndarray
    probability: np.ndarray | None
    outputs: dict[str, np.ndarray]
    uncertainty: np.ndarray | None
    prediction: pd.Series | None
    run: Results | None
    known: Mapping[str, ScanResult]

    @property
    def model(self) -> ModelInfo | None:
        return self.run.model if self.run else None

    @property
    def label_encoder(self) -> LabelEncoder | None:
        return self.run.model.label_encoder if self.run else None

    @cached_property
    def stored(self) -> list[ScanResult]:
        """The result that `predict` stored for each row; none unless it has them all."""
        known = self.run.scans if self.run else {}
        return [known[id_] for id_ in self.ids] if known.keys() >= set(self.ids) else []

    @cached_property
    def identities(self) -> list[Identity]:
        known = self.known
        return [Identity.of(known[id_]) if id_ in known else Identity(id_) for id_ in self.ids]

    @cached_property
    def headers(self) -> list[Mapping[str, str] | None]:
        return [self.known[id_].header if id_ in self.known else None for id_ in self.ids]

    @cached_property
    def seen_in(self) -> np.ndarray:
        """What this table's model used each scan for: "training", "calibration" or nothing."""
        scans = self.run.scans.values() if self.run else ()
        uses = {scan.id: "calibration" for scan in scans if scan.seen_in_calibration}
        uses |= {scan.id: "training" for scan in scans if scan.seen_in_training}
        return np.array([uses.get(id_, "") for id_ in self.ids])

    def output_named(self, label: Any) -> str | None:
        if str(label) in self.outputs:
            return str(label)
        return next((name for name in self.outputs if same_label(name, label)), None)


def same_label(first: Any, second: Any) -> bool:
    """Whether two labels are one, as `Yes` and `1` are."""
    if truth_of(first) is not None or truth_of(second) is not None:
        return truth_of(first) == truth_of(second)
    return _label_key(str(first)) == _label_key(str(second))


def _label_key(label: str) -> tuple[str, int]:
    """A plus sign tells `ER+` from `ER-`, and `a + b` from `ab`."""
    return heading_key(label), label.count("+")


def read_prediction_tables(paths: Sequence[PathLike]) -> dict[str, PredictionTable]:
    """By a short name that tells them apart. What one run knows of a scan serves all tables."""
    files = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100  (keeps links' names)
    if not files or len(set(files)) < len(files):
        raise BagwiseError("Name at least one table of predictions, and each only once.")
    tables = [read_predictions(Path(path)) for path in paths]
    known = {id_: scan for table in tables[::-1] for id_, scan in table.known.items()}
    known |= {id_: s for table in tables[::-1] for id_, s in table.known.items() if s.header}
    shared = (replace(table, known=known) for table in tables)
    return dict(zip(_short_names(files), shared, strict=True))


def _short_names(files: Sequence[Path]) -> list[str]:
    """The tables of `predict` all have one name, so their folders stand for them."""
    names = [f.parent.name if f.name == PREDICTIONS and len(files) > 1 else f.stem for f in files]
    depth = 0
    while len(set(names)) < len(names) or not all(names):
        depth += 1
        names = ["/".join(file.parts[-depth:]) for file in files]
    return names


def read_predictions(path: Path) -> PredictionTable:
    table = read_table(path, expect=("scan", "probability")).drop_duplicates()
    ids = scan_names(table, path)
    if (repeated := ids.duplicated(keep=False)).any():
        rows = ids.index[ids == ids[repeated].iloc[0]]
        raise BagwiseError(
            f"{path}: rows {rows[0]} and {rows[1]} both give a prediction for {ids[rows[0]]!r}. "
            "Keep one row per scan."
        )
    outputs = {
        column[len(_PER_OUTPUT) :]: _probabilities(table[column], path)
        for column in table.columns
        if column.casefold().startswith(_PER_OUTPUT)
    }
    main = (
        find_column(table, "probability")
        if outputs
        else required_column(table, "probability", path)
    )
    probability = _probabilities(table[main], path) if main else None
    given = [*outputs.values(), *([] if probability is None else [probability])]
    refused = np.asarray(np.isnan(given).any(axis=0))
    if status := find_column(table, "status"):
        refused |= (table[status].str.casefold() == "refused").to_numpy()
    uncertainty, prediction = find_column(table, "uncertainty"), find_column(table, "prediction")
    run = read_results(path.parent)
    if run and (probability is None or not run.describes(ids, probability)):
        run = None
    return PredictionTable(
        path=path,
        ids=ids.tolist(),
        refused=refused,
        probability=probability,
        outputs=outputs,
        uncertainty=optional_numbers(table[uncertainty], path) if uncertainty else None,
        prediction=unguarded(table[prediction]) if prediction and any(table[prediction]) else None,
        run=run,
        known=run.scans if run else {},
    )


def required_column(table: pd.DataFrame, name: str, path: Path) -> str:
    if not (column := find_column(table, name)):
        raise BagwiseError(
            f"{path} has no {name!r} column; it has {', '.join(table.columns[:12])}. "
            "Rename the right column, or give the table that `bagwise predict` wrote."
        )
    return column


def scan_names(table: pd.DataFrame, path: Path) -> pd.Series:
    names = table[find_column(table, "scan", "bag", "id") or required_column(table, "scan", path)]
    check_row_names(names, path)
    return unguarded(names)


def unguarded(column: pd.Series) -> pd.Series:
    return column.map(unguard) if column.str.startswith("'").any() else column


def optional_numbers(column: pd.Series, path: Path) -> np.ndarray:
    blanked = column.mask(column.str.lower().isin(_MISSING), "")
    return to_numbers(blanked, path=path, allow_blank=True)


def _probabilities(column: pd.Series, path: Path) -> np.ndarray:
    values = optional_numbers(column, path)
    if (outside := (values < 0) | (values > 1)).any():
        row = column.index[outside.argmax()]
        raise BagwiseError(
            f"{path}, row {row}: {column.name} is {column[row]}, but a probability lies between "
            "0 and 1. Convert percentages or logits first."
        )
    return values
