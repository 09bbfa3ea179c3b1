"""The class that each row of a table of predictions was given: its `y_pred`.

A row has the decision that its run stored, or without a run the one that its probability gives.
The table's `prediction` cell has the last word, so a foreign or edited table is scored as it reads.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.io.labels.yes_no import plain_label, truth_of
from bagwise.stats.metrics import predicted_classes
from bagwise.utils.text import some_of
from bagwise.workflows.evaluation.prediction_table import PredictionTable, same_label

_INDETERMINATE = "indeterminate"
_HALF = "a probability of 0.5 or more"
_LIKELIEST = "the likeliest class"
_COLUMN = "the table's prediction column"

Meaning = Callable[[str], float | None]
"""From a cell to its class number, or to None if the cell does not tell."""


class Decisions:
    """Reads `y_pred` for the table's `rows`: a class number each, and NaN for indeterminate."""

    def __init__(self, table: PredictionTable, rows: np.ndarray) -> None:
        self._table, self._rows = table, rows
        self._stored = [table.stored[row] for row in rows] if table.stored else []
        self._default_rule, self._used_cells = _HALF, False
        self._edited = np.zeros(len(rows), dtype=bool)
        self._passed_over: list[str] = []
        cells = [] if table.prediction is None else table.prediction.iloc[rows].tolist()
        self._cells = dict(enumerate(cells))
        for place, scan in enumerate(self._stored if cells else ()):
            if cells[place] == scan.prediction or same_label(cells[place], scan.prediction):
                del self._cells[place]

    def of_finding(
        self, y_score: np.ndarray, positive: Any = 1, classes: Iterable[Any] = ()
    ) -> np.ndarray:
        """Whether each scan is positive at all. `positive` and `classes` are the sheet's words."""
        encoder, known = self._table.label_encoder, [positive, *classes]

        def meaning(cell: str) -> float | None:
            if encoder and encoder.negative is not None and same_label(cell, encoder.negative):
                return 0
            if encoder and encoder.positive is not None and same_label(cell, encoder.positive):
                return 1
            if any(same_label(cell, label) for label in known) or truth_of(cell) is not None:
                is_yes = truth_of(positive) is None and bool(truth_of(cell))
                return is_yes or same_label(cell, positive)
            if encoder or not classes:
                return 1 if self._outputs_in(cell) else _yes_or_no(cell)
            return None

        stored = [scan.verdict == "positive" for scan in self._stored]
        return self._read(predicted_classes(y_score, stored or None), meaning, "a finding")

    def of_output(self, name: str) -> np.ndarray:
        """Whether each scan was given the label or class of one `probability_<name>` column."""
        table, model = self._table, self._table.model
        lists_outputs = bool(model) or any(map(self._outputs_in, set(self._cells.values())))

        def meaning(cell: str) -> float | None:
            if names := self._outputs_in(cell):
                return name in names
            if len(table.outputs) == 1 or _yes_or_no(cell) is None:
                return _yes_or_no(cell)
            return 0 if lists_outputs else None

        y_score = table.outputs[name][self._rows]
        if not (model and self._stored):
            y_pred = predicted_classes(y_score)
        elif name in (limits := model.label_encoder.label_thresholds(model.thresholds)):
            column, limit = list(limits).index(name), limits[name]
            y_pred = np.array([scan.probabilities[column] >= limit for scan in self._stored])
        else:
            y_pred = self._stored_cells(meaning)
        return self._read(y_pred, meaning, repr(name))

    def of_class(self, y_score: np.ndarray) -> np.ndarray:
        """Each scan's column of `y_score`, which holds all of the table's outputs."""
        names, self._default_rule = list(self._table.outputs), _LIKELIEST

        def meaning(cell: str) -> float | None:
            name = self._table.output_named(cell)
            return None if name is None else names.index(name)

        y_pred = self._stored_cells(meaning) if self._stored else predicted_classes(y_score)
        return self._read(y_pred, meaning, "each class")

    @property
    def rule(self) -> str:
        """How the scans were classified, as a noun phrase."""
        if not ((model := self._table.model) and self._stored):
            return _COLUMN if self._used_cells else self._default_rule
        if not model.label_encoder.has_threshold:
            rule = _LIKELIEST
        elif len(thresholds := set(model.thresholds)) == 1:
            rule = f"the model's stored threshold, {thresholds.pop():.3g}"
        else:
            rule = "the model's stored thresholds"
        if edited := int(self._edited.sum()):
            return f"{_COLUMN}, which was edited for {edited:,} and otherwise follows {rule}"
        return rule

    @property
    def warnings(self) -> list[str]:
        sentences = []
        if self._edited.any():
            edited = [self._table.ids[row] for row in self._rows[self._edited]]
            sentences.append(
                f"The prediction column was edited after the model ran, for {some_of(edited)}. "
                "It is scored as edited, so these are not the figures of the model alone."
            )
        if self._passed_over:
            sentences.append(
                "The prediction column does not say which scans have "
                f"{' or '.join(self._passed_over)}, so {self._default_rule} decided that."
            )
        return sentences

    def _stored_cells(self, meaning: Meaning) -> np.ndarray:
        numbers = {cell: meaning(cell) for cell in {scan.prediction for scan in self._stored}}
        return np.array([numbers[scan.prediction] for scan in self._stored], dtype=float)

    def _read(self, default: np.ndarray, meaning: Meaning, subject: str) -> np.ndarray:
        y_pred = default.astype(float)
        y_pred[[n for n, a in enumerate(self._stored) if a.verdict == _INDETERMINATE]] = np.nan
        before = y_pred.copy()
        words = {cell for cell in set(self._cells.values()) if plain_label(cell) != _INDETERMINATE}
        numbers = {cell: meaning(cell) for cell in words}
        if unclear := {cell for cell in words if numbers[cell] is None}:
            # A column of scores may hold a few of exactly 0 or 1, and is still no column of labels.
            is_not_labels = unclear == words or all(map(_is_number, unclear))
            if self._stored or not is_not_labels:
                raise self._unclear(next(n for n, cell in self._cells.items() if cell in unclear))
            self._passed_over.append(subject)
        for place, cell in self._cells.items():
            if cell not in words or not unclear:
                y_pred[place] = numbers.get(cell, np.nan)
        self._used_cells |= bool(self._cells) and not unclear
        if self._stored:
            self._edited |= ~np.isclose(y_pred, before, equal_nan=True)
        return y_pred

    def _outputs_in(self, cell: str) -> Sequence[str]:
        """The outputs that a cell lists, as in `a + b`. A name may hold a plus sign itself."""
        if self._table.model and cell in {"positive", "negative"} - self._table.outputs.keys():
            return []
        if (whole := self._table.output_named(cell)) is not None:
            return [whole]
        parts = cell.split("+")
        if len(parts) > sum(1 + name.count("+") for name in self._table.outputs):
            return []
        for end in reversed(range(1, len(parts))):
            first = self._table.output_named("+".join(parts[:end]).strip())
            if first is not None and (rest := self._outputs_in("+".join(parts[end:]).strip())):
                return [first, *rest]
        return []

    def _unclear(self, place: int) -> BagwiseError:
        table, cell = self._table, self._cells[place]
        assert table.prediction is not None
        return BagwiseError(
            f"{table.path}, row {table.prediction.index[self._rows[place]]}: the prediction is "
            f"{repr(cell) if cell else 'blank'}, which is none of the labels. Write a label or "
            "'indeterminate' there, or delete the column."
        )


def _yes_or_no(cell: str) -> bool | None:
    return False if plain_label(cell) == "none" else truth_of(cell)


def _is_number(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
