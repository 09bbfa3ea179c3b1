"""The labels that the scans had before the review, and the same sheet with its corrections."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bagwise.io.labels.split import split_column_of
from bagwise.io.tables.table import find_column
from bagwise.io.tables.writing import write_csv
from bagwise.stats.reading_order import label_error_order
from bagwise.utils.files import PathLike
from bagwise.workflows.destination import Destination
from bagwise.workflows.evaluation.labelled import label_predictions
from bagwise.workflows.evaluation.prediction_table import read_predictions
from bagwise.workflows.options import Columns
from bagwise.workflows.results.folder import Results
from bagwise.workflows.results.tables import PREDICTIONS
from bagwise.workflows.reviewing.question import Answer, Question


class KnownLabels:
    """A sheet, joined to the results as `evaluate` joins it.

    Attributes:
        text: Each labelled scan's label in words, by its ID.
        suspects: The scans that the model did not train on, from the likeliest wrong label on.
        is_correctable: Whether the sheet's labels answer the question that the reader answers.
    """

    def __init__(
        self, results: Results, sheet: PathLike, columns: Columns, question: Question
    ) -> None:
        table = read_predictions(results.folder / PREDICTIONS)
        labelled = label_predictions(table, sheet, columns)
        labels, self._question = labelled.labels, question
        self.notes = labels.notes
        ids = [table.ids[row] for row in labels.bags]
        words = list(labels.as_text().values())
        if is_binary := not labelled.outputs:
            words = ["positive" if y == labels.pos_label else "negative" for y in labels.y]
        self.text = dict(zip(ids, words, strict=True))

        outputs = list(labelled.outputs.values()) or [labelled.overall]
        y_true, y_score = (np.column_stack([output[n] for output in outputs]) for n in (0, 1))
        ranked = (labelled.ids[place] for place in label_error_order(y_true, y_score))
        # A model has learned its own training labels, the wrong ones included.
        self.suspects = [id_ for id_ in ranked if not results.scans[id_].seen_in_training]

        names = [table.output_named(name) for name in labels.names]
        self.is_correctable = (is_binary, len(names) > 1) == (question.is_binary, question.several)
        if isinstance(labels.y, np.ndarray):
            cells = {choice.name: choice.cell for choice in question.choices}
            rows = [{question.heading: cells.get(table.output_named(w) or w, w)} for w in words]
        else:
            truths = labels.y.map(lambda truth: "" if np.isnan(truth) else str(int(truth)))
            rows = [dict(zip(map(str, names), row, strict=True)) for row in truths.to_numpy()]
        # What keeps patients and test scans apart goes along. Other columns may identify patients.
        kept = {}
        if labels.groups is not None:
            numbers = {key: f"p{n}" for n, key in enumerate(dict.fromkeys(labels.groups), start=1)}
            kept["patient"] = [numbers[key] if key else "" for key in labels.groups]
        divisions = {
            "split": split_column_of(labels.table, sheet),
            "fold": find_column(labels.table, "fold"),
        }
        kept |= {name: labels.table[c].tolist() for name, c in divisions.items() if c}
        self._is_divided = any(divisions.values())
        self._header = ["scan", *question.columns, *kept]
        self._rows = {
            id_: row | {name: values[place] for name, values in kept.items()}
            for place, (id_, row) in enumerate(zip(ids, rows, strict=True))
        }

    def write_corrected(self, path: Path, answers: Mapping[str, Answer]) -> None:
        """A scan to which the sheet gives no split or fold stays out, since it may be a test's."""
        rows = self._rows | {
            id_: self._rows.get(id_, {}) | self._question.cells(answer)
            for id_, answer in answers.items()
            if id_ in self._rows or not self._is_divided
        }
        cells = ([id_, *map(row.get, self._header[1:])] for id_, row in rows.items())
        with Destination(path.parent, "review", [path.name]).staged() as stage:
            write_csv(stage / path.name, self._header, cells)
