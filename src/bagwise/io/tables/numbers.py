"""Columns of text as numbers, and IDs that a spreadsheet has mistaken for numbers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.header import heading_key
from bagwise.utils.files import PathLike

_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+"
_SPACE_IN_THOUSANDS = r"(\d)[ '’](\d{3})"
_SCIENTIFIC = r"\d(?:[.,]\d+)?[eE]\+[1-9]\d"
_DIGITS_IN_EXCEL = 15
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average"}
_LOOKS_NUMERIC = r"[(+\-]?((\d{1,3}([., '’]\d{3})+|\d+)([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?[)\-]?"


def to_numbers(
    column: pd.Series, *, path: PathLike, allow_blank: bool = False, decimal: str | None = None
) -> np.ndarray:
    """A column of `read_table` as float64, with a decimal point or comma. Blanks become NaN.

    Args:
        decimal: The `decimal_mark` of the table, which settles what `1,250` and `1.250` mean.
    """
    may_be_blank = allow_blank & (column == "").to_numpy()
    has_comma = column.str.contains(",", regex=False).any()
    decimal = decimal or (decimal_mark([column]) if has_comma else None)
    # Most columns hold plain numbers, which need none of the slower steps.
    if decimal == ",":
        is_plain = not column.str.contains(".", regex=False).any()
        numbers = _parsed(column.str.replace(",", ".", regex=False))
    else:
        is_plain, numbers = True, _parsed(column)
    if not (is_plain and (np.isfinite(numbers) | may_be_blank).all()):
        numbers = _parsed(_with_decimal_point(column, path, decimal))
    if (wrong := ~np.isfinite(numbers) & ~may_be_blank).any():
        row = column.index[wrong.argmax()]
        shown = repr(column[row]) if column[row] else "blank"
        raise BagwiseError(f"{path}, row {row}: {column.name} is {shown}. It must be a number.")
    return numbers


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark that the cells prove, if they prove one and not both."""
    samples = [column.head(200) for column in columns]
    marks = _proven_marks(_plain(pd.concat(samples))) if samples else set()
    return marks.pop() if len(marks) == 1 else None


def looks_numeric(column: pd.Series) -> bool:
    """Judged by most cells, so that one typing error is reported and hides no column."""
    cells = column[column != ""].head(200)
    return bool(_plain(cells).str.fullmatch(_LOOKS_NUMERIC).mean() >= 0.5)


def check_row_names(column: pd.Series, path: PathLike) -> None:
    """Refuse a table of numbers unless this column names a scan or bag in every row."""
    if (blank := column == "").any():
        raise BagwiseError(
            f"{path}, row {blank.idxmax()}: {column.name} is blank. Fill it in, or delete the row."
        )
    if heading_key(last := column.iloc[-1]) in _SUMMARIES and (column == last).sum() == 1:
        raise BagwiseError(
            f"{path}, row {column.index[-1]}: {last!r} looks like a summary of the table. "
            "Delete the row, or give it another name."
        )
    names = column.drop_duplicates()
    refuse_rounded(names[in_scientific_notation(names)], path)


def in_scientific_notation(column: pd.Series) -> pd.Series:
    """The cells such as `4.1E+15`, as a spreadsheet shows a long number."""
    return column.str.fullmatch(_SCIENTIFIC)


def cut_to_15_digits(column: pd.Series) -> pd.Series:
    """The longer numbers, if all of them have only zeros after the digits that Excel keeps."""
    long = column.str.fullmatch(rf"[1-9]\d{{{_DIGITS_IN_EXCEL},}}([.,]0+)?")
    return long & column[long].str.slice(_DIGITS_IN_EXCEL).str.fullmatch(r"[0.,]+").all()


def refuse_rounded(cells: pd.Series, path: PathLike) -> None:
    """Raise the error for these IDs, if there are any. It does not show them."""
    if len(cells):
        raise BagwiseError(
            f"{path}, row {cells.index[0]}: Excel has shortened the long numbers in the column "
            f"{cells.name!r}. It keeps only {_DIGITS_IN_EXCEL} digits and saves fewer in "
            "scientific notation (4.1E+15), so the rounded numbers could name the wrong scans. "
            "Format the column as Text, and enter or import the numbers again."
        )


def _parsed(text: pd.Series) -> np.ndarray:
    return pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)


def _plain(column: pd.Series) -> pd.Series:
    if not column.str.contains(r"[^ -~]").any():
        return column
    return column.str.normalize("NFKC").str.replace("\u2212", "-")


def _proven_marks(text: pd.Series) -> set[str]:
    """A mark is a decimal mark where it is the last one and cannot separate thousands."""
    return {
        mark
        for mark in ".,"
        if (
            text.str.fullmatch(rf"[+-]?[\d., '’]*[{mark}]\d+([eE][+-]?\d+)?")
            & ~text.str.fullmatch(_GROUPED.format(mark))
        ).any()
    }


def _with_decimal_point(column: pd.Series, path: PathLike, decimal: str | None) -> pd.Series:
    text = _plain(column).str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^(.+)-$", r"-\1", regex=True)
    while (spaced := text.str.fullmatch(r"[+-]?\d+[ '’]\d{3}([ '’]\d{3})*([.,]\d+)?")).any():
        text = text.mask(spaced, text.str.replace(_SPACE_IN_THOUSANDS, r"\1\2", regex=True))
    marks = _proven_marks(text) or set(decimal or "")
    if len(marks) != 1:
        if (with_comma := text.str.contains(",", regex=False)).any():
            row = with_comma.idxmax()
            raise BagwiseError(
                f"{path}, row {row}: the comma in {column[row]!r} ({column.name}) could mark "
                "decimals or thousands. Write the numbers without thousands separators, and "
                "with one kind of decimal mark."
            )
        return text
    mark, thousands = (",", ".") if "," in marks else (".", ",")
    grouped = text.str.fullmatch(rf"{_GROUPED.format(thousands)}([{mark}]\d*)?")
    text = text.mask(grouped, text.str.replace(thousands, "", regex=False))
    return text.str.replace(mark, ".", regex=False)
