"""What became of each scan in an evaluation, and the misses among them."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from bagwise.reports.evaluation.result import Miss, ScanRow
from bagwise.reports.prediction import scan_link
from bagwise.workflows.destination import REPORT, WORKLIST
from bagwise.workflows.evaluation.labelled import LabelledPredictions

_PICTURES_PER_CLASS = 6
_OUTCOMES = (("true negative", "false positive"), ("false negative", "true positive"))


def scan_rows(scans: LabelledPredictions) -> list[ScanRow]:
    """One for each row of the table, in its order."""
    table, labels, (y_true, y_score, y_pred) = scans.table, scans.labels, scans.overall
    sheet_rows = dict(zip(labels.bags.tolist(), labels.table.index.tolist(), strict=True))
    given = labels.as_text()
    if not scans.outputs:
        given = {row: scans.classes[text == str(labels.pos_label)] for row, text in given.items()}
    places = {row: place for place, row in enumerate(scans.rows.tolist())}
    rows = []
    for row, id_ in enumerate(table.ids):
        label, prediction, probability = given.get(row, ""), "", np.nan
        if (place := places.get(row)) is not None:
            actual, predicted = int(y_true[place]), y_pred[place]
            label, probability = scans.classes[actual], y_score[place]
            if y_score.ndim > 1:
                probability = y_score[place, actual]
            if np.isnan(predicted):
                prediction = outcome = "indeterminate"
            else:
                prediction, outcome = scans.classes[int(predicted)], "wrong"
                if y_score.ndim == 1:
                    outcome = _OUTCOMES[actual][int(predicted)]
                elif predicted == actual:
                    outcome = "right"
        else:
            outcome = "refused" if table.refused[row] else "unlabelled"
            if table.probability is not None and y_score.ndim == 1:
                probability = table.probability[row]
        rows.append(
            ScanRow(
                scan=id_,
                sheet_row=sheet_rows.get(row),
                label=label,
                prediction=prediction,
                outcome=outcome,
                probability=float(probability),
                seen_in=str(table.seen_in[row]),
                header=table.headers[row] or {},
            )
        )
    return rows


def misses(scans: LabelledPredictions, rows: Sequence[ScanRow], output: Path) -> list[Miss]:
    """Every wrong or indeterminate result, by label, the most confident first."""
    (y_true, y_score, y_pred), run = scans.overall, scans.table.run
    shown = np.array([rows[row].probability for row in scans.rows])
    of_label = shown if y_score.ndim > 1 else np.where(y_true, shown, 1 - shown)
    ranked = np.lexsort((of_label, -y_true))
    viewer = _viewer_address(run.folder, output) if run else None
    listed, counts = [], Counter[str]()
    for place in ranked[(y_true != y_pred)[ranked]]:
        row, link, picture = rows[scans.rows[place]], None, None
        counts[row.label] += 1
        if run and row.scan in run.scans:
            link = viewer and viewer + scan_link(row.scan)
            if counts[row.label] <= _PICTURES_PER_CLASS:
                picture = run.top_picture(row.scan)
        listed.append(Miss(row, link, picture))
    return listed


def _viewer_address(results: Path, output: Path) -> str | None:
    """The page of `predict`, from `output`. A report in the same folder moves it aside."""
    results, output = results.resolve(), output.resolve()
    page = next((name for name in (WORKLIST, REPORT) if (results / name).is_file()), None)
    if page is None or results == output:
        return page and WORKLIST
    if results.anchor != output.anchor:
        return (results / page).as_uri()
    return quote(os.fsencode(Path(os.path.relpath(results / page, output)).as_posix()))
