"""Reading tables of predictions and slice scores, whether bagwise or another tool wrote them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.identifiers import Identity
from bagwise.io.tables.table import find_column, read_table, to_numbers
from bagwise.io.tables.writing import unguard
from bagwise.workflows.answers import Answer, ModelFacts
from bagwise.workflows.results import Run, read_run

_PER_OUTPUT = "probability_"
_MISSING = ["na", "nan", "n/a", "none", "null"]
_MOST_ROWS_A_SCAN = 1_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One entry a scan.

    Attributes:
        probability: NaN for a refused scan. None where the table has only `outputs`.
        outputs: The `probability_<name>` columns, by name.
        words: The `prediction` column.
        run: What `predict` left beside the table, if the table is that run's.
    """

    path: Path
    ids: list[str]
    refused: np.ndarray
    probability: np.ndarray | None
    outputs: dict[str, np.ndarray]
    uncertainty: np.ndarray | None
    words: list[str] | None
    run: Run | None

    @property
    def model(self) -> ModelFacts | None:
        return self.run.model if self.run else None

    @cached_property
    def answers(self) -> list[Answer]:
        """The run's own answer for each row; none unless it has them all."""
        known = self.run.scans if self.run else {}
        return [known[id_] for id_ in self.ids] if known.keys() >= set(self.ids) else []

    @cached_property
    def identities(self) -> list[Identity]:
        known = self.run.scans if self.run else {}
        return [Identity.of(known[id_]) if id_ in known else Identity(id_) for id_ in self.ids]

    @property
    def seen_in_training(self) -> np.ndarray:
        known = self.run.scans if self.run else {}
        return np.array([id_ in known and known[id_].seen_in_training for id_ in self.ids])

    @property
    def indeterminate(self) -> np.ndarray:
        words = [answer.verdict for answer in self.answers] or self.words or [""] * len(self.ids)
        return np.array([word == "indeterminate" for word in words])


@dataclass(frozen=True, eq=False)
class SliceScores:
    """One scan's slices by number. A slice without a row has NaN and no source."""

    scores: np.ndarray
    attention: np.ndarray
    sources: list[str]


def read_predictions(path: Path) -> Predictions:
    table = read_table(path, expect=("scan", "probability")).drop_duplicates()
    ids = _scan_names(table, path)
    if (repeated := ids.duplicated(keep=False)).any():
        rows = ids.index[ids == ids[repeated].iloc[0]]
        raise BagwiseError(
            f"{path}: rows {rows[0]} and {rows[1]} both give a prediction for {ids[rows[0]]!r}. "
            "Keep one row a scan."
        )
    outputs = {
        column[len(_PER_OUTPUT) :]: _probabilities(table[column], path)
        for column in table.columns
        if column.casefold().startswith(_PER_OUTPUT)
    }
    main = find_column(table, "probability") if outputs else _column(table, "probability", path)
    probability = _probabilities(table[main], path) if main else None
    given = [*outputs.values(), *([] if probability is None else [probability])]
    refused = np.asarray(np.isnan(given).any(axis=0))
    if status := find_column(table, "status"):
        refused |= (table[status].str.casefold() == "refused").to_numpy()
    doubt, prediction = find_column(table, "uncertainty"), find_column(table, "prediction")
    words = table[prediction].map(unguard).tolist() if prediction else None
    run = read_run(path)
    if run and (probability is None or not run.describes(ids, probability)):
        run = None
    return Predictions(
        path=path,
        ids=ids.tolist(),
        refused=refused,
        probability=probability,
        outputs=outputs,
        uncertainty=_numbers(table[doubt], path) if doubt else None,
        words=words,
        run=run,
    )


def read_slice_scores(path: Path) -> dict[str, SliceScores]:
    table = read_table(path, expect=("scan", "slice", "score"))
    owners, ids = _scan_names(table, path).factorize()
    numbers = to_numbers(table[_column(table, "slice", path)], path=path)
    if (wrong := (numbers % 1 != 0) | (numbers < 0) | (numbers >= _MOST_ROWS_A_SCAN)).any():
        raise BagwiseError(
            f"{path}, row {table.index[wrong.argmax()]}: {numbers[wrong][0]:g} is no slice number. "
            "Count each scan's slices from 0."
        )
    sizes = np.zeros(len(ids), dtype=int)
    np.maximum.at(sizes, owners, numbers.astype(int) + 1)
    if sizes.sum() > _MOST_ROWS_A_SCAN + 100 * len(table):
        raise BagwiseError(f"{path} skips most slice numbers. Count each scan's slices from 0.")
    ends = np.cumsum(sizes)
    places = (ends - sizes)[owners] + numbers.astype(int)
    if (repeated := pd.Index(places).duplicated()).any():
        raise BagwiseError(
            f"{path}, row {table.index[repeated.argmax()]}: this slice already has a score. "
            "Keep one row a slice."
        )
    scores, attention = np.full((2, ends[-1]), np.nan)
    sources = np.full(ends[-1], "", dtype=object)
    scores[places] = _numbers(table[_column(table, "score", path)], path)
    if column := find_column(table, "attention"):
        attention[places] = _numbers(table[column], path)
    if column := find_column(table, "source"):
        sources[places] = _unguarded(table[column])
    parts = map(slice, ends - sizes, ends)
    return {
        id_: SliceScores(scores[part], attention[part], sources[part].tolist())
        for id_, part in zip(ids, parts, strict=True)
    }


def _column(table: pd.DataFrame, name: str, path: Path) -> str:
    if not (column := find_column(table, name)):
        raise BagwiseError(
            f"{path} has no {name!r} column; it has {', '.join(table.columns[:12])}. "
            "Rename the right column, or give the table that `bagwise predict` wrote."
        )
    return column


def _scan_names(table: pd.DataFrame, path: Path) -> pd.Series:
    names = table[find_column(table, "scan", "bag", "id") or _column(table, "scan", path)]
    if (blank := names == "").any():
        raise BagwiseError(f"{path}, row {blank.idxmax()}: the scan has no name. Fill it in.")
    return _unguarded(names)


def _unguarded(column: pd.Series) -> pd.Series:
    return column.map(unguard) if column.str.startswith("'").any() else column


def _numbers(column: pd.Series, path: Path) -> np.ndarray:
    blanked = column.mask(column.str.lower().isin(_MISSING), "")
    return to_numbers(blanked, path=path, allow_blank=True)


def _probabilities(column: pd.Series, path: Path) -> np.ndarray:
    values = _numbers(column, path)
    if (outside := (values < 0) | (values > 1)).any():
        row = column.index[outside.argmax()]
        raise BagwiseError(
            f"{path}, row {row}: {column.name} is {column[row]}, but a probability lies between "
            "0 and 1. Convert percentages or logits first."
        )
    return values
