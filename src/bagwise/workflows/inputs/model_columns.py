"""Reading a sheet in the terms of a finished model: its labels, classes and positive class."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.io.labels.columns import HEADINGS
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.yes_no import truth_of
from bagwise.io.tables.table import find_column, read_table
from bagwise.utils.files import PathLike
from bagwise.workflows.options import Columns


def columns_for_model(
    columns: Columns,
    encoder: LabelEncoder | None,
    outputs: Sequence[str],
    sheet: PathLike | None,
    join: Callable[[Columns], JoinedLabels | None],
) -> Columns:
    """Fill in what the model already says about the labels.

    Args:
        encoder, outputs: The model's, as far as they are known.
        sheet: None if feature bags hold their own labels.
        join: Reads the labels, for a trial.
    """
    if columns.classes or columns.positive is not None:
        return columns
    if outputs:
        return _for_outputs(columns, encoder, outputs, sheet)
    positive = encoder.positive if encoder else None
    if positive is None or truth_of(positive):
        return columns
    # The model's positive class is the sheet's too, unless the sheet says yes and no instead.
    if truth_of(positive) is None and not str(positive).isdigit():
        with suppress(BagwiseError):
            if (plain := join(columns)) is None or plain.pos_label == 1:
                return columns
    return replace(columns, positive=str(positive))


def _for_outputs(
    columns: Columns, encoder: LabelEncoder | None, names: Sequence[str], sheet: PathLike | None
) -> Columns:
    if encoder is None or encoder.has_threshold:
        headings = tuple(names)
        if sheet is not None:
            cells = read_table(sheet, expect=[*HEADINGS, *columns.labels])
            headings = tuple(filter(None, (find_column(cells, name) for name in names)))
        if headings or encoder:
            return replace(columns, labels=columns.labels or headings)
    return replace(columns, classes=tuple(names)) if len(names) > 2 else columns
