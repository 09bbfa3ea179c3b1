"""Slice scores, and the slice labels that `evaluate` scores them against."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.numbers import to_numbers
from bagwise.io.tables.table import find_column, read_table
from bagwise.utils.files import PathLike
from bagwise.workflows.evaluation.prediction_table import (
    PredictionTable,
    optional_numbers,
    required_column,
    scan_names,
    unguarded,
)
from bagwise.workflows.inputs.slice_labels import slice_findings
from bagwise.workflows.results.folder import read_results
from bagwise.workflows.results.tables import SLICES

_MOST_ROWS_PER_SCAN = 1_000_000


def labelled_slices(
    table: PredictionTable,
    rows: np.ndarray,
    sheet: PathLike,
    scores: PathLike | None,
    label_names: Sequence[str],
) -> dict[int, np.ndarray]:
    """For each of the table's `rows` that has slice labels, by its place among them, a
    `(3, slices)` array of labels, scores and attention. NaN marks what is missing."""
    path = Path(scores or table.path.with_name(SLICES))
    if not scores and (not path.is_file() or (not table.run and read_results(table.path.parent))):
        raise BagwiseError(
            f"--slice-labels needs the slice scores that go with {table.path}. Give them with "
            "--slices FILE, a table with `scan`, `slice` and `score`."
        )
    values, sources = _read_slice_scores(path)
    identities = [identity for identity in table.identities if identity.id in values]
    if not identities:
        raise BagwiseError(f"{path} names none of the scans in {table.path}.")
    ids = [identity.id for identity in identities]
    task = table.model.task if table.model else None
    labels = slice_findings(sheet, identities, [sources[id_] for id_ in ids], task, label_names)
    labelled = {id_: y for id_, y in zip(ids, labels, strict=True) if not np.isnan(y).all()}
    slices = {
        place: np.concatenate([labelled[id_][None], values[id_]])
        for place, id_ in enumerate(table.ids[row] for row in rows)
        if id_ in labelled
    }
    if not slices:
        raise BagwiseError(f"{sheet} labels no slice of the scans that are being scored.")
    no_label, no_score, _ = np.isnan([scan[:, 0] for scan in slices.values()]).T
    if no_score.all() and not no_label.all():
        raise BagwiseError(
            f"{sheet} labels slice 0, but {path} gives it no score in any scan. "
            "Count the slices from 0 in both, and give each a score."
        )
    return slices


def _read_slice_scores(path: Path) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """By scan: `(2, slices)` scores and attention, and each slice's source."""
    table = read_table(path, expect=("scan", "slice", "score"))
    owners, ids = scan_names(table, path).factorize()
    numbers = to_numbers(table[required_column(table, "slice", path)], path=path)
    if (wrong := (numbers % 1 != 0) | (numbers < 0) | (numbers >= _MOST_ROWS_PER_SCAN)).any():
        raise BagwiseError(
            f"{path}, row {table.index[wrong.argmax()]}: {numbers[wrong][0]:g} is no slice number. "
            "Count each scan's slices from 0."
        )
    sizes = np.zeros(len(ids), dtype=int)
    np.maximum.at(sizes, owners, numbers.astype(int) + 1)
    if sizes.sum() > _MOST_ROWS_PER_SCAN + 100 * len(table):
        raise BagwiseError(f"{path} skips most slice numbers. Count each scan's slices from 0.")
    ends = np.cumsum(sizes)
    places = (ends - sizes)[owners] + numbers.astype(int)
    if (repeated := pd.Index(places).duplicated()).any():
        raise BagwiseError(
            f"{path}, row {table.index[repeated.argmax()]}: this slice already has a score. "
            "Keep one row per slice."
        )
    values = np.full((2, ends[-1]), np.nan)
    sources = np.full(ends[-1], "", dtype=object)
    values[0, places] = optional_numbers(table[required_column(table, "score", path)], path)
    if column := find_column(table, "attention"):
        values[1, places] = optional_numbers(table[column], path)
    if column := find_column(table, "source"):
        sources[places] = unguarded(table[column])
    parts = dict(zip(ids, map(slice, ends - sizes, ends), strict=True))
    return (
        {id_: values[:, part] for id_, part in parts.items()},
        {id_: sources[part].tolist() for id_, part in parts.items()},
    )
